// Writes a recorded graph's composite ops out. The result gives a percentage budget its base, which fused
// kernels therefore do not move.
#pragma once

#include <tgraph/optim/fuse.hpp>

namespace tgraph::detail {

constexpr bool has_composites(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const NodeRecord& node) { return node.op->is_composite; });
}

constexpr Graph unfused(Graph recorded) {
  Context context{std::move(recorded)};
  Graph& graph = context.graph;
  const bool trains =
      std::ranges::any_of(graph.nodes, [](const NodeRecord& node) { return is_op<Update>(node); });
  if (trains) {
    graph.results.drop_last();  // the gradient's norm
    for (NodeRecord& node : graph.nodes) node.op = is_op<Update>(node) ? &op_info<Own> : node.op;
    tidy(graph);
  }
  Table<Id> replacement(graph.size(), none);
  for (Id id = 0; id < replacement.size(); ++id) {
    const NodeRecord node = graph[maker_of(graph, id)];
    if (!node.op->is_composite || is_call(graph[id])) continue;
    const InScope inside(context, node.scope);
    context.site = node.site;
    replacement[id] = node.op->expand(context, node, result_number(graph[id])).id;
  }
  redirect(graph, replacement);
  tidy(graph);
  context.site = {};
  if (trains) add_training(context);
  tidy(graph);
  return std::move(graph);
}

}  // namespace tgraph::detail
