// A plan in figures and in words.
#pragma once

#include <tgraph/plan/planner.hpp>
#include <tgraph/runtime/plan.hpp>
#include <tgraph/runtime/updater.hpp>

namespace tgraph::detail {

inline std::vector<Collective> collectives_of(const Lowered& plan, const Updater* updater) {
  const Graph& graph = plan.graph();
  std::vector<Collective> found;
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (node.op->role != Role::collective) continue;
    const int group = bucket_group(graph, id);
    Index bytes = group == none ? plan.ranges().bytes(node) : updater->group_bytes(group);
    for (Id loop = node.scope; loop != top_scope; loop = graph.scopes[loop].parent) {
      bytes *= plan.ranges().passes(graph, loop);
    }
    const std::string of =
        group == none ? text(name_of(node.dtype), shape_text(graph, node.shape)) : "gradients";
    found.push_back({std::string(node.op->name), std::string(graph.axes[node.attrs.index]), of, bytes});
  }
  return found;
}

inline std::string summary_of(const Plan& plan, const ChosenPlan& chosen) {
  const Lowered& lowered = chosen.lowered;
  const Graph& graph = lowered.graph();
  std::string out =
      text("activations: ", bytes_text(plan.activation_bytes), " (unchunked ",
           bytes_text(plan.unchunked_activation_bytes), "); state: ", bytes_text(plan.state_bytes), "\n");
  if (chosen.recompute != Recompute::least) {
    out += text("recomputed: each layer",
                chosen.recompute == Recompute::cheap ? ", but for its matrix products" : "", "\n");
  }
  std::string loops;
  for (const Id loop : lowered.loops()) {
    if (lowered.chunk(loop) == lowered.grains(loop)) continue;
    loops += text(loops.empty() ? "" : ", ", graph.dims[graph.grain(graph.scopes[loop].dim)].name, " by ",
                  lowered.chunk(loop), " of ", lowered.grains(loop));
  }
  if (!loops.empty()) out += text("chunk loops: ", loops, "\n");
  for (const Collective& collective : plan.collectives) {
    out += text(collective.kind, " over ", collective.axis, ": ", collective.of, ", ",
                bytes_text(collective.bytes), "\n");
  }
  return out;
}

}  // namespace tgraph::detail
