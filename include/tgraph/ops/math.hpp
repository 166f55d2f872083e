// Elementwise functions. `apply` finds those of SIMD batches by argument-dependent lookup.
#pragma once

#include <cmath>
#include <numbers>
#include <tgraph/core/math.hpp>
#include <tgraph/ops/logic.hpp>

namespace tgraph {
namespace detail {

struct Exp : OnFloats<1> {
  static constexpr std::string_view name = "exp";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::exp(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * b.out; }
};

struct Log : OnFloats<1> {
  static constexpr std::string_view name = "log";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::log(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad / b.in(0); }
};

struct Sin : OnFloats<1> {
  static constexpr std::string_view name = "sin";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::sin(x);
  }
  static constexpr Ref gradient(const Backward& b);
};

struct Cos : OnFloats<1> {
  static constexpr std::string_view name = "cos";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::cos(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * map<Neg>(map<Sin>(b.in(0))); }
};

constexpr Ref Sin::gradient(const Backward& b) { return b.grad * map<Cos>(b.in(0)); }

struct Tanh : OnFloats<1> {
  static constexpr std::string_view name = "tanh";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::tanh(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * (1 - b.out * b.out); }
};

struct Sigmoid : OnFloats<1> {
  static constexpr std::string_view name = "sigmoid";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return Out{1} / (Out{1} + VectorMath<V>::exp_or_zero(-x));
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * (b.out * (1 - b.out)); }
};

struct Erf : OnFloats<1> {
  static constexpr std::string_view name = "erf";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::erf(x);
  }
  static constexpr Ref gradient(const Backward& b) {
    return b.grad * (2 * std::numbers::inv_sqrtpi * map<Exp>(map<Neg>(b.in(0) * b.in(0))));
  }
};

struct Sqrt : OnFloats<1> {
  static constexpr std::string_view name = "sqrt";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return VectorMath<V>::sqrt(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad / (2 * b.out); }
};

struct Rsqrt : OnFloats<1> {
  static constexpr std::string_view name = "rsqrt";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return Out{1} / Sqrt::apply<Out>(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * (-0.5 * (b.out * b.out * b.out)); }
};

struct Relu : OnFloats<1> {
  static constexpr std::string_view name = "relu";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return select(x < V(0), V(0), x);
  }
  static constexpr Ref gradient(const Backward& b) {
    const Ref zero = number(b.out, 0);
    return choose(map<Greater>(b.out, zero), b.grad, zero);
  }
};

/// The operand that wins the comparison, or a NaN among them. A tie shares the gradient evenly.
template <class Compare>
struct Winner : OnNumbers<2> {
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    return select(a != a, a, select(Compare{}(a, b), a, b));  // NOLINT(misc-redundant-expression): NaN
  }
  static constexpr Ref gradient(const Backward& b) {
    const Ref share = choose(map<Equal>(b.in(0), b.in(1)), 0.5 * b.grad, b.grad);
    return choose(map<Equal>(b.in(b.operand), b.out), share, number(b.out, 0));
  }
};

struct Maximum : Winner<std::greater<>> {
  static constexpr std::string_view name = "maximum";
};
struct Minimum : Winner<std::less<>> {
  static constexpr std::string_view name = "minimum";
};

// GELU's tanh form is x * s(u), with s the sigmoid and u = gelu_linear * x + gelu_cubic * x^3. It and its
// slope are single ops because their compositions would keep five tensors of the widest size.
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

template <class Out, class V>
constexpr V gelu_gate(V x) {
  return Sigmoid::apply<Out>(x * (static_cast<Out>(gelu_linear) + static_cast<Out>(gelu_cubic) * x * x));
}

struct GeluTanhSlope : OnFloats<1> {
  static constexpr std::string_view name = "gelu_tanh_slope";
  template <class Out, class V>
  static constexpr V apply(V x) {
    const V gate = gelu_gate<Out>(x);
    const V du = static_cast<Out>(gelu_linear) + static_cast<Out>(3 * gelu_cubic) * x * x;
    return gate + gate * (Out{1} - gate) * x * du;
  }
  static constexpr Ref gradient(const Backward& b) {
    const Ref x = b.in(0);
    const Ref square = x * x;
    const Ref gate = map<Sigmoid>(x * (gelu_linear + gelu_cubic * square));
    const Ref du = gelu_linear + 3 * gelu_cubic * square;
    const Ref bend = 2 * du + 6 * gelu_cubic * square + x * du * du * (1 - 2 * gate);
    return b.grad * (gate * (1 - gate) * bend);
  }
};

struct GeluTanh : OnFloats<1> {
  static constexpr std::string_view name = "gelu_tanh";
  template <class Out, class V>
  static constexpr V apply(V x) {
    return x * gelu_gate<Out>(x);
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad * map<GeluTanhSlope>(b.in(0)); }
};

}  // namespace detail

constexpr auto exp(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Exp>(x, where);
}

constexpr auto log(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Log>(x, where);
}

constexpr auto sin(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Sin>(x, where);
}

constexpr auto cos(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Cos>(x, where);
}

constexpr auto tanh(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Tanh>(x, where);
}

constexpr auto sigmoid(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Sigmoid>(x, where);
}

constexpr auto erf(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Erf>(x, where);
}

constexpr auto sqrt(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Sqrt>(x, where);
}

constexpr auto rsqrt(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Rsqrt>(x, where);
}

constexpr auto relu(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::Relu>(x, where);
}

/// The tanh approximation of GELU, which GPT-2 uses.
constexpr auto gelu_tanh(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::unary<detail::GeluTanh>(x, where);
}

constexpr auto maximum(AnyValue auto a, Operand auto b, detail::Where where = detail::Where::current()) {
  return detail::binary<detail::Maximum>(a, b, where);
}

constexpr auto minimum(AnyValue auto a, Operand auto b, detail::Where where = detail::Where::current()) {
  return detail::binary<detail::Minimum>(a, b, where);
}

}  // namespace tgraph
