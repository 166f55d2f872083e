// Cuts the ranks' program into the stages of a pipeline. All stages keep one graph: its scans over the layers
// run over a stage's piece of them, its other nodes go on the sub-mesh of their stage, and a chunk loop
// around the forward and the backward pass makes the micro-batches.
#pragma once

#include <tgraph/flow/chunk.hpp>
#include <tgraph/pipeline/residence.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

/// One stage's term of a sum over the stages, which is made in place.
struct StageShare : Share {
  static constexpr std::string_view name = "stage_share";
  static constexpr Behaviour does{.made_by = MadeBy::copy, .accumulates = true, .hosts = true};
};

inline int stage_number(const Graph& graph, Residence where) {
  return where == Residence::last ? graph.pipeline.layers.size() - 1 : 0;
}

/// After the model's one mesh come the sub-meshes of the first and of the last stage.
inline void add_meshes_of_stages(Graph& graph) {
  for (const Residence where : {Residence::first, Residence::last})
    graph.meshes[graph.meshes.add(graph.meshes[0])].fixed[graph.pipeline.axis] = stage_number(graph, where);
}
inline int mesh_of_stage(Residence where) {
  return where == Residence::first ? 1 : where == Residence::last ? 2 : 0;
}

/// Puts the parameters' residences into their placements. Propagation must not see those.
inline void place_parameters_on_stages(Graph& graph) {
  for (Argument& parameter : graph.parameters) {
    if (parameter.residence == Residence::all) continue;
    for (int* const placed : {&parameter.dist, &parameter.gradient_dist, &parameter.state_dist}) {
      if (*placed == none && placed != &parameter.dist) continue;
      Dist dist = *placed == none ? Dist{} : graph.dists[*placed];
      dist.mesh = mesh_of_stage(parameter.residence);
      if (parameter.residence == Residence::layers) dist.sharded[graph.pipeline.axis] = 0;
      *placed = graph.dists.intern(dist);
    }
  }
}

class StageCutting {
 public:
  /// `graph` is propagated and tidy.
  explicit StageCutting(const Graph& graph)
      : before_(graph),
        graph_(graph),
        homes_(graph, false),
        axis_(graph.pipeline.axis),
        layers_(graph_.piece(graph.pipeline.dim, {axis_})),
        versions_(graph.size()) {}

