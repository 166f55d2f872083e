// From any placement to any other, by the cheapest means: nothing, a view of a piece, an all-reduce, or one
// exchange in which each rank receives just the blocks that it lacks.
#pragma once

#include <tgraph/shard/declare.hpp>

namespace tgraph::detail {

/// Its operand may also be a bucket of gradients.
struct AllReduce : Op {
  static constexpr std::string_view name = "all_reduce";
  static constexpr Behaviour does{.made_by = MadeBy::ranks, .freedom = Freedom::chunks, .hosts = true};
};

struct SendReceive : Op {
  static constexpr std::string_view name = "send_receive";
  static constexpr Behaviour does{.made_by = MadeBy::ranks, .freedom = Freedom::chunks, .accumulates = true};
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_of_relabelling(graph, node);
    const Dist& from = graph.dists[node.attrs.as<Movement>().from];
    if (from.mesh == graph.dists[node.attrs.as<Movement>().to].mesh) return rule;
    // Between meshes, only a dimension that no axis cuts has the same chunks on all the ranks involved.
    for (const int position : from.sharded.of) {
      if (position != none) rule.factors[position].use = Use::whole;
    }
    return rule;
  }
};
struct AllGather : SendReceive {
  static constexpr std::string_view name = "all_gather";
};
struct ReduceScatter : SendReceive {
  static constexpr std::string_view name = "reduce_scatter";
};
struct AllToAll : SendReceive {
  static constexpr std::string_view name = "all_to_all";
};

struct Sharing {
  Reduction reduction = Reduction::sum;
  int axis = none;  // if it is set, only the ranks at `coordinate` along it have the operand
  int coordinate = 0;
};

/// The operand, in its window if it has one, and elsewhere what leaves the reduction unchanged.
struct Share : Declaration {
  static constexpr std::string_view name = "share";
  static constexpr Behaviour does{.made_by = MadeBy::copy, .freedom = Freedom::chunks, .accumulates = true};
};

/// What a declaration becomes once its placements are in the shapes.
struct Relabel : Declaration {
  static constexpr std::string_view name = "relabel";
  static constexpr Behaviour does = viewing;
};

struct LocalReshape : DistReshape {
  static constexpr std::string_view name = "local_reshape";
  static constexpr Behaviour does{.made_by = MadeBy::copy};
};

constexpr Dist dist_of(const DimRecord* dims, const NodeRecord& node) {
  Dist dist{node.mesh};
  for (int axis = 0; axis < max_axes; ++axis) dist.partial[axis] = node.partial[axis];
  for (int p = 0; p < node.shape.size(); ++p) {
    for (Id dim = node.shape[p]; dim != none; dim = dims[dim].parent) {
      if (dims[dim].cut.axis != none) dist.sharded[dims[dim].cut.axis] = p;
    }
  }
  return dist;
}

constexpr void set_dist(Graph& graph, Id id, const Dist& dist) {
  Shape shape = graph[id].shape;
  for (Id& dim : shape) dim = graph.named(dim);
  graph[id].shape = sharded_shape(graph, shape, dist);
  graph[id].mesh = dist.mesh;
  for (int axis = 0; axis < max_axes; ++axis) graph[id].partial[axis] = dist.partial[axis];
}

class Resharding {
 public:
  constexpr Resharding(Graph& graph, Id x, const Dist& goal)
      : graph_(graph),
        x_(x),
        now_(dist_of(graph.dims.begin(), graph[x])),
        goal_(goal),
        axes_(graph.axes.size()) {}

  /// The node that has the goal's placement. New nodes go in the scope of `x`.
  constexpr Id run() && {
    // Shares of different kinds combine in a fixed order, so none of them can be kept or passed over.
    const bool plain = has_one_kind_of_partial() && (now_.mesh == goal_.mesh || now_.mesh == none);
    Dist target = without_partials(goal_);
    InlineVector<int, max_axes> reduced;
    bool slices_first = true;
    for (int axis = axes_ - 1; axis >= 0; --axis) {
      if (plain && goal_.partial[axis] == Reduction::sum && is_innermost_cut(axis)) spread(axis);
      const Reduction partial = now_.partial[axis];
      if (partial == Reduction::none) continue;
      if (plain && goal_.partial[axis] == partial) {
        target.partial[axis] = partial;
      } else if (!plain || goal_.sharded[axis] == none || partial == Reduction::mean) {
        reduced.push_back(axis);
        slices_first = slices_first && plain && goal_.sharded[axis] == none;
      } else {
        slices_first = false;  // the exchange reduces it
      }
    }
    if (slices_first && is_at_hand(target)) slice(target);
    for (const int axis : reduced) all_reduce(axis);
    is_at_hand(target) && scattered_axis(target) == none ? slice(target) : exchange(target);
    for (int axis = 0; axis < axes_; ++axis) {
      if (goal_.partial[axis] != now_.partial[axis]) share(axis);
    }
    return x_;
  }

