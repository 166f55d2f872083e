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
#include <tgraph/ops/logic.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/pool.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/reshape.hpp>
#include <tgraph/ops/scan.hpp>
#include <tgraph/ops/training.hpp>
#include <tgraph/ops/unfold.hpp>
#include <tgraph/ops/window.hpp>

namespace tgraph::detail {

inline constexpr auto computed_ops =
    boost::hana::tuple_t<Constant, Iota, Key, Mix, Uniform, Add, Sub, Mul, Div, Neg, Contract, Dot, SumOver,
                         MaxOver, MinOver, Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual, And, Or,
                         Not, Select, Cast, Exp, Log, Sin, Cos, Tanh, Sigmoid, Erf, Sqrt, Rsqrt, Relu,
                         Maximum, Minimum, GeluTanh, GeluTanhSlope, Merge, Pad, Fold, Surround, MaxPool, Bid,
                         Gather, Scatter, Attention, AttentionGradients>;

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
