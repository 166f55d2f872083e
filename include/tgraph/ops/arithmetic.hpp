// Addition, subtraction, division and negation, and the operators that gradients are written in.
#pragma once

#include <tgraph/ops/product.hpp>

namespace tgraph::detail {

struct Add : OnNumbers<2> {
  static constexpr std::string_view name = "add";
  static constexpr bool is_exact = true;
  static constexpr Behaviour does{.made_by = MadeBy::kernel,
                                  .freedom = Freedom::repeats,
                                  .accumulates = true,
                                  .hosts = true,
                                  .sums = true};
  static constexpr Linear linear = Linear::all;
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    return static_cast<V>(wrapping(a) + wrapping(b));
  }
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

struct Neg : OnNumbers<1> {
  static constexpr std::string_view name = "neg";
  static constexpr bool is_exact = true;
  static constexpr Linear linear = Linear::first;
  template <class Out, class V>
  static constexpr V apply(V x) {
    return static_cast<V>(-wrapping(x));
  }
  static constexpr Ref gradient(const Backward& b) { return map<Neg>(b.grad); }
};

struct Sub : OnNumbers<2> {
  static constexpr std::string_view name = "sub";
  static constexpr bool is_exact = true;
  static constexpr Linear linear = Linear::all;
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    return static_cast<V>(wrapping(a) - wrapping(b));
  }
  static constexpr Ref gradient(const Backward& b) {
    return b.operand == 0 ? b.grad : map<Neg>(sum_to(b.grad, b.in(1).shape()));
  }
};

struct Div : OnFloats<2> {
  static constexpr std::string_view name = "div";
  static constexpr bool is_exact = true;
  static constexpr Linear linear = Linear::first;
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    return a / b;
  }
  static constexpr Ref gradient(const Backward& b) {
    if (b.operand == 0) return map<Div>(b.grad, b.in(1));
    return map<Neg>(map<Div>(product(b.grad, b.out, b.in(1).shape()), b.in(1)));
  }
};

constexpr Ref operator+(Ref a, Ref b) { return map<Add>(a, b); }
constexpr Ref operator-(Ref a, Ref b) { return map<Sub>(a, b); }
constexpr Ref operator*(Ref a, Ref b) { return map<Mul>(a, b); }
constexpr Ref operator/(Ref a, Ref b) { return map<Div>(a, b); }
constexpr Ref operator+(double a, Ref b) { return number(b, a) + b; }
constexpr Ref operator-(double a, Ref b) { return number(b, a) - b; }
constexpr Ref operator*(double a, Ref b) { return number(b, a) * b; }

}  // namespace tgraph::detail
