// An elementwise op as source text. Its own `apply` is called on values that write down what is done to them,
// so a generated kernel has no second definition of any op.
#pragma once

#include <bit>
#include <tgraph/ops/math.hpp>

namespace tgraph::detail::cuda {

/// An expression in f32, where a truth is 0 or 1, and `number` makes a value of its bits.
struct Formula {
  std::string code;

  template <class... Parts>
  static Formula of(const Parts&... parts) {
    Formula formula;
    formula.code = text(parts...);
    return formula;
  }

  Formula() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  // NOLINTNEXTLINE(google-explicit-constructor): ops mix numbers with their operands
  Formula(T number) : code(text("number(", std::bit_cast<i32>(static_cast<f32>(number)), ")")) {}

  using F = const Formula&;
  friend Formula operator+(F a, F b) { return of("(", a.code, " + ", b.code, ")"); }
  friend Formula operator-(F a, F b) { return of("(", a.code, " - ", b.code, ")"); }
  friend Formula operator*(F a, F b) { return of("(", a.code, " * ", b.code, ")"); }
  friend Formula operator/(F a, F b) { return of("(", a.code, " / ", b.code, ")"); }
  friend Formula operator<(F a, F b) { return of("(", a.code, " < ", b.code, ")"); }
  friend Formula operator>(F a, F b) { return of("(", a.code, " > ", b.code, ")"); }
  friend Formula operator<=(F a, F b) { return of("(", a.code, " <= ", b.code, ")"); }
  friend Formula operator>=(F a, F b) { return of("(", a.code, " >= ", b.code, ")"); }
  friend Formula operator==(F a, F b) { return of("(", a.code, " == ", b.code, ")"); }
  friend Formula operator!=(F a, F b) { return of("(", a.code, " != ", b.code, ")"); }
  friend Formula operator&&(F a, F b) { return of("(", a.code, " && ", b.code, ")"); }
  friend Formula operator||(F a, F b) { return of("(", a.code, " || ", b.code, ")"); }
  friend Formula operator-(F x) { return of("(-", x.code, ")"); }
  friend Formula operator!(F x) { return of("(!", x.code, ")"); }
  friend Formula select(F is, F yes, F no) { return of("(", is.code, " ? ", yes.code, " : ", no.code, ")"); }
  friend Formula exp(F x) { return of("expf(", x.code, ")"); }
  friend Formula log(F x) { return of("logf(", x.code, ")"); }
  friend Formula sqrt(F x) { return of("sqrtf(", x.code, ")"); }
  friend Formula sin(F x) { return of("sinf(", x.code, ")"); }
  friend Formula cos(F x) { return of("cosf(", x.code, ")"); }
  friend Formula tanh(F x) { return of("tanhf(", x.code, ")"); }
  friend Formula erf(F x) { return of("erff(", x.code, ")"); }
};

// The `apply` of an op that takes or gives a truth is for `bool` alone, so those ops have overloads.

template <class O>
Formula traced(const Op& /*op*/, const auto&... x) {
  return O::template apply<f32>(x...);
}
template <class O, class Compare>
Formula traced(const Comparison<Compare>& /*op*/, const auto&... x) {
  return Compare{}(x...);
}
template <class O, int Arity, class Combine>
Formula traced(const OnBooleans<Arity, Combine>& /*op*/, const auto&... x) {
  return Combine{}(x...);
}
template <class O>
Formula traced(const Select& /*op*/, const auto&... x) {
  return select(x...);
}

/// In terms of `a`, `b` and `c`. Rounding to the result's type is not part of it.
template <class O>
const std::string& formula_of() {
  static const std::string code = [] {
    const Formula a = Formula::of("a"), b = Formula::of("b"), c = Formula::of("c");
    if constexpr (std::same_as<O, Cast>) {
      return a.code;
    } else if constexpr (O::arity == 1) {
      return traced<O>(O{}, a).code;
    } else if constexpr (O::arity == 2) {
      return traced<O>(O{}, a, b).code;
    } else {
      return traced<O>(O{}, a, b, c).code;
    }
  }();
  return code;
}

}  // namespace tgraph::detail::cuda
