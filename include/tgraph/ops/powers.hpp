// Powers, logarithms near 1, and rounding.
#pragma once

#include <tgraph/ops/math.hpp>

namespace tgraph {
namespace detail {

struct Pow : OnFloats<2> {
  static constexpr std::string_view name = "pow";
  template <class Out, class V>
  static constexpr V apply(V x, V y) {
    return VectorMath<V>::pow(x, y);
  }
  /// As in PyTorch, x^0 is flat in x, and 0^y in y.
  static constexpr Ref gradient(const Backward& b) {
    const Ref x = b.in(0), y = b.in(1), zero = number(x, 0), one = number(x, 1);
    if (b.operand == 0) return b.grad * (y * map<Pow>(x, choose(map<Equal>(y, zero), zero, y - one)));
    const Ref is_flat = map<And>(map<Equal>(x, zero), map<GreaterEqual>(y, zero));
    return b.grad * (b.out * map<Log>(choose(is_flat, one, x)));
  }
};

struct Log1p : OnFloats<1> {
  static constexpr std::string_view name = "log1p";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::log1p(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad / (1 + b.in(0)); }
};

struct Expm1 : OnFloats<1> {
  static constexpr std::string_view name = "expm1";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::expm1(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * (1 + b.out); }
};

struct Floor : OnFloats<1> {
  static constexpr std::string_view name = "floor";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::floor(x);
  }
};

struct Round : OnFloats<1> {
  static constexpr std::string_view name = "round";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::round(x);
  }
};

}  // namespace detail

template <AnyValue A, Operand B>
constexpr auto pow(A x, B y, detail::Where where = detail::Where::current()) {
  if constexpr (std::is_arithmetic_v<B> && std::floating_point<typename A::element_type>) {
    const detail::CallSite site(detail::ref_of(x), where);
    const auto exponent = static_cast<double>(y);
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    if (exponent == 0.5) return tgraph::sqrt(x);
    if (exponent == -0.5) return tgraph::rsqrt(x);
    if (exponent == -1) return 1 / x;
  }
  return detail::binary<detail::Pow>(x, y, where);
}

constexpr auto pow(Scalar auto x, AnyValue auto y, detail::Where where = detail::Where::current()) {
  return detail::binary<detail::Pow>(x, y, where);
}

constexpr auto log1p(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Log1p>(x, where);
}

constexpr auto expm1(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Expm1>(x, where);
}

constexpr auto floor(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Floor>(x, where);
}

constexpr auto ceil(AnyValue auto x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return -tgraph::floor(-x);
}

/// A half goes to the even neighbour.
constexpr auto round(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Round>(x, where);
}

}  // namespace tgraph
