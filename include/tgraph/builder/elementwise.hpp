// The elementwise ops on DynValues. Each means what its namesake in ops/ does.
#pragma once

#include <tgraph/builder/value.hpp>

namespace tgraph {
namespace detail {

/// Two values, or a value and a number.
template <class A, class B>
concept DynOperands = (std::same_as<A, DynValue> && (std::same_as<B, DynValue> || Scalar<B>)) ||
                      (Scalar<A> && std::same_as<B, DynValue>);

template <class A, class B>
DynValue first_value(const A& a, const B& b) {
  if constexpr (Scalar<A>) {
    return b;
  } else {
    return a;
  }
}

template <class O>
bool takes_type(DType dtype) {
  return with_element(dtype, []<class T>(T /*type*/) { return takes<O, T>; });
}

template <class O>
DynValue dyn_map(const DynValue& x) {
  const DynCall call(O::name, x);
  call.require_type(call.operand(x), takes_type<O>(x.dtype()));
  return call.result(map<O>(call.operand(x)));
}

template <class O, class A, class B>
DynValue dyn_map(const A& a, const B& b) {
  const DynValue like = first_value(a, b);
  const DynCall call(O::name, like);
  call.require_type(call.operand(like), takes_type<O>(like.dtype()));
  const Ref first = call.operand(a, like.dtype());
  return call.result(map<O>(first, call.operand(b, like.dtype())));
}

}  // namespace detail

inline DynValue exp(const DynValue& x) { return detail::dyn_map<detail::Exp>(x); }
inline DynValue log(const DynValue& x) { return detail::dyn_map<detail::Log>(x); }
inline DynValue sin(const DynValue& x) { return detail::dyn_map<detail::Sin>(x); }
inline DynValue cos(const DynValue& x) { return detail::dyn_map<detail::Cos>(x); }
inline DynValue tanh(const DynValue& x) { return detail::dyn_map<detail::Tanh>(x); }
inline DynValue sigmoid(const DynValue& x) { return detail::dyn_map<detail::Sigmoid>(x); }
inline DynValue erf(const DynValue& x) { return detail::dyn_map<detail::Erf>(x); }
inline DynValue sqrt(const DynValue& x) { return detail::dyn_map<detail::Sqrt>(x); }
inline DynValue rsqrt(const DynValue& x) { return detail::dyn_map<detail::Rsqrt>(x); }
inline DynValue relu(const DynValue& x) { return detail::dyn_map<detail::Relu>(x); }
inline DynValue gelu_tanh(const DynValue& x) { return detail::dyn_map<detail::GeluTanh>(x); }
inline DynValue operator-(const DynValue& x) { return detail::dyn_map<detail::Neg>(x); }
inline DynValue operator!(const DynValue& x) { return detail::dyn_map<detail::Not>(x); }

#define TGRAPH_DYN_BINARY(name, O)           \
  template <class A, class B>                \
    requires detail::DynOperands<A, B>       \
  DynValue name(const A& a, const B& b) {    \
    return detail::dyn_map<detail::O>(a, b); \
  }

TGRAPH_DYN_BINARY(operator+, Add)
TGRAPH_DYN_BINARY(operator-, Sub)
TGRAPH_DYN_BINARY(operator*, Mul)
TGRAPH_DYN_BINARY(operator/, Div)
TGRAPH_DYN_BINARY(operator<, Less)
TGRAPH_DYN_BINARY(operator<=, LessEqual)
TGRAPH_DYN_BINARY(operator>, Greater)
TGRAPH_DYN_BINARY(operator>=, GreaterEqual)
TGRAPH_DYN_BINARY(operator&, And)
TGRAPH_DYN_BINARY(operator|, Or)
TGRAPH_DYN_BINARY(equal, Equal)
TGRAPH_DYN_BINARY(not_equal, NotEqual)
TGRAPH_DYN_BINARY(maximum, Maximum)
TGRAPH_DYN_BINARY(minimum, Minimum)

#undef TGRAPH_DYN_BINARY

template <class A, class B>
  requires detail::DynOperands<A, B>
DynValue where(const DynValue& condition, const A& yes, const B& no) {
  const detail::DynCall call("where", condition);
  const DType dtype = detail::first_value(yes, no).dtype();
  const detail::Ref test = call.operand(condition, DType::boolean);
  const detail::Ref first = call.operand(yes, dtype);
  return call.result(detail::choose(test, first, call.operand(no, dtype)));
}

inline DynValue cast(const DynValue& x, DType to) {
  const detail::DynCall call("cast", x);
  return call.result(detail::convert(call.operand(x), call.element(to)));
}

inline DynValue stop_gradient(const DynValue& x) {
  const detail::DynCall call("stop_gradient", x);
  return call.result(detail::map<detail::StopGradient>(call.operand(x)));
}

// `anchor` only tells these calls which graph they belong to.

DynValue full(const DynValue& anchor, DType dtype, const DynDims& dims, Scalar auto number) {
  const detail::DynCall call("full", anchor);
  return call.result(detail::arrange(call.operand(number, call.element(dtype)), call.shape(dims)));
}

inline DynValue extent(const DynValue& anchor, const DynDim& dim, DType dtype = DType::i64) {
  using namespace detail;
  const DynCall call("extent", anchor);
  return call.result(
      emit_leaf<Constant>(call.context(), call.element(dtype), {}, Literal{.size_of_dim = call.dim(dim)}));
}

inline DynValue iota(const DynValue& anchor, const DynDim& dim, DType dtype = DType::i64) {
  using namespace detail;
  const DynCall call("iota", anchor);
  if (dtype == DType::boolean) call.refuse("it counts in numbers, not in bool.");
  return call.result(emit_leaf<Iota>(call.context(), call.element(dtype), {call.dim(dim)}));
}

}  // namespace tgraph
