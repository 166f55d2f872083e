// The operators that are more than one op: products with a mask, integer division, and `+=` and its kin.
#pragma once

#include <tgraph/core/bad_index.hpp>
#include <tgraph/ops/gather.hpp>

namespace tgraph::detail {

/// It rounds down, as Python's `//` does. A divisor of 0 has been refused by then, and gives 0.
struct FloorDiv : Elementwise<2> {
  static constexpr std::string_view name = "floor_div";
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, In> && std::signed_integral<Out>;
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    if (b == 0 || b == -1) return Mul::apply<V>(a, b);
    return static_cast<V>(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
  }
};

struct OneIndex : Dim<"(one index)", 1> {};

/// `divisor`, by way of a look-up that fails where it is 0.
template <Operand B>
constexpr B checked_divisor(B divisor) {
  if constexpr (AnyValue<B>) {
    const auto index = tgraph::where(equal(divisor, 0), zero_divisor, 0);
    return divisor + gather<OneIndex>(full<typename B::element_type, OneIndex>(divisor, 0), index);
  } else {
    if (divisor == 0) fail(division_by_zero);
    return divisor;
  }
}

/// `x`, as the type `T` of what it is multiplied by if it is a mask.
template <class T, Operand A>
constexpr auto as_factor(A x) {
  if constexpr (is_mask<A>) {
    return cast<T>(x);
  } else {
    return x;
  }
}

template <class O, class A, class B>
constexpr auto composed(A a, B b, Where where) {
  using Pair = OperandPair<A, B>;
  using T = typename Pair::First;
  const CallSite site(anchor_of(a, b), where);
  if constexpr (is_mask<A> && is_mask<B> && std::same_as<O, Mul>) {
    return a & b;
  } else if constexpr (std::same_as<O, Mul>) {
    using Other = std::conditional_t<is_mask<A>, B, A>;
    using Factor = typename OperandType<Other, NumberType<Other, int>>::element_type;
    return binary<Mul>(as_factor<Factor>(a), as_factor<Factor>(b), where);
  } else if constexpr (!check_operands<A, B>()) {
    return stand_in<T, typename Pair::dims>(anchor_of(a, b));
  } else if constexpr (!check_element_type<std::signed_integral<T>, T>()) {
    return stand_in<T, typename Pair::dims>(anchor_of(a, b));
  } else if constexpr (std::same_as<O, Div>) {
    return binary<FloorDiv>(a, checked_divisor(b), where);
  } else {
    return a - binary<FloorDiv>(a, checked_divisor(b), where) * b;
  }
}

template <class Target, class Made>
constexpr auto check_keeps_type() {
  constexpr bool keeps = Made::dims::template inside<typename Target::dims> &&
                         std::same_as<typename Made::element_type, typename Target::element_type>;
  static_assert(keeps, "tgraph: += and its kin cannot add a dimension or change the type. Make a new Value.");
  return keeps;
}

template <class V, class Made>
constexpr auto& overwrite(V& target, Made made) {
  if constexpr (check_keeps_type<V, Made>()) target = made;
  return target;
}

}  // namespace tgraph::detail
