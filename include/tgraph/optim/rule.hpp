// What an update rule is, and the functions that it may call on scalars and SIMD batches alike.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <limits>
#include <span>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <tgraph/core/math.hpp>

namespace tgraph {

/// A rule's `state`: a name for each value that an element keeps. Checkpoints store them by name.
constexpr auto state_names(const auto&... names) {
  return std::array<std::string_view, sizeof...(names)>{names...};
}

/// A rule has:
///  - `lr`, the rate, which a schedule scales;
///  - `state`, from `state_names`. The values start at zero;
///  - `at_step<T>(step, decay)`, which works out what all elements share at `step`, counted from 1, and
///    returns the update. Without `decay`, it leaves weight decay out. It must not throw;
///  - optionally `validate()`, which throws if a setting is out of range.
///
/// `update(weight, gradient, state)` changes `weight` and `state[i]`. They are `T`s or batches of `T`, so it
/// calls `math::` functions and does not branch on them.
template <class Rule>
concept UpdateRule = requires(Rule rule, Index step, f32& single, f64& wide) {
  { rule.lr } -> std::same_as<double&>;
  std::span<const std::string_view>(Rule::state);
  rule.template at_step<f32>(step, true)(single, f32{}, &single);
  rule.template at_step<f64>(step, true)(wide, f64{}, &wide);
} && std::copyable<Rule>;  // last: for a type that rules convert to, it asks about this very concept

/// A rule with a rate for each tensor. Its update leaves the weight alone and returns a direction, and the
/// weight moves against that by `rate(norm of the tensor, norm of its direction)`, which for CUDA is
/// constexpr.
template <class Rule>
concept LayerwiseRule = UpdateRule<Rule> && requires(const Rule& rule) {
  { rule.rate(1.0, 1.0) } -> std::same_as<double>;
};

/// The functions of a batch are found by argument-dependent lookup.
namespace math {

template <class V>
constexpr V sqrt(V x) {
  return detail::VectorMath<V>::sqrt(x);
}

template <class V>
constexpr V exp(V x) {
  return detail::VectorMath<V>::exp(x);
}

template <class V>
constexpr V log(V x) {
  return detail::VectorMath<V>::log(x);
}

template <class V>
constexpr V tanh(V x) {
  return detail::VectorMath<V>::tanh(x);
}

/// `condition` is a comparison of `V`s.
template <class Condition, class V>
constexpr V where(Condition condition, V yes, V no) {
  if constexpr (std::same_as<Condition, bool>) {
    return condition ? yes : no;
  } else {
    return select(condition, yes, no);
  }
}

template <class V>
constexpr V max(V a, V b) {
  return math::where(a < b, b, a);
}

template <class V>
constexpr V min(V a, V b) {
  return math::where(b < a, b, a);
}

template <class V>
constexpr V abs(V x) {
  return math::where(x > V(0), x, V(0) - x);
}

/// -1, 0 or 1.
template <class V>
constexpr V sign(V x) {
  return math::where(x > V(0), V(1), math::where(x < V(0), V(-1), V(0)));
}

}  // namespace math

namespace detail {

/// For a rule that keeps its f32 state in 8 bits: whether each of its values can be negative. Otherwise
/// empty.
template <class Rule>
constexpr std::span<const bool> small_signs() {
  if constexpr (requires { Rule::small_state_signs; }) return Rule::small_state_signs;
  return {};
}

/// What PyTorch's `clip_grad_norm_` multiplies gradients by. A `limit` of 0 is none.
constexpr double clip_factor(double norm, double limit) {
  return limit > 0 && limit < norm + 1e-6 ? limit / (norm + 1e-6) : 1;
}

inline void check_non_negative(const char* call, const char* setting, double value) {
  if (!(value >= 0 && value <= std::numeric_limits<double>::max())) {
    fail("tgraph::", call, ": ", setting, " is ", value, "; it must be finite and not negative.");
  }
}

}  // namespace detail
}  // namespace tgraph
