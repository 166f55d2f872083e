// One node's work, given the views of its operands. Compiled programs and eager calls share it.
#pragma once

#include <tgraph/cpu/kernels.hpp>

namespace tgraph::detail {

/// Moves `view` to the start of the node's window, if it has one.
inline RawView at_window(RawView view, const Graph& graph, const Ranges& ranges, const NodeRecord& node) {
  const Index start = ranges.start(graph, node.attrs.start);
  if (start != 0) view.advance(node.attrs.position, start);
  return view;
}

/// The value of a view node.
inline RawView viewed(const RawView& operand, const Graph& graph, const Ranges& ranges,
                      const NodeRecord& node, const Rule& rule) {
  return view_through(rule, ranges, at_window(operand, graph, ranges, node), 0, the_result, node.shape);
}

/// `call` brings the executor, the scratch, the step's random key and whether to accumulate.
template <class ViewOf>
void launch(const Kernel& kernel, Call call, const Graph& graph, const Ranges& ranges, const NodeRecord& node,
            const Rule& rule, const ViewOf& view_of, const RawView& out) {
  if (node.op->sparse && !std::exchange(call.nest.accumulate, true)) cpu::fill_view(out, 0, *call.executor);
  Extents strides[max_operands + 1];
  for (int i = 0; i < node.in.size(); ++i) {
    const RawView operand = view_of(node.in[i]);
    call.nest.in[i] = operand.data;
    call.nest.stored[i] = operand.dtype;
    strides[i] = operand.strides;
  }
  call.nest.out = at_window(out, graph, ranges, node).data;
  call.nest.stored[the_result] = out.dtype;
  strides[the_result] = out.strides;
  fill_loops(call.nest, rule, ranges, strides);
  call.indexed = rule.indexed;
  call.key = random_bits(call.key, static_cast<std::uint64_t>(node.attrs.index));
  if (node.op->is_constant) {
    call.value = node.attrs.axis != none    ? static_cast<double>(ranges.mesh().size[node.attrs.axis])
                 : node.attrs.dim != none   ? static_cast<double>(ranges[node.attrs.dim].global)
                 : node.attrs.index != none ? graph.settings[node.attrs.index].value
                                            : node.attrs.value;
  }
  kernel.run(call);
}

}  // namespace tgraph::detail
