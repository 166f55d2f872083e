// Comparisons, boolean operators, `where` and `cast`.
#pragma once

#include <functional>
#include <limits>
#include <tgraph/ops/arithmetic.hpp>

namespace tgraph {
namespace detail {

template <class Compare>
struct Comparison : Elementwise<2> {
  template <class In>
  using Result = bool;
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, bool> && !std::same_as<In, bool>;
  template <class Out, class V>
  static constexpr auto apply(V a, V b) {
    return Compare{}(a, b);
  }
};

struct Less : Comparison<std::less<>> {
  static constexpr std::string_view name = "less";
};
struct LessEqual : Comparison<std::less_equal<>> {
  static constexpr std::string_view name = "less_equal";
};
struct Greater : Comparison<std::greater<>> {
  static constexpr std::string_view name = "greater";
};
struct GreaterEqual : Comparison<std::greater_equal<>> {
  static constexpr std::string_view name = "greater_equal";
};
struct Equal : Comparison<std::equal_to<>> {
  static constexpr std::string_view name = "equal";
};
struct NotEqual : Comparison<std::not_equal_to<>> {
  static constexpr std::string_view name = "not_equal";
};

template <int Arity, class Combine>
struct OnBooleans : Elementwise<Arity> {
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, bool> && std::same_as<In, bool>;
  template <class Out, class... V>
  static constexpr bool apply(V... x) {
    return Combine{}(x...);
  }
};

struct And : OnBooleans<2, std::logical_and<>> {
  static constexpr std::string_view name = "and";
};
struct Or : OnBooleans<2, std::logical_or<>> {
  static constexpr std::string_view name = "or";
};
struct Not : OnBooleans<1, std::logical_not<>> {
  static constexpr std::string_view name = "not";
};

constexpr Ref choose(Ref condition, Ref yes, Ref no);

struct Select : Elementwise<3> {
  static constexpr std::string_view name = "where";
  template <class Out, class In>
  using Rest = Out;
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<In, bool>;
  template <class Out, class Condition, class V>
  static constexpr V apply(Condition condition, V yes, V no) {
    return select(condition, yes, no);
  }
  static constexpr Ref gradient(const Backward& b) {
    const Ref zero = number(b.grad, 0);
    return b.operand == 1 ? choose(b.in(0), b.grad, zero) : choose(b.in(0), zero, b.grad);
  }
};

constexpr Ref choose(Ref condition, Ref yes, Ref no) {
  context_of(condition, no);
  Context& context = context_of(condition, yes);
  const Shape shape = union_of(union_of(yes.shape(), no.shape()), condition.shape());
  return context.emit<Select>(yes.dtype(), shape, {condition.id, yes.id, no.id});
}

constexpr Ref convert(Ref x, DType dtype);

struct Cast : Elementwise<1> {
  static constexpr std::string_view name = "cast";
  template <class Out, class In>
  static constexpr bool accepts = !std::same_as<Out, In>;
  template <class Out, class V>
  static constexpr Out apply(V x) {
    // C++ leaves a float that no integer holds undefined. Here it saturates, and NaN gives 0.
    if constexpr (std::floating_point<V> && std::signed_integral<Out>) {
      constexpr auto lowest = static_cast<V>(std::numeric_limits<Out>::min());
      if (x >= -lowest) return std::numeric_limits<Out>::max();
      if (!(x >= lowest)) return x < 0 ? std::numeric_limits<Out>::min() : 0;
    }
    return static_cast<Out>(x);
  }
  static constexpr Ref gradient(const Backward& b) { return convert(b.grad, b.in(0).dtype()); }
};

constexpr Ref convert(Ref x, DType dtype) {
  return x.dtype() == dtype ? x : x.context->emit<Cast>(dtype, x.shape(), {x.id});
}

/// The element type of numbers that meet no Value's, as in PyTorch.
template <class A, class B>
using NumberType = std::conditional_t<std::same_as<A, bool> && std::same_as<B, bool>, bool,
                                      std::conditional_t<std::integral<A> && std::integral<B>, i64, f32>>;

}  // namespace detail

template <AnyValue A, Operand B>
constexpr auto equal(A a, B b, detail::Where where = detail::Where::current()) {
  return detail::binary<detail::Equal>(a, b, where);
}

template <AnyValue A, Operand B>
constexpr auto not_equal(A a, B b, detail::Where where = detail::Where::current()) {
  return detail::binary<detail::NotEqual>(a, b, where);
}

/// `yes` where `condition` holds, and `no` elsewhere. One of the two may be a number.
template <Dimension... Ds, Operand A, Operand B>
  requires(AnyValue<A> || AnyValue<B>)
constexpr auto where(Value<bool, Ds...> condition, A yes, B no,
                     detail::Where line = detail::Where::current()) {
  using namespace detail;
  using Pair = OperandPair<A, B>;
  using T = typename Pair::First;
  using Result = Union<typename Pair::dims, Dims<Ds...>>;
  const Ref test = ref_of(condition);
  const CallSite site(test, line);
  if constexpr (check_operands<A, B>()) {
    const Ref first = operand_ref<T>(*test.context, yes);
    return typed<T, Result>(choose(test, first, operand_ref<T>(*test.context, no)));
  } else {
    return stand_in<T, Result>(test);
  }
}

/// For two numbers. Unless `T` is given, it is i64 for integers and f32 for others.
template <class T = void, Dimension... Ds, Scalar A, Scalar B>
constexpr auto where(Value<bool, Ds...> condition, A yes, B no,
                     detail::Where line = detail::Where::current()) {
  using Chosen = std::conditional_t<std::is_void_v<T>, detail::NumberType<A, B>, T>;
  return where(condition, full<Chosen>(condition, yes, line), no, line);
}

/// To an integer, a float is cut toward zero and saturates; NaN gives 0.
template <Element To, class From, class... Ds>
constexpr Value<To, Ds...> cast(Value<From, Ds...> x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return detail::Access::wrap<Value<To, Ds...>>(detail::convert(detail::ref_of(x), dtype_of<To>));
}

}  // namespace tgraph
