// What a pipeline settles before there are weights: the dimension that it cuts, the stages that hold each
// parameter, and how many layers each stage gets.
#pragma once

#include <tgraph/pipeline/residence.hpp>
#include <tgraph/plan/workload.hpp>

namespace tgraph::detail {

/// Of the outermost `repeat`s in a forward graph, the dimension of those with the most work; or `none`.
inline Id layers_of(const Graph& graph, const Workload& work) {
  Table<double> seconds(graph.dims.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Id loop = graph.child_toward(top_scope, graph[id].scope);
    if (loop != none) seconds[graph.scopes[loop].dim] += work.times(id) * work.seconds(id, work.whole(id));
  }
  Id best = none;
  for (const Argument& parameter : graph.parameters) {
    const Id dim = parameter.stacks.empty() ? none : parameter.shape[0];
    if (dim != none && seconds[dim] > (best == none ? 0 : seconds[best])) best = dim;
  }
  return best;
}

/// Sets their records in a forward graph whose pipeline has its dimension.
inline void find_residences(Graph& graph) {
  for (Argument& parameter : graph.parameters) {
    const bool is_stacked = !parameter.stacks.empty() && parameter.shape[0] == graph.pipeline.dim;
    const bool is_cut =
        parameter.dist != none && std::ranges::count(graph.dists[parameter.dist].sharded.of, 0) > 0;
    parameter.residence = is_stacked && !is_cut ? Residence::layers : Residence::all;
  }
  const Residences homes(graph, true);
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_parameter(graph[id])) graph.parameters[graph[id].index()].residence = homes[id].where;
  }
}

/// At least one each. The first and the last stage have other work too, so they get fewer.
inline Table<Index> balanced_layers(const Graph& graph, const Workload& work, int stages) {
  const Residences homes(graph, false);
  const Index count = work.grains(graph.pipeline.dim);
  Table<double> loads(stages);
  double layer = 0;
  for (Id id = 0; id < graph.size(); ++id) {
    const double seconds = work.times(id) * work.seconds(id, work.whole(id));
    if (homes.is_cut(homes.loop_of(id))) layer += seconds / static_cast<double>(count);
    if (is_one_stage(homes[id].where)) loads[homes[id].where == Residence::first ? 0 : stages - 1] += seconds;
  }
  Table<Index> layers(stages, 1);
  for (Index given = stages; given < count; ++given) {
    const auto lightest = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    ++layers[lightest];
    loads[lightest] += layer;
  }
  return layers;
}

}  // namespace tgraph::detail
