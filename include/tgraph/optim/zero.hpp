// ZeRO, as placements. Each parameter gains a cut along one mesh axis: stage 1 applies it to the optimizer's
// state, stage 2 to the gradient too, and stage 3 to the weight. Propagation then makes the collectives.
#pragma once

#include <tgraph/graph/extents.hpp>
#include <tgraph/optim/fuse.hpp>
#include <tgraph/shard/topology.hpp>

namespace tgraph::detail {

class ZeroPlacement {
 public:
  /// `graph` is as it was recorded, with or without training.
  ZeroPlacement(Graph& graph, const GlobalSizes& sizes, const MeshPosition& mesh, int axis)
      : graph_(graph), sizes_(sizes), mesh_(mesh), axis_(axis), whole_(graph.parameters.size(), none) {}

  void run(int stage) && {
    for (int i = 0; i < graph_.parameters.size(); ++i) {
      Argument& parameter = graph_.parameters[i];
      Dist dist = parameter.dist == none ? Dist{} : graph_.dists[parameter.dist];
      const int position = position_for(parameter, dist);
      if (position == none) continue;
      whole_[i] = graph_.dists.add(dist);
      dist.mesh = std::max(dist.mesh, 0);
      dist.sharded[axis_] = position;
      parameter.state_dist = graph_.dists.add(dist);
      if (stage >= 2) parameter.gradient_dist = parameter.state_dist;
      if (stage >= 3) parameter.dist = parameter.state_dist;
    }
    const Id end = graph_.size();
    for (Table<Id>& table : gathered_) table.assign(end, none);
    for (Id id = 0; id < end && stage >= 3; ++id) gather_operands(id);
    for (Id& result : graph_.results) result = stage >= 3 ? gathered(result, false) : result;
    for (Id id = 0; id < end && stage >= 2; ++id) {
      if (!is_gradient(graph_[id]) || whole_[graph_[id].index()] == none) continue;
      const Argument parameter = graph_.parameters[graph_[id].index()];
      const Id pieces =
          scattered(graph_[id].in[0], graph_.dists[parameter.gradient_dist], parameter.stacks.size());
      graph_[id].in[0] = pieces;
    }
    tidy(graph_);
  }

 private:
  /// The dimension that splits most evenly; an outer one if it is nearly as good, since its pieces are longer
  /// runs. One that another axis cuts will not do: the new piece has to lie inside the rank's old one.
  [[nodiscard]] int position_for(const Argument& parameter, const Dist& dist) const {
    if (!graph_.meshes[std::max(dist.mesh, 0)].spans(axis_) || dist.sharded[axis_] != none) return none;
    int best = none;
    double least = 1;
    for (int p = parameter.stacks.size(); p < parameter.shape.size(); ++p) {
      bool is_cut = false;
      for (int axis = 0; axis < max_axes; ++axis)
        is_cut = is_cut || (dist.sharded[axis] == p && mesh_.size[axis] > 1);
      if (is_cut) continue;
      sizes_.require(graph_, graph_.grain(parameter.shape[p]));
      const Index grains = sizes_.of(graph_, graph_.grain(parameter.shape[p]));
      const double share =
          static_cast<double>(ceil_div(grains, mesh_.size[axis_])) / static_cast<double>(grains);
      if (share >= 0.98 * least) continue;
      best = p;
      least = share;
    }
    return best;
  }

  /// `x`, which has lost `layers` leading dimensions of a tensor that `dist` is for.
  Id annotated(Id x, Dist dist, int layers) {
    for (int& position : dist.sharded.of) position -= position == none ? 0 : layers;
    return append_after<Reshard>(graph_, x, Placing{.to = graph_.dists.add(dist)});
  }

  [[nodiscard]] bool only_shows(Id id) const {
    return is_plain_view(graph_[id]) || enters_loop(graph_[id]) || is_op<Annotate>(graph_[id]) ||
           is_op<Reshard>(graph_[id]);
  }

  void gather_operands(Id id) {
    for (int i = 0; !only_shows(id) && i < graph_[id].in.size(); ++i) {
      const Id operand = gathered(graph_[id].in[i], graph_[id].site.backward);
      graph_[id].in[i] = operand;
    }
  }

  /// A weight is gathered a layer at a time, and once more for the backward pass rather than kept for it.
  Id gathered(Id id, bool backward) {
    Id& known = gathered_[backward ? 1 : 0][id];
    if (known != none) return known;
    Id source = id;
    int layers = 0;
    for (; enters_loop(graph_[source]); source = graph_[source].in[0]) ++layers;
    if (is_parameter(graph_[source])) {
      const int whole = whole_[graph_[source].index()];
      if (whole == none) return known = id;
      known = annotated(id, graph_.dists[whole], layers);
    } else {
      NodeRecord view = graph_[id];
      if (!only_shows(id)) return known = id;
      view.in[0] = gathered(view.in[0], backward);
      if (view.in[0] == graph_[id].in[0]) return known = id;
      known = graph_.nodes.add(view);
    }
    graph_[known].site.backward = backward;
    return known;
  }

  /// A stacked gradient is scattered inside its scan, so only one layer of it is ever whole.
  Id scattered(Id id, Dist dist, int layers, int entered = 0) {
    NodeRecord node = graph_[id];
    const bool stacks = stacks_passes(node);
    const bool adds = is_sum(node) && graph_[node.in[0]].shape == graph_[node.in[1]].shape;
    if (!adds && !(stacks && entered < layers)) return annotated(id, dist, entered);
    for (Id& operand : node.in) {
      const Id term = std::exchange(operand, scattered(operand, dist, layers, entered + (stacks ? 1 : 0)));
      if (adds && node.scope == top_scope) operand = hoisted(operand, term);
    }
    return graph_.nodes.add(node);
  }

  /// The annotation of a `term` takes its place in the order. Left to its first use, the first term of a tied
  /// weight's gradient would stay whole until the last is made.
  Id hoisted(Id annotation, Id term) {
    const auto reads = [term](const NodeRecord& node) { return node.in.contains(term); };
    // Its readers are the sum and the annotation, unless it is needed whole for something else.
    if (!reads(graph_[annotation]) || std::ranges::count_if(graph_.nodes, reads) != 2) return annotation;
    std::swap(graph_[term], graph_[annotation]);
    graph_[term].in[0] = annotation;
    return term;
  }

  Graph& graph_;
  const GlobalSizes& sizes_;
  MeshPosition mesh_;
  int axis_;
  Table<int> whole_;       // of each parameter that is cut: the Dist that the model gave it
  Table<Id> gathered_[2];  // for the forward and the backward pass
};

/// With no axis named, the first.
inline void place_zero(Graph& graph, const GlobalSizes& sizes, const Topology& topology, int stage,
                       const std::string& axis_name) {
  if (stage < 0 || stage > 3) fail("tgraph::bind: zero is ", stage, "; the stages are 0 to 3.");
  const int axis = axis_name.empty() ? 0 : Topology::axis_named(graph, axis_name);
  if (stage > 0 && axis == graph.pipeline.axis && !axis_name.empty())
    fail("tgraph::bind: zero_axis is ", axis_name,
         ", whose stages have different weights. Name another axis.");
  if (stage > 0 && axis != graph.pipeline.axis && topology.fullest().size[axis] > 1)
    ZeroPlacement(graph, sizes, topology.fullest(), axis).run(stage);
}

}  // namespace tgraph::detail
