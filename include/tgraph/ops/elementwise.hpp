// What all elementwise ops share. Each has `apply<Out>(x...)`, its meaning on one element, whose lines
// serve scalars and SIMD batches alike.
#pragma once

#include <tgraph/ops/leaves.hpp>

namespace tgraph::detail {

template <int Arity>
struct Elementwise : Op {
  static constexpr bool elementwise = true;
  static constexpr bool reads_narrow = true;
  static constexpr int arity = Arity;

  /// The element type of the operands after the first.
  template <class Out, class In>
  using Rest = In;
  /// The result's element type, for operands of type `In`.
  template <class In>
  using Result = In;
};

template <int Arity>
struct OnNumbers : Elementwise<Arity> {
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, In> && !std::same_as<Out, bool>;
};

template <int Arity>
struct OnFloats : Elementwise<Arity> {
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, In> && std::floating_point<Out>;
};

/// What a copy makes of an element.
struct Identity {
  static constexpr int arity = 1;
  template <class Out, class V>
  [[gnu::always_inline]] static constexpr V apply(V x) {
    return x;
  }
};

/// `x`, in a type whose arithmetic wraps around, where that of signed integers is undefined.
template <class V>
constexpr auto wrapping(V x) {
  if constexpr (std::signed_integral<V>) {
    return static_cast<std::make_unsigned_t<V>>(x);
  } else {
    return x;
  }
}

/// The scalar twin of the batches' `select`.
template <class T>
  requires std::is_arithmetic_v<T>
constexpr T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

constexpr bool is_subset(const Shape& part, const Shape& whole) {
  for (const Id dim : part) {
    if (!whole.contains(dim)) return false;
  }
  return true;
}

/// The dimensions of both. One that holds the other's keeps its order; otherwise `a`'s come first.
constexpr Shape union_of(Shape a, const Shape& b) {
  if (a.size() < b.size() && is_subset(a, b)) return b;
  for (const Id dim : b) {
    if (!a.contains(dim)) a.push_back(dim);
  }
  return a;
}

template <class O>
constexpr Ref map(Ref x) {
  return emit_from<O>(x, x.shape());
}

template <class O>
constexpr Ref map(Ref a, Ref b) {
  Context& context = context_of(a, b);
  const DType dtype = std::same_as<typename O::template Result<f32>, bool> ? DType::boolean : a.dtype();
  return context.emit<O>(dtype, union_of(a.shape(), b.shape()), {a.id, b.id});
}

/// A constant of the element type of `like`.
constexpr Ref number(Ref like, double value) { return constant(*like.context, like.dtype(), value); }

/// The element type and dimensions of an operand. A scalar has none of its own, and takes `Else`.
template <class A, class Else = void>
struct OperandType {
  using element_type = Else;
  using dims = Dims<>;
};
template <AnyValue A, class Else>
struct OperandType<A, Else> : A {};

template <class A, class B>
struct OperandPair {
  using First = typename OperandType<A, typename OperandType<B>::element_type>::element_type;
  using Second = typename OperandType<B, First>::element_type;
  using dims = Union<typename OperandType<A>::dims, typename OperandType<B>::dims>;
};

template <class A, class B>
constexpr auto check_operands() {
  using Pair = OperandPair<A, B>;
  using T = typename Pair::First;
  return check_same_element_type<T, typename Pair::Second>() && check_number<T, A>() &&
         check_number<T, B>() &&
         check_extents(decltype(typename OperandType<A>::dims{} + typename OperandType<B>::dims{}){});
}

template <class T, class A>
constexpr Ref operand_ref(Context& context, const A& operand) {
  if constexpr (AnyValue<A>) {
    return ref_of(operand);
  } else {
    return constant(context, dtype_of<T>, operand);
  }
}

template <class A, class B>
constexpr Ref anchor_of(const A& a, const B& b) {
  if constexpr (AnyValue<A>) {
    return ref_of(a);
  } else {
    return ref_of(b);
  }
}

template <class O, class T>
inline constexpr bool takes = O::template accepts<typename O::template Result<T>, T>;

template <class O, class V>
constexpr auto unary(V x, Where where) {
  using T = typename V::element_type;
  const CallSite site(ref_of(x), where);
  if constexpr (check_element_type<takes<O, T>, T>()) {
    return Access::wrap<V>(map<O>(ref_of(x)));
  } else {
    return x;
  }
}

template <class O, class A, class B>
constexpr auto binary(A a, B b, Where where) {
  using Pair = OperandPair<A, B>;
  using T = typename Pair::First;
  using Out = typename O::template Result<T>;
  const Ref anchor = anchor_of(a, b);
  const CallSite site(anchor, where);
  if constexpr (!check_operands<A, B>()) {
    return stand_in<Out, typename Pair::dims>(anchor);
  } else if constexpr (check_element_type<takes<O, T>, T>()) {
    const Ref first = operand_ref<T>(*anchor.context, a);
    return typed<Out, typename Pair::dims>(map<O>(first, operand_ref<T>(*anchor.context, b)));
  } else {
    return stand_in<Out, typename Pair::dims>(anchor);
  }
}

}  // namespace tgraph::detail
