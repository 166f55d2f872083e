// Shard propagation. From the annotations and the index rules, it makes the program that each rank runs:
// local shapes, pieces and collectives. Each mesh axis splits at most one factor of a node:
//
//  1. an annotation, or the parameter that a gradient is for, fixes it;
//  2. otherwise it is that of the first operand which the axis shards in a way that the rule allows;
//  3. otherwise it is the piece that all the node's users want, if they agree.
//
// Operands that lie otherwise are resharded. A sum stays a Partial through each op that is linear in it,
// until it has a second user.
#pragma once

#include <tgraph/ops/loop.hpp>
#include <tgraph/shard/halo.hpp>
#include <tgraph/shard/mix.hpp>

namespace tgraph::detail {

class Propagation {
 public:
  constexpr explicit Propagation(Graph& graph)
      : graph_(graph),
        size_(graph.size()),
        rules_(rules_of(graph)),
        annotated_(annotated_values(graph)),
        splits_(size_),
        wishes_(size_),
        users_(size_),
        versions_(size_) {}

  /// The factor of each node that each axis splits. It leaves the graph as it is.
  constexpr const Table<PerAxis>& choose() {
    for (Id id = 0; id < size_; ++id) {
      for (const Id operand : graph_[id].in) users_[operand] += optimizes(id) ? 0 : 1;
    }
    for (int axis = 0; axis < graph_.axes.size(); ++axis) {
      while (spread_forward(axis)) {
      }
      spread_backward(axis);
      // A result is split as its call is, whatever its users want.
      for (Id id = 0; id < size_; ++id) {
        if (is_result(graph_[id])) follow(id, axis, 0, position(graph_[id].in[0], axis));
      }
    }
    return splits_;
  }

  /// Returns the first forward node that needed a collective, and asked for none.
  constexpr ShardingFault run() && {
    choose();
    for (Id id = 0; id < size_; ++id) {
      if (!optimizes(id)) rewrite(id);
    }
    return unasked_;
  }

 private:
  static constexpr int no_wish = -2;
  static constexpr int mixed_wishes = -3;

  struct Version {
    Dist dist;
    Id node = none;
  };

  /// Fusion replaces these, and reduces the gradients by the bucket.
  [[nodiscard]] constexpr bool optimizes(Id id) const { return detail::optimizes(graph_[id]); }

  [[nodiscard]] constexpr Placing placing(Id id) const { return graph_[id].attrs.as<Placing>(); }

  [[nodiscard]] constexpr bool is_declaration(Id id) const {
    return is_annotation(graph_[id]) && placing(id).from != none && placing(id).to != none;
  }

  /// Where the axis cuts the node's result, or the operand that it wants.
  [[nodiscard]] constexpr int position(Id id, int axis, int tensor = the_result) const {
    if (!is_declaration(id)) return rules_[id].position_of(splits_[id][axis], tensor);
    return graph_.dists[tensor == the_result ? placing(id).to : placing(id).from].sharded[axis];
  }

  [[nodiscard]] constexpr bool spans(Id id, int axis) const {
    return graph_.meshes[std::max(graph_[id].mesh, 0)].spans(axis);
  }

  /// For the gradient of an annotation: the annotated value, if the axis splits its node.
  [[nodiscard]] constexpr Id mirrored(Id id, int axis) const {
    const Id value = is_op<Mirror>(graph_[id]) ? annotated_[placing(id).from] : none;
    if (value == none || value > id) return none;
    return splits_[value][axis] != none || position(value, axis) != none ? value : none;
  }

  [[nodiscard]] constexpr bool is_fixed(Id id, int axis) const {
    return is_input(graph_[id]) || is_parameter(graph_[id]) || is_gradient(graph_[id]) || optimizes(id) ||
           fixed_dist(graph_, graph_[id]) != none || mirrored(id, axis) != none || !spans(id, axis);
  }

  constexpr void follow(Id id, int axis, int tensor, int at) {
    splits_[id][axis] = at == none ? none : rules_[id].factor_at(tensor, at);
  }

