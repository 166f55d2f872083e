// Every op, and the list of those that need a kernel.
#pragma once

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
#include <tgraph/ops/product.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/reshape.hpp>
#include <tgraph/ops/window.hpp>

namespace tgraph::detail {

inline constexpr auto computed_ops =
    boost::hana::tuple_t<Constant, Iota, Key, Mix, Uniform, Add, Sub, Mul, Div, Neg, Contract, Dot, SumOver,
                         MaxOver, MinOver, Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual, And, Or,
                         Not, Select, Cast, Exp, Log, Tanh, Sigmoid, Erf, Sqrt, Rsqrt, Relu, Maximum, Minimum,
                         GeluTanh, GeluTanhSlope, Merge, Pad, Gather, Scatter, Attention, AttentionOfQueries,
                         AttentionOfKeys, AttentionOfValues>;

}  // namespace tgraph::detail
