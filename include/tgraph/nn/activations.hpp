// Elementwise functions that are composed from other ops. A chain makes each one loop.
#pragma once

#include <numbers>
#include <tgraph/ops/all.hpp>

namespace tgraph {

/// The exact GELU, x * Phi(x).
template <AnyValue V>
constexpr auto gelu(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
}

/// x * sigmoid(x).
template <AnyValue V>
constexpr auto silu(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return x * sigmoid(x);
}

template <AnyValue V>
constexpr auto abs(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return maximum(x, 0 - x);
}

/// -1, 0 or 1. NaN gives 0.
template <AnyValue V>
constexpr V sign(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return tgraph::where(x > 0, 1, tgraph::where<typename V::element_type>(x < 0, -1, 0));
}

constexpr auto is_nan(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return not_equal(x, x, where);
}

/// The gradient goes to `x` wherever it lies in [low, high], the ends included.
constexpr auto clamp(AnyValue auto x, Operand auto low, Operand auto high,
                     detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto raised = tgraph::where(x >= low, x, maximum(stop_gradient(x), low));
  return tgraph::where(raised <= high, raised, minimum(stop_gradient(raised), high));
}

template <AnyValue V, Scalar Slope = double>
constexpr auto leaky_relu(V x, Slope negative_slope = 0.01, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return tgraph::where(x > 0, x, x * negative_slope);
}

/// log(1 + exp(beta * x)) / beta, and `x` itself where beta * x is above the threshold.
template <AnyValue V, Scalar Beta = double, Scalar Threshold = double>
constexpr auto softplus(V x, Beta beta = 1, Threshold threshold = 20,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  using T = typename V::element_type;
  if constexpr (detail::check_element_type<std::floating_point<T>, T>()) {
    const auto scaled = x * beta;
    const auto is_linear = scaled > threshold;
    return tgraph::where(is_linear, x,
                         tgraph::log1p(tgraph::exp(tgraph::where(is_linear, 0, scaled))) / beta);
  } else {
    return x;
  }
}

template <AnyValue V>
constexpr auto log_sigmoid(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto is_negative = x < 0;
  return tgraph::where(is_negative, x, 0) - tgraph::log1p(tgraph::exp(tgraph::where(is_negative, x, -x)));
}

}  // namespace tgraph