  Graph run() && {
    for (Id loop = 0; loop < before_.scopes.size(); ++loop) {
      if (homes_.is_cut(loop)) graph_.scopes[loop].dim = layers_;
    }
    for (Id id = 0; id < before_.size(); ++id) settle(id);
    for (Id id = 0; id < before_.size(); ++id) {
      for (int i = 0; i < before_[id].in.size(); ++i) {
        const std::optional<Presence> wanted = homes_.wanted(id, i);
        const Id operand = wanted ? brought(before_[id].in[i], *wanted) : before_[id].in[i];
        graph_[id].in[i] = operand;
      }
    }
    for (const auto [value, share] : shares_) hoist(value, share);
    place_parameters_on_stages(graph_);
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  void settle(Id id) {
    const auto [where, position] = homes_[id];
    const int mesh = mesh_of_stage(where);
    NodeRecord& node = graph_[id];
    node.mesh = mesh;
    if (where == Residence::layers) node.shape[position] = layers_;
    if (where == Residence::shares) node.partial[axis_] = Reduction::sum;
    if (!exchanges(node)) return;
    auto movement = node.attrs.as<Movement>();
    for (int* const placed : {&movement.from, &movement.to}) {
      Dist dist = graph_.dists[*placed];
      dist.mesh = mesh;
      *placed = graph_.dists.intern(dist);
    }
    node.attrs = movement;
  }

  /// Users that want the same share one conversion.
  Id brought(Id value, Presence wanted) {
    const Presence has = homes_[value];
    if (has == wanted || (has.where == Residence::all && is_one_stage(wanted.where))) return value;
    for (const auto& [presence, node] : versions_[value]) {
      if (presence == wanted) return node;
    }
    const Id node = converted(value, has, wanted);
    versions_[value].add({wanted, node});
    return node;
  }

  Id converted(Id value, Presence has, Presence wanted) {
    if (wanted.where == Residence::layers) {
      const Id whole = brought(value, {});
      return piece_of(graph_, whole, wanted.position, {axis_}, graph_[whole].scope);
    }
    if (wanted.where == Residence::shares) {
      const Id term = is_one_stage(has.where) ? value : brought(value, {});
      const Id share = append_after<StageShare>(
          graph_, term, Sharing{Reduction::sum, axis_, stage_number(graph_, has.where)});
      graph_[share].mesh = 0;
      graph_[share].partial[axis_] = Reduction::sum;
      if (term == value) shares_.add({value, share});
      return share;
    }
    if (!is_one_stage(has.where) && is_one_stage(wanted.where)) return brought(value, {});
    if (has.where == Residence::shares) {
      const Id sum =
          append_after<AllReduce>(graph_, value, Movement{.axis = axis_, .reduction = Reduction::sum});
      graph_[sum].partial[axis_] = Reduction::none;
      return sum;
    }
    // With no word of the other axes, each rank hears only from those in line with it.
    Dist from{graph_[value].mesh};
    from.sharded[axis_] = has.position;
    const int mesh = mesh_of_stage(wanted.where);
    const Movement movement{
        .axis = axis_, .from = graph_.dists.intern(from), .to = graph_.dists.intern({mesh})};
    const Id moved = has.where == Residence::layers ? append_after<AllGather>(graph_, value, movement)
                                                    : append_after<SendReceive>(graph_, value, movement);
    graph_[moved].shape = before_[value].shape;
    graph_[moved].mesh = mesh;
    return moved;
  }

  /// A share takes its value's place in the order, so that a later term can be added into the same memory.
  void hoist(Id value, Id share) {
    const auto reads = [](Id id) { return [id](const NodeRecord& node) { return node.in.contains(id); }; };
    if (is_result(graph_[value]) || std::ranges::count_if(graph_.nodes, reads(value)) != 1 ||
        std::ranges::count(graph_.results, value) > 0)
      return;
    for (NodeRecord& node : graph_.nodes) std::ranges::replace(node.in, share, value);
    std::swap(graph_[value], graph_[share]);
    graph_[value].in[0] = share;
  }

  struct Shared {
    Id value = none, share = none;
  };

  const Graph& before_;
  Graph graph_;
  Residences homes_;
  int axis_;
  Id layers_;
  Table<Table<std::pair<Presence, Id>>> versions_;
  Table<Shared> shares_;
};

/// Whether the stages can run the passes of a graph's loop at their own paces: it holds one scan over the
/// layers and perhaps its gradient, and nothing else in it needs several stages.
inline bool can_interleave(const Graph& graph) {
  Table<Id> scans;
  for (const NodeRecord& node : graph.nodes) {
    const bool is_inside = graph.encloses(graph.pipeline.loop, node.scope);
    if (is_inside ? crosses_stages(graph, node) : graph.is_staged(node.scope)) return false;
    if (graph.is_staged(node.scope)) scans.intern(node.scope);
  }
  return scans.size() == 1 || (scans.size() == 2 && graph.scopes[scans[1]].forward == scans[0]);
}

/// The stages of a propagated, tidy graph. If its carries have a dimension along which all the work between
/// the inputs and the gradients can be cut, it has a loop over that, which as yet makes one pass.
inline Graph staged(const Graph& graph, const Ranges& ranges) {
  const Residences homes(graph, false);
  const auto* const carry = std::ranges::find_if(
      graph.nodes, [&](const NodeRecord& node) { return is_carry(node) && homes.is_cut(node.scope); });
  if (carry == graph.nodes.end())
    fail("tgraph::bind: pp cannot cut the repeat over ", graph.dims[graph.pipeline.dim].name,
         ", which is inside a chunked region or unused.");
  const Flows flows(graph);
  const Units units(graph, top_scope);
  for (int f = 0; f < carry->shape.size() && graph.pipeline.micro_batches != 1; ++f) {
    const Index grains = ranges.grains(graph, carry->shape[f]);
    if (grains < 2) continue;
    const Region region = find_region(graph, flows, units, {static_cast<Id>(carry - graph.nodes.begin()), f},
                                      Marks(graph.size(), true));
    if (region.members.empty() || !region.reaches.empty()) continue;
    Graph looped = with_loop(graph, flows, region, grains);
    looped.pipeline.loop = graph.scopes.size();
    looped.scopes[looped.pipeline.loop].by_hand = true;
    looped = StageCutting(looped).run();
    if (can_interleave(looped)) return looped;
  }
  return StageCutting(graph).run();
}

}  // namespace tgraph::detail
