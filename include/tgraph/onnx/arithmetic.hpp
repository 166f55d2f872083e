// Arithmetic and reductions on arrays, with NumPy's broadcasting.
#pragma once

#include <tgraph/onnx/array.hpp>

namespace tgraph::detail::onnx {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// The largest and newest operand leads: a view between it and its user would part their kernels.
inline auto precedence(const Array& x) {
  return std::tuple(x.count(), is_product(x.value().node()), x.ref.id);
}

/// Aligns them from their last axes, and returns the axes of a result.
inline std::vector<Shape> broadcast_together(std::initializer_list<Array*> arrays) {
  std::size_t rank = 0;
  for (const Array* x : arrays) rank = std::max(rank, x->rank());
  std::vector<std::pair<Array*, Labels>> operands;
  for (Array* x : arrays)
    operands.emplace_back(x, labels_from(static_cast<int>(rank - x->rank()), x->rank()));
  std::ranges::sort(operands, std::greater{}, [](const auto& each) { return precedence(*each.first); });
  return Alignment(operands).axes(labels_from(0, rank));
}

/// Of a new elementwise node. If it is larger than all its operands, none gives it a layout, and it gets the
/// file's: a mask that is made from rows and columns then has its keys last, where attention reads them.
inline Array broadcast_result(Ref x, const std::vector<Shape>& axes) {
  Graph& graph = x.context->graph;
  const auto is_smaller = [&](Id operand) { return graph[operand].shape.size() < x.shape().size(); };
  Array made = array_of(x, axes);
  if (std::ranges::all_of(x.node().in, is_smaller)) graph[x.id].shape = made.factors();
  return made;
}

template <class O>
void require_type(const Array& x) {
  if (!takes_type<O>(x.dtype)) fail("it does not take ", name_of(x.dtype));
}

inline void require_same_type(const Array& a, const Array& b) {
  if (a.dtype != b.dtype) fail("it is given both ", name_of(a.dtype), " and ", name_of(b.dtype));
}

template <class O>
Array apply(const Array& x) {
  require_type<O>(x);
  return x.is_empty() ? x : array_of(map<O>(x.ref), x.axes);
}

template <class O>
Array apply(Array a, Array b) {
  require_same_type(a, b);
  require_type<O>(a);
  // One order for bias + product and product + bias, or gain * x and x * gain, so that one compiled chain
  // serves both.
  if (std::same_as<O, Add> ? precedence(a) < precedence(b) : std::same_as<O, Mul> && a.count() < b.count())
    std::swap(a, b);
  const std::vector<Shape> axes = broadcast_together({&a, &b});
  return broadcast_result(map<O>(a.ref, b.ref), axes);
}

template <class O>
Array apply(const Array& a, double b) {
  return apply<O>(a, scalar_like(a, b));
}

template <class O>
Array apply(double a, const Array& b) {
  return apply<O>(scalar_like(b, a), b);
}

template <class A, class B>
concept ArrayOperands = std::same_as<A, Array> || std::same_as<B, Array>;

#define TGRAPH_ARRAY_BINARY(name, O)   \
  template <class A, class B>          \
    requires ArrayOperands<A, B>       \
  Array name(const A& a, const B& b) { \
    return onnx::apply<O>(a, b);       \
  }

TGRAPH_ARRAY_BINARY(operator+, Add)
TGRAPH_ARRAY_BINARY(operator-, Sub)
TGRAPH_ARRAY_BINARY(operator*, Mul)
TGRAPH_ARRAY_BINARY(operator/, Div)
TGRAPH_ARRAY_BINARY(operator<, Less)
TGRAPH_ARRAY_BINARY(operator<=, LessEqual)
TGRAPH_ARRAY_BINARY(operator>, Greater)
TGRAPH_ARRAY_BINARY(operator>=, GreaterEqual)
TGRAPH_ARRAY_BINARY(operator&, And)
TGRAPH_ARRAY_BINARY(operator|, Or)
TGRAPH_ARRAY_BINARY(same, Equal)
TGRAPH_ARRAY_BINARY(differs, NotEqual)
TGRAPH_ARRAY_BINARY(larger, Maximum)
TGRAPH_ARRAY_BINARY(smaller, Minimum)

#undef TGRAPH_ARRAY_BINARY

// Those on Refs, which these would hide.
using detail::operator+, detail::operator-, detail::operator*, detail::operator/;

inline Array either(Array condition, Array yes, Array no) {
  require_type<Not>(condition);
  require_same_type(yes, no);
  const std::vector<Shape> axes = broadcast_together({&condition, &yes, &no});
  return broadcast_result(choose(condition.ref, yes.ref, no.ref), axes);
}
inline Array either(const Array& condition, const Array& yes, double no) {
  return either(condition, yes, scalar_like(yes, no));
}
inline Array either(const Array& condition, double yes, const Array& no) {
  return either(condition, scalar_like(no, yes), no);
}

inline Array as(DType dtype, const Array& x) {
  if (x.is_empty()) return empty_array(x.scene(), dtype, x.sizes);
  return dtype == x.dtype ? x : array_of(convert(x.ref, dtype), x.axes);
}

inline Array magnitude(const Array& x) { return larger(x, 0 - x); }

/// Either may have a 1 where the other has a size.
inline Array expand(const Array& x, Lengths sizes) {
  if (sizes.size() < x.rank()) sizes.insert(sizes.begin(), x.rank() - sizes.size(), 1);
  Array wide = regroup(x, 0, 0, Lengths(sizes.size() - x.rank(), 1));
  for (std::size_t p = 0; p < sizes.size(); ++p) {
    if (sizes[p] == 1) sizes[p] = wide.sizes[p];
    if (wide.sizes[p] != 1 && wide.sizes[p] != sizes[p])
      fail("the shape ", sizes_text(x.sizes), " does not expand to ", sizes_text(sizes));
  }
  if (count_of(sizes) == 0) return empty_array(x.scene(), x.dtype, sizes);
  for (std::size_t p = 0; p < sizes.size(); ++p) {
    if (wide.sizes[p] != sizes[p]) wide.axes[p] = {x.scene().fresh(sizes[p], {wide.factors()})};
  }
  return array_of(wide.ref, wide.axes);
}

using AxisList = std::vector<std::size_t>;

inline AxisList axes_from(std::size_t first, std::size_t end) {
  AxisList axes;
  while (first < end) axes.push_back(first++);
  return axes;
}

/// The result has a 1 for each of the axes. `neutral` is that of no elements.
template <class O>
Array reduce(const Array& x, const AxisList& over, double neutral = 0) {
  if (!O::template accepts<bool, bool> && x.dtype == DType::boolean) fail("it does not take bool");
  Array made = x;
  Shape kept = x.is_empty() ? Shape{} : x.ref.shape();
  for (const std::size_t axis : over) {
    for (const Id dim : std::exchange(made.axes[axis], {})) kept.erase(kept.find(dim));
    made.sizes[axis] = 1;
  }
  if (x.is_empty()) return expand(scalar_like(x, neutral), made.sizes);
  const NodeRecord node = x.ref.node();
  if (kept.size() == node.shape.size()) return x;
  // A sum of squares needs no memory for them.
  if (std::same_as<O, SumOver> && is_op<Mul>(node) && node.in[0] == node.in[1] && is_floating(x.dtype))
    return array_of(product(x.scene()[node.in[0]], x.scene()[node.in[0]], kept), made.axes);
  return array_of(emit_from<O>(x.ref, kept), made.axes);
}

inline Array without_axes(const Array& x, const AxisList& dropped) {
  Lengths sizes;
  for (std::size_t p = 0; p < x.rank(); ++p) {
    if (std::ranges::count(dropped, p) == 0) sizes.push_back(x.sizes[p]);
  }
  return reshape(x, sizes);
}

inline Array total(const Array& x, const AxisList& over) { return reduce<SumOver>(x, over); }

inline Array average(const Array& x, const AxisList& over) {
  const Array sum = total(x, over);
  return sum / (static_cast<double>(x.count()) / static_cast<double>(sum.count()));
}

/// `x` less its largest value.
inline Array below_top(const Array& x, const AxisList& over) {
  return x - reduce<MaxOver>(array_of(map<StopGradient>(x.value()), x.axes), over);
}

inline Array softmax_over(const Array& x, const AxisList& over) {
  const Array powers = apply<Exp>(below_top(x, over));
  Array weights = powers / total(powers, over);
  Shape dims;
  for (const std::size_t axis : over) dims = union_of(dims, x.axes[axis]);
  x.scene().softmaxes[weights.ref.id] = {x.ref, dims};
  return weights;
}

inline Array log_softmax_over(const Array& x, const AxisList& over) {
  const Array shifted = below_top(x, over);
  return shifted - apply<Log>(total(apply<Exp>(shifted), over));
}

}  // namespace tgraph::detail::onnx
