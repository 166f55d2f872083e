// Early updates: those that run during the backward pass, each as soon as its gradient is whole. What a
// graph's order has to know of them.
#pragma once

#include <tgraph/graph/results.hpp>

namespace tgraph::detail {

/// The node whose memory `id` shows: itself, unless it is a view.
constexpr Id owner_of(const Graph& graph, Id id) {
  while (is_view(graph[id])) id = graph[id].in[0];
  return id;
}

/// Its operand is the gradient of the parameter that it numbers, or of this pass's layer of that.
constexpr bool updates_early(const NodeRecord& node) {
  return node.op->does.made_by == MadeBy::trainer && node.attrs.are<Numbered>();
}

/// Calls `visit(parameter, operand)` for each operand through which the node reads weights.
constexpr void for_each_weight_read(const Graph& graph, Id id, const auto& visit) {
  if (is_view(graph[id]) || writes_weights(graph[id])) return;
  for (const Id operand : graph[id].in) {
    const NodeRecord& owner = graph[owner_of(graph, operand)];
    if (is_parameter(owner)) visit(owner.index(), operand);
  }
}

/// The first node of the outermost loop around `id`, or else `id`. The graph is tidy.
constexpr Id start_at_top(const Graph& graph, Id id) {
  const Id loop = graph.child_toward(top_scope, graph[id].scope);
  while (loop != none && id > 0 && graph.encloses(loop, graph[id - 1].scope)) --id;
  return id;
}

/// No weight may change before the norm of all gradients is known. So a step first takes early gradients only
/// for their norm, and then runs a second time from this node on, to update. `none` if it has no such pass.
constexpr Id second_pass_start(const Graph& graph) {
  if (graph.early != Early::in_second_pass) return none;
  Marks makes(graph.size());  // an early gradient, or a term of one
  Id start = none;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const NodeRecord& node = graph[id];
    if (!makes[id] && !updates_early(node)) continue;
    start = id;
    if (is_plain_kernel(node)) continue;
    for (const Id operand : node.in) {
      if (graph[operand].site.backward) makes[operand] = 1;
    }
  }
  return start_at_top(graph, start);
}

}  // namespace tgraph::detail