  /// Returns whether a carry took on the placement of its next value, which its users have yet to see.
  constexpr bool spread_forward(int axis) {
    bool again = false;
    for (Id id = 0; id < size_; ++id) {
      const NodeRecord& node = graph_[id];
      if (is_fixed(id, axis)) {
        const int dist = is_declaration(id) ? none : fixed_dist(graph_, node);
        if (dist != none) follow(id, axis, the_result, graph_.dists[dist].sharded[axis]);
        if (mirrored(id, axis) != none) follow(id, axis, the_result, position(mirrored(id, axis), axis));
        continue;
      }
      if (stores_carry(node) && splits_[node.in[0]][axis] == none && position(node.in[1], axis) != none) {
        follow(node.in[0], axis, the_result, position(node.in[1], axis));
        again = true;
      }
      for (int i = 0; i < node.in.size() && splits_[id][axis] == none; ++i)
        follow(id, axis, i, position(node.in[i], axis));
    }
    return again;
  }

  constexpr void spread_backward(int axis) {
    for (PerAxis& wish : wishes_) wish[axis] = no_wish;
    for (const Id result : graph_.results) wishes_[result][axis] = none;
    for (Id id = size_ - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      const bool chooses = !is_carry(node) && !ends_carry(node) && !is_fixed(id, axis);
      if (chooses && splits_[id][axis] == none && wishes_[id][axis] >= 0)
        follow(id, axis, the_result, wishes_[id][axis]);
      for (int i = 0; i < node.in.size() && !optimizes(id); ++i) {
        const int wanted = position(id, axis, i);
        int& wish = wishes_[node.in[i]][axis];
        wish = wish == no_wish || wish == wanted ? wanted : mixed_wishes;
      }
    }
  }

  /// The numbers of the operands whose Partial sum along the axis passes through the node.
  [[nodiscard]] constexpr Operands passing_shares(Id id, int axis) const {
    const NodeRecord& node = graph_[id];
    if (splits_[id][axis] != none || mirrored(id, axis) != none) return {};
    Operands shares;
    for (int i = 0; i < node.in.size(); ++i) {
      const NodeRecord& operand = graph_[node.in[i]];
      bool sum =
          operand.partial[axis] == Reduction::sum && users_[node.in[i]] == 1 && operand.mesh == node.mesh;
      for (const Reduction partial : operand.partial)
        sum = sum && (partial == Reduction::none || partial == Reduction::sum);
      if (sum) shares.push_back(i);
    }
    if (!passes_shares(node, shares)) return {};
    return shares;
  }

  /// Whether the axis splits the node's windows, and every rank along it has all that they slide over.
  [[nodiscard]] constexpr bool slides_over_whole(Id id, int axis) const {
    if (!rules_[id].slides(splits_[id][axis])) return false;
    const Dist have = dist_of(graph_.dims.begin(), graph_[graph_[id].in[0]]);
    return have.sharded[axis] == none && have.partial[axis] == Reduction::none;
  }

  constexpr void rewrite(Id id) {
    const NodeRecord node = graph_[id];
    const bool stated = placing(id).to != none;
    Dist result{node.mesh};
    Table<Dist> wanted(node.in.size(), result);
    for (int axis = 0; axis < graph_.axes.size(); ++axis) {
      const Operands shares = passing_shares(id, axis);
      result.sharded[axis] = position(id, axis);
      if (!shares.empty()) result.partial[axis] = Reduction::sum;
      if (rules_[id].reduces(splits_[id][axis])) result.partial[axis] = rules_[id].reduction;
      for (int i = 0; i < node.in.size(); ++i) {
        if (!slides_over_whole(id, axis)) wanted[i].sharded[axis] = position(id, axis, i);
        if (shares.contains(i)) wanted[i].partial[axis] = Reduction::sum;
      }
    }
    if (stated) {
      result = graph_.dists[placing(id).to];
      wanted[0] = is_declaration(id) ? graph_.dists[placing(id).from] : result;
    }
    for (int i = 0; i < node.in.size(); ++i) {
      const Id first_new = graph_.size();
      const Id operand = placed(node.in[i], wanted[i]);
      graph_[id].in[i] = operand;
      if (!stated || is_declaration(id)) note_collectives(id, first_new);
    }
    set_dist(graph_, id, result);
    if (node.at.slides != none) add_halos(graph_, id);
  }

  constexpr void note_collectives(Id user, Id first_new) {
    if (unasked_.kind != ShardingFault::Kind::none || graph_[user].site.backward) return;
    for (Id id = first_new; id < graph_.size(); ++id) {
      if (!communicates(graph_[id])) continue;
      const bool reduces = graph_[id].attrs.as<Movement>().reduction != Reduction::none;
      unasked_ = {reduces ? ShardingFault::Kind::partial_read : ShardingFault::Kind::unasked_collective,
                  graph_[user].op->name, graph_[user].site.line};
    }
  }