 private:
  template <class O>
  constexpr void append(const Details& details) {
    x_ = append_after<O>(graph_, x_, details);
    set_dist(graph_, x_, now_);
  }

  [[nodiscard]] constexpr bool has_one_kind_of_partial() const {
    Reduction kind = Reduction::none;
    for (int axis = 0; axis < axes_; ++axis) {
      for (const Reduction partial : {now_.partial[axis], goal_.partial[axis]}) {
        if (partial != Reduction::none && kind != Reduction::none && partial != kind) return false;
        if (partial != Reduction::none) kind = partial;
      }
    }
    return true;
  }

  [[nodiscard]] constexpr bool is_innermost_cut(int axis) const {
    const int position = now_.sharded[axis];
    return position != none && graph_.dims[graph_[x_].shape[position]].cut.axis == axis;
  }

  [[nodiscard]] constexpr int scattered_axis(const Dist& target) const {
    for (int axis = 0; axis < axes_; ++axis) {
      if (now_.partial[axis] != target.partial[axis]) return axis;
    }
    return none;
  }

  /// Whether every rank of the target's mesh already holds its piece.
  [[nodiscard]] constexpr bool is_at_hand(const Dist& target) const {
    for (int axis = 0; axis < axes_; ++axis) {
      const int position = now_.sharded[axis];
      if (position != none && target.sharded[axis] != position) return false;
      for (int outer = 0; outer < axis && position != none; ++outer) {
        if (target.sharded[outer] == position && now_.sharded[outer] != position) return false;
      }
    }
    if (now_.mesh <= 0) return true;
    const MeshRecord& from = graph_.meshes[now_.mesh];
    const MeshRecord& to = graph_.meshes[std::max(target.mesh, 0)];
    for (const int axis : from.axes) {
      if (from.fixed[axis] != none && from.fixed[axis] != to.fixed[axis]) return false;
    }
    return from.root == to.root;
  }

  constexpr void slice(const Dist& target) {
    for (int axis = 0; axis < axes_; ++axis) {
      if (target.sharded[axis] == now_.sharded[axis]) continue;
      x_ = piece_of(graph_, x_, target.sharded[axis], {axis}, graph_[x_].scope);
      now_.sharded[axis] = target.sharded[axis];
      now_.mesh = graph_[x_].mesh = target.mesh;
    }
  }

  // Shards among zeros add up to the whole.
  constexpr void spread(int axis) {
    const int position = std::exchange(now_.sharded[axis], none);
    now_.partial[axis] = Reduction::sum;
    append<Share>({Sharing{}, {.position = position, .start = {.piece = graph_[x_].shape[position]}}});
  }

  constexpr void all_reduce(int axis) {
    append<AllReduce>(
        Movement{.axis = axis, .reduction = std::exchange(now_.partial[axis], Reduction::none)});
  }

  constexpr void exchange(Dist target) {
    now_.mesh = std::max(now_.mesh, 0);
    target.mesh = std::max(target.mesh, 0);
    int gathered = none;
    int moved = none;
    for (int axis = 0; axis < axes_; ++axis) {
      if (now_.sharded[axis] == none || now_.sharded[axis] == target.sharded[axis]) continue;
      (target.sharded[axis] == none ? gathered : moved) = axis;
    }
    const int scattered = scattered_axis(target);
    const Dist before = std::exchange(now_, target);
    // Equal exchanges get equal attributes, so that one can stand for the other.
    Movement attrs{.from = graph_.dists.intern(before), .to = graph_.dists.intern(target)};
    if (before.mesh != target.mesh) return append<SendReceive>(attrs);
    attrs.axis = scattered != none ? scattered : moved != none ? moved : gathered;
    if (scattered != none) attrs.reduction = before.partial[scattered];
    if (scattered != none) return append<ReduceScatter>(attrs);
    if (moved == none && gathered != none) return append<AllGather>(attrs);
    append<AllToAll>(attrs);
  }

  // Equal shares have themselves as their mean, maximum or minimum.
  constexpr void share(int axis) {
    const Reduction kind = now_.partial[axis] = goal_.partial[axis];
    now_.mesh = goal_.mesh;
    const bool one_keeps = kind == Reduction::sum || kind == Reduction::product;
    one_keeps ? append<Share>(Sharing{kind, axis}) : append<Arrange>({});
  }

  Graph& graph_;
  Id x_;
  Dist now_;
  Dist goal_;
  int axes_;
};

constexpr Id resharded(Graph& graph, Id x, const Dist& goal) { return Resharding(graph, x, goal).run(); }

}  // namespace tgraph::detail
