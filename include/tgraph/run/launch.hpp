// From a node and the views of its tensors to a call. Compiled programs and eager calls share it.
#pragma once

#include <tgraph/cpu/kernels.hpp>
#include <tgraph/custom/kernel_state.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/unfold.hpp>

namespace tgraph::detail {

/// From the start of `view` to that of the node's window, if it has one.
inline Index window_bytes(const RawView& view, const Graph& graph, const Ranges& ranges,
                          const NodeRecord& node) {
  const Index start = ranges.start(graph, node.at.start);
  return start == 0 ? 0 : start * view.strides[node.at.position] * size_of(view.dtype);
}

inline RawView at_window(RawView view, const Graph& graph, const Ranges& ranges, const NodeRecord& node) {
  view.data += window_bytes(view, graph, ranges, node);
  return view;
}

/// Where the first indices that are at hand of the narrow tensor and of its taps lie in the wide one's piece.
inline Index local_shift(const Sliding& slide, const Shape& wide, const Shape& narrow, const Ranges& ranges) {
  const Index tap = slide.tap == none ? 0 : ranges[narrow[slide.tap]].offset;
  return slide.stride * ranges[narrow[slide.narrow]].offset + slide.dilation * tap + slide.shift -
         ranges[wide[slide.wide]].offset;
}

/// Gives a view node's value the strides of its windows, if it has any. Returns the bytes to its start.
inline Index step_by_windows(RawView& view, const Graph& graph, const Ranges& ranges,
                             const NodeRecord& node) {
  if (node.at.slides == none || view.count() == 0) return 0;
  Index start = 0;
  for (const Sliding& slide : graph.slides[node.at.slides].along) {
    const Index step = view.strides[slide.narrow];
    start += step * local_shift(slide, graph[node.in[0]].shape, node.shape, ranges);
    view.strides[slide.narrow] = step * slide.stride;
    if (slide.tap != none) view.strides[slide.tap] = step * slide.dilation;
  }
  return start * size_of(view.dtype);
}

/// The value of a view node.
inline RawView viewed(const RawView& operand, const Graph& graph, const Ranges& ranges,
                      const NodeRecord& node, const Rule& rule) {
  RawView view =
      view_through(rule, ranges, at_window(operand, graph, ranges, node), 0, the_result, node.shape);
  view.data += step_by_windows(view, graph, ranges, node);
  return view;
}

/// Fills in the nest and the constants of a built-in op. `call.key` is the step's, and `out` starts at its
/// window.
template <class ViewOf>
void describe_call(Call& call, const Graph& graph, const Ranges& ranges, const NodeRecord& node,
                   const Rule& rule, const ViewOf& view_of, const RawView& out) {
  Extents strides[max_operands + 1];
  for (int i = 0; i < node.in.size(); ++i) {
    const RawView operand = view_of(node.in[i]);
    call.nest.in[i] = operand.data;
    call.nest.stored[i] = operand.dtype;
    strides[i] = operand.strides;
  }
  call.nest.out = out.data;
  call.nest.stored[the_result] = out.dtype;
  strides[the_result] = out.strides;
  fill_loops(call.nest, rule, ranges, strides);
  call.indexed = rule.indexed;
  call.stream = node.index();
  call.key = random_bits(call.key, static_cast<std::uint64_t>(node.index()));
  if (const int rate = node.attrs.as<Dropping>().rate; rate != none) call.value = graph.settings[rate].value;
  if (node.at.slides != none) {
    const Shape& narrow = graph[node.in[0]].shape;
    call.value = node.attrs.as<Border>().value;
    for (const Sliding& slide : graph.slides[node.at.slides].along) {
      call.folded.push_back({slide.narrow, slide.tap, ranges[narrow[slide.narrow]].size, slide.stride,
                             slide.dilation, local_shift(slide, node.shape, narrow, ranges)});
    }
  }
  if (node.attrs.are<Literal>()) {
    const auto [value, integer, setting, dim, axis] = node.attrs.as<Literal>();
    call.integer = axis != none ? ranges.mesh().size[axis] : dim != none ? ranges[dim].global : integer;
    call.value = axis != none || dim != none ? static_cast<double>(call.integer)
                 : setting != none           ? graph.settings[setting].value
                                             : value;
  }
}

/// Whether this rank's share is the operand, rather than what leaves the reduction unchanged.
inline bool keeps_share(const Sharing& attrs, const Ranges& ranges) {
  return attrs.axis == none || ranges.mesh().coordinate[attrs.axis] == attrs.coordinate;
}

inline double neutral_of(Reduction reduction) { return reduction == Reduction::product ? 1 : 0; }

/// Only a look-up, on an index out of range, and a custom kernel can fail on one rank's data.
inline bool may_fail(const NodeRecord& node, const Rule& rule) {
  return rule.indexed != none || node.op->is_custom;
}

}  // namespace tgraph::detail
