// Tells a trainer whether a batch has anything to learn from, by counting the labels behind its loss.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/shard/declare.hpp>

namespace tgraph::detail {

/// `count`, over all passes of its loops and on every rank. `from_local` is the declaration by which its mean
/// becomes a global value, or `none`.
constexpr Ref whole_count(Ref count, Id from_local) {
  Graph& graph = count.context->graph;
  while (count.node().scope != top_scope) count = total(count, count.node().scope);
  if (from_local != none) {
    const Dist local = graph.dists[graph[from_local].attrs.as<Placing>().from];
    Dist shares = local;
    for (int axis = 0; axis < max_axes; ++axis) {
      if (graph.meshes[std::max(local.mesh, 0)].spans(axis)) shares.partial[axis] = Reduction::sum;
    }
    count = declare<FromLocal>(count, {}, local, shares);
  }
  return graph.meshes.size() > 1 || from_local != none ? annotate<Reshard>(count, {0}) : count;
}

/// If the loss, a recorded graph's first result, depends on parameters only through means over labels, adds
/// the number of those labels as a result. Any other loss has a gradient even with no labels.
constexpr void add_label_count(Context& context) {
  if (context.label_means.empty()) return;
  Graph& graph = context.graph;
  const Table<Id> nexts = nexts_of(graph);
  Table<Id> counts(graph.size(), none);
  for (const LabelMean& mean : context.label_means) counts[mean.value] = mean.count;

  struct Visit {
    Id id = none, from_local = none;
  };
  Table<Visit> visits;
  Marks seen(graph.size());
  const auto reach = [&](Id id, Id from_local) {
    if (id == none || seen[id]) return;
    seen[id] = true;
    visits.add({id, from_local});
  };
  reach(graph.results[0], none);
  for (int k = 0; k < visits.size(); ++k) {  // NOLINT(modernize-loop-convert): the table grows
    const auto [id, from_local] = visits[k];
    if (counts[id] != none || !is_floating(graph[id].dtype)) continue;
    if (is_parameter(graph[id]) && graph.parameters[graph[id].index()].assigned == none) return;
    for (const Id operand : graph[id].in) reach(operand, is_op<FromLocal>(graph[id]) ? id : from_local);
    reach(nexts[id], from_local);
  }

  context.site = {};
  Ref all;
  for (const auto [id, from_local] : visits) {
    if (counts[id] == none) continue;
    const Ref count = convert(whole_count(context[counts[id]], from_local), graph[graph.results[0]].dtype);
    all = all.id == none ? count : all + count;
  }
  if (all.id != none) graph.label_count = graph.results.add(all.id);
}

}  // namespace tgraph::detail
