// Every op, and the list of those that need a kernel.
#pragma once

#include <boost/hana/for_each.hpp>
#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>
#include <tgraph/graph/value.hpp>
#include <tgraph/ops/arithmetic.hpp>
#include <tgraph/ops/attention.hpp>
#include <tgraph/ops/gather.hpp>
#include <tgraph/ops/leaves.hpp>
#include <tgraph/ops/lines.hpp>
#include <tgraph/ops/logic.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/operators.hpp>
#include <tgraph/ops/pool.hpp>
#include <tgraph/ops/powers.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/reshape.hpp>
#include <tgraph/ops/scan.hpp>
#include <tgraph/ops/training.hpp>
#include <tgraph/ops/unfold.hpp>
#include <tgraph/ops/window.hpp>

namespace tgraph::detail {

// clang-format off
#define TGRAPH_COMPUTED_OPS(X)                                                                               \
  X(Constant) X(Iota) X(Key) X(Mix) X(Uniform) X(Add) X(Sub) X(Mul) X(Div) X(Neg) X(Contract) X(Dot)         \
  X(SumOver) X(MaxOver) X(MinOver) X(Less) X(LessEqual) X(Greater) X(GreaterEqual) X(Equal) X(NotEqual)      \
  X(And) X(Or) X(Not) X(Select) X(Cast) X(Exp) X(Log) X(Sin) X(Cos) X(Tanh) X(Sigmoid) X(Erf) X(Sqrt)        \
  X(Rsqrt) X(Relu) X(Maximum) X(Minimum) X(GeluTanh) X(GeluTanhSlope) X(Merge) X(Pad) X(Fold) X(Surround)    \
  X(MaxPool) X(Bid) X(Gather) X(Scatter) X(Attention) X(AttentionGradients) X(Pow) X(Log1p) X(Expm1)         \
  X(Floor) X(Round) X(FloorDiv) X(ProductOver) X(Cumsum) X(CumsumBackward) X(Argsort) X(ArgsortDescending) \
  X(Interleave)

/// Those whose rules and gradients tgraph::runtime compiles, so that a model's file does not.
#define TGRAPH_SHARED_OPS(X)                                                                                 \
  TGRAPH_COMPUTED_OPS(X) X(Input) X(Parameter) X(Arrange) X(StopGradient) X(Rename) X(Split) X(Slice)        \
  X(Unfold) X(Choice) X(Own) X(Each) X(Stack) X(Total) X(Carry) X(Next) X(Last) X(Result)
// clang-format on

template <class First, class... Ops>
inline constexpr auto ops_after = boost::hana::tuple_t<Ops...>;
#define TGRAPH_LIST_OP(O) , O
inline constexpr auto computed_ops = ops_after<void TGRAPH_COMPUTED_OPS(TGRAPH_LIST_OP)>;
#undef TGRAPH_LIST_OP

#ifdef TGRAPH_RUNTIME
#define TGRAPH_DECLARE_OP(O) extern template const OpInfo op_info<O>;
TGRAPH_SHARED_OPS(TGRAPH_DECLARE_OP)
#undef TGRAPH_DECLARE_OP
#endif

template <class... Ops>
constexpr std::size_t op_number(boost::hana::tuple<Ops...> /*ops*/, std::uint64_t key) {
  constexpr std::uint64_t keys[] = {op_info<typename Ops::type>.key...};
  return static_cast<std::size_t>(std::ranges::find(keys, key) - keys);
}

/// The one of those with this key.
template <std::uint64_t OpKey>
using ComputedOp = typename decltype(+boost::hana::at_c<op_number(computed_ops, OpKey)>(computed_ops))::type;

/// Calls `visit.operator()<O, Out, In>()` for each op and each pair of element types that it accepts.
void for_each_kernel_type(const auto& visit) {
  const auto for_inputs = [&]<class O, class Out, class... In>(boost::hana::basic_type<O>, Out, In...) {
    const auto one = [&]<class Operand>(Operand) {
      if constexpr (O::template accepts<Out, Operand>) visit.template operator()<O, Out, Operand>();
    };
    (one(In{}), ...);
  };
  boost::hana::for_each(computed_ops, [&](auto op) {
    boost::hana::for_each(boost::hana::tuple<f32, f64, i32, i64, bool>{},
                          [&](auto out) { for_inputs(op, out, f32{}, f64{}, i32{}, i64{}, bool{}); });
  });
}

}  // namespace tgraph::detail