  /// The value of `id` with the wanted placement. Users that want the same share one reshard.
  constexpr Id placed(Id id, const Dist& wanted) {
    const Dist have = dist_of(graph_.dims.begin(), graph_[id]);
    if (have == wanted) return id;
    for (const Version& version : versions_[id]) {
      if (version.dist == wanted) return version.node;
    }
    // One all-reduce serves users that want different pieces of a sum.
    bool shared = false;
    for (int axis = 0; axis < graph_.axes.size(); ++axis) {
      const bool reduces = have.partial[axis] != Reduction::none && wanted.partial[axis] == Reduction::none;
      shared = shared || (reduces && wishes_[id][axis] == mixed_wishes);
    }
    Id source = shared && wanted != without_partials(have) ? placed(id, without_partials(have)) : id;
    if (is_input(graph_[id])) {
      // Every rank is given the whole of it.
      source = graph_.nodes.add(NodeRecord(graph_[id]));
      set_dist(graph_, source, {});
    }
    const Id node = resharded(graph_, source, wanted);
    versions_[id].add({wanted, node});
    return node;
  }

  Graph& graph_;
  int size_;
  Table<Rule> rules_;
  Table<Id> annotated_;
  Table<PerAxis> splits_;  // the factor of each node that each axis splits
  Table<PerAxis> wishes_;  // the position at which all its users want it cut
  Table<int> users_;
  Table<Table<Version>> versions_;
  ShardingFault unasked_;
};

/// A view stays in an annotation's place, since a loop's exit may rely on one in its scope.
constexpr void erase_annotation(const Graph& graph, NodeRecord& node) {
  const auto attrs = std::exchange(node.attrs, {}).as<Placing>();
  if (is_op<FromSubMesh>(node)) {
    const int coordinate = graph.meshes[graph.dists[attrs.from].mesh].fixed[attrs.axis];
    node.op = &op_info<Share>;
    node.attrs = Sharing{Reduction::sum, attrs.axis, coordinate};
  } else if (is_op<DistReshape>(node)) {
    node.op = &op_info<LocalReshape>;
  } else {
    node.op = attrs.from != none && attrs.to != none ? &op_info<Relabel> : &op_info<Arrange>;
  }
}

/// Drops the annotations that are switched off, and the placements along the axes that have a bit in `idle`,
/// where one rank holds everything. Then it gives each node its mesh.
constexpr void settle_annotations(Graph& graph, unsigned idle) {
  for (Dist& dist : graph.dists) {
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if ((idle >> static_cast<unsigned>(axis) & 1U) == 0) continue;
      dist.sharded[axis] = none;
      dist.partial[axis] = Reduction::none;
    }
  }
  for (NodeRecord& node : graph.nodes) {
    const int setting = node.attrs.as<Placing>().setting;
    if (is_op<Annotate>(node) && setting != none && graph.settings[setting].value == 0)
      erase_annotation(graph, node);
  }
  assign_meshes(graph);
}

/// Turns a tidy, recorded graph into the ranks' program, which needs a `tidy`. Results stay as they fall.
constexpr ShardingFault propagate(Graph& graph, unsigned idle = 0) {
  if (graph.axes.empty()) return {};
  settle_annotations(graph, idle);
  const ShardingFault unasked = Propagation(graph).run();
  for (NodeRecord& node : graph.nodes) {
    if (is_annotation(node)) erase_annotation(graph, node);
  }
  return unasked;
}

/// Gives every rank the whole of each result, dense and in memory of its own.
constexpr void deliver_results(Graph& graph) {
  for (Id& result : graph.results) {
    result = resharded(graph, result, {0});
    // Such a kernel cannot write into other memory, and its own is dense already.
    const NodeRecord& made = graph[result];
    const bool has_own = has_kernel(made) && !made.op->does.accumulates && !made.op->updates;
    if (!has_own) result = append_after<Own>(graph, result);
  }
  for (NodeRecord& node : graph.nodes) node.mesh = std::max(node.mesh, 0);
}

/// A result as the model made it, before `deliver_results`.
constexpr Id undelivered(const NodeRecord* nodes, Id id) {
  while (is_op<Own>(nodes[id]) || communicates(nodes[id])) id = nodes[id].in[0];
  return id;
}

}  // namespace tgraph::detail
