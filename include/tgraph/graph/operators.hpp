// The operators of a Value. An operator cannot have a default argument, so one operand converts to a
// `Located`, whose constructor takes the user's line. What each one means is in ops/.
#pragma once

#include <source_location>
#include <tgraph/core/dim.hpp>

namespace tgraph {

template <Element T, Dimension... Ds>
class Value;

/// A number that bind may change without a recompile: `constexpr Setting rate{"dropout", 0.1};`.
struct Setting {
  std::string_view name;
  double value = 0;  // used when bind gives none
};

namespace detail {

template <class V>
inline constexpr bool is_value = false;
template <class T, class... Ds>
inline constexpr bool is_value<Value<T, Ds...>> = true;

}  // namespace detail

template <class V>
concept AnyValue = detail::is_value<V>;

/// A number beside a Value. It takes that Value's element type.
template <class S>
concept Scalar = std::is_arithmetic_v<S> || std::same_as<S, Setting>;

template <class A>
concept Operand = AnyValue<A> || Scalar<A>;

namespace detail {

using Where = std::source_location;

template <class V>
struct Located {
  constexpr Located(const V& operand, Where line = Where::current()) : value(operand), where(line) {}
  V value;
  Where where;
};

/// The left side of `+=`.
template <class V>
struct Assigned {
  constexpr Assigned(V& operand, Where line = Where::current()) : value(operand), where(line) {}
  V& value;
  Where where;
};

struct Add;
struct Sub;
struct Mul;
struct Div;
struct Mod;
struct Neg;
struct Less;
struct LessEqual;
struct Greater;
struct GreaterEqual;
struct And;
struct Or;
struct Not;

template <class O, class V>
constexpr auto unary(V x, Where where);
template <class O, class A, class B>
constexpr auto binary(A a, B b, Where where);

template <class O, class A, class B>
constexpr auto composed(A a, B b, Where where);
template <class V, class Made>
constexpr auto& overwrite(V& target, Made made);

template <class A>
inline constexpr bool is_mask = false;
template <class... Ds>
inline constexpr bool is_mask<Value<bool, Ds...>> = true;

/// Whether `O` is more than one op for `V` and another operand.
template <class O, class V, class Other>
inline constexpr bool is_composed =
    std::same_as<O, Mod> || (std::same_as<O, Mul> && (is_mask<V> || is_mask<Other>)) ||
    (std::same_as<O, Div> && std::integral<typename V::element_type>);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TGRAPH_BINARY_OPERATOR(symbol, O)                    \
  template <Operand B>                                       \
  friend constexpr auto operator symbol(Located<V> a, B b) { \
    if constexpr (is_composed<O, V, B>) {                    \
      return composed<O>(a.value, b, a.where);               \
    } else {                                                 \
      return binary<O>(a.value, b, a.where);                 \
    }                                                        \
  }                                                          \
  template <Scalar A>                                        \
  friend constexpr auto operator symbol(A a, Located<V> b) { \
    if constexpr (is_composed<O, V, A>) {                    \
      return composed<O>(a, b.value, b.where);               \
    } else {                                                 \
      return binary<O>(a, b.value, b.where);                 \
    }                                                        \
  }

#define TGRAPH_ASSIGNING_OPERATOR(symbol, O)                          \
  TGRAPH_BINARY_OPERATOR(symbol, O)                                   \
  template <Operand B>                                                \
  friend constexpr auto& operator symbol##=(Assigned<V> a, B b) {     \
    return overwrite(a.value, Located<V>(a.value, a.where) symbol b); \
  }
// NOLINTEND(bugprone-macro-parentheses)

// There is no ==: its reversed form would be ambiguous. See `equal`.
template <class V>
struct Operators {
  TGRAPH_ASSIGNING_OPERATOR(+, Add)
  TGRAPH_ASSIGNING_OPERATOR(-, Sub)
  TGRAPH_ASSIGNING_OPERATOR(*, Mul)
  TGRAPH_ASSIGNING_OPERATOR(/, Div)
  TGRAPH_ASSIGNING_OPERATOR(%, Mod)
  TGRAPH_BINARY_OPERATOR(<, Less)
  TGRAPH_BINARY_OPERATOR(<=, LessEqual)
  TGRAPH_BINARY_OPERATOR(>, Greater)
  TGRAPH_BINARY_OPERATOR(>=, GreaterEqual)
  TGRAPH_ASSIGNING_OPERATOR(&, And)
  TGRAPH_ASSIGNING_OPERATOR(|, Or)
  friend constexpr auto operator-(Located<V> x) { return unary<Neg>(x.value, x.where); }
  // A conversion to Located would tie with that to bool, so this one has no line.
  friend constexpr auto operator!(V x) { return unary<Not>(x, Where{}); }
};

#undef TGRAPH_ASSIGNING_OPERATOR
#undef TGRAPH_BINARY_OPERATOR

}  // namespace detail
}  // namespace tgraph
