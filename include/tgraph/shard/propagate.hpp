// Shard propagation. From a few annotations and the index rules, it makes the program that each rank runs:
// local shapes, pieces and collectives. Mesh axes are independent, so it takes them one at a time.
//
// Inputs and parameters are whole on every rank, and a node that wants a piece of one takes a view.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/shard/mesh.hpp>

namespace tgraph::detail {

/// The value of `x` on every rank of `axis`, in memory of its own.
constexpr Id replicated(Graph& graph, Id x, int axis) {
  const Reduction partial = graph[x].partial[axis];
  int position = none;
  for (int p = 0; p < graph[x].shape.size(); ++p) {
    if (graph.dims[graph[x].shape[p]].cut.axis == axis) position = p;
  }
  if (position != none) {
    // Shards among zeros add up to the whole.
    const Id piece = graph[x].shape[position];
    x = append_after<Pad>(graph, x, {.position = position, .start = {.piece = piece}});
    graph[x].shape[position] = graph.dims[piece].parent;
    graph[x].partial[axis] = Reduction::sum;
  } else if (partial == Reduction::none) {
    return x;
  }
  const Attributes attrs{.index = axis, .reduction = graph[x].partial[axis]};
  const Id whole = append_after<AllReduce>(graph, append_after<Own>(graph, x), attrs);
  graph[whole].partial[axis] = Reduction::none;
  return whole;
}

class Propagation {
 public:
  constexpr Propagation(Graph& graph, int axis)
      : graph_(graph),
        axis_(axis),
        size_(graph.size()),
        rules_(rules_of(graph)),
        split_(size_, none),
        wholes_(size_, none) {}

  constexpr void run() {
    for (Id id = 0; id < size_; ++id) {
      const int position = graph_[id].attrs.sharded[axis_];
      if (position != none) split_[id] = rules_[id].factor_at(the_result, position);
    }
    while (spread_forward()) {
    }
    spread_backward();
    for (Id id = 0; id < size_; ++id) rewrite(id);
  }

 private:
  static constexpr int no_wish = -2;

  [[nodiscard]] constexpr int position(Id id) const { return rules_[id].position_of(split_[id], the_result); }

  // A node splits as its first sharded operand does, if its rule allows. Returns whether a carry took on
  // the placement of its next value, which its users have yet to see.
  constexpr bool spread_forward() {
    bool again = false;
    for (Id id = 0; id < size_; ++id) {
      const NodeRecord& node = graph_[id];
      if (split_[id] != none || node.op->role == Role::annotation) continue;
      if (node.op->role == Role::next && split_[node.in[0]] == none && position(node.in[1]) != none) {
        split_[node.in[0]] = rules_[node.in[0]].factor_at(the_result, position(node.in[1]));
        again = true;
      }
      for (int i = 0; i < node.in.size() && split_[id] == none; ++i) {
        if (position(node.in[i]) != none) split_[id] = rules_[id].factor_at(i, position(node.in[i]));
      }
    }
    return again;
  }

  // A node whose users all want the same piece makes only that piece.
  constexpr void spread_backward() {
    Table<int> wish(size_, no_wish);
    for (const Id result : graph_.results) wish[result] = none;
    for (Id id = size_ - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      if (split_[id] == none && wish[id] >= 0 && may_choose(node.op->role)) {
        split_[id] = rules_[id].factor_at(the_result, wish[id]);
      }
      for (int i = 0; i < node.in.size(); ++i) {
        const int wanted = rules_[id].position_of(split_[id], i);
        int& known = wish[node.in[i]];
        known = known == no_wish || known == wanted ? wanted : none;
      }
    }
  }

  static constexpr bool may_choose(Role role) {
    return role != Role::input && role != Role::parameter && role != Role::annotation &&
           role != Role::carry && role != Role::last;
  }

  constexpr void rewrite(Id id) {
    const Rule& rule = rules_[id];
    NodeRecord node = graph_[id];
    unsigned shares = 0;
    for (int i = 0; i < node.in.size(); ++i) {
      if (graph_[node.in[i]].partial[axis_] == Reduction::sum) shares |= 1U << static_cast<unsigned>(i);
    }
    // A sum stays unreduced for as long as the ops are linear in it.
    if (split_[id] != none || !passes_shares(node, shares)) shares = 0;
    for (int i = 0; i < node.in.size(); ++i) {
      if ((shares >> static_cast<unsigned>(i) & 1U) != 0) continue;
      node.in[i] = placed(node.in[i], rule.position_of(split_[id], i));
    }
    if (shares != 0) node.partial[axis_] = Reduction::sum;
    if (rule.reduces(split_[id])) node.partial[axis_] = rule.reduction;
    if (position(id) != none) node.shape[position(id)] = graph_.piece(node.shape[position(id)], {axis_});
    graph_[id] = node;
  }

  /// `id`, sharded at `wanted`, or replicated if that is `none`.
  constexpr Id placed(Id id, int wanted) {
    if (position(id) == wanted && graph_[id].partial[axis_] == Reduction::none) return id;
    if (wholes_[id] == none) wholes_[id] = replicated(graph_, id, axis_);
    return wanted == none ? wholes_[id] : piece_of(graph_, wholes_[id], wanted, {axis_}, graph_[id].scope);
  }

  Graph& graph_;
  int axis_;
  int size_;
  Table<Rule> rules_;
  Table<int> split_;  // the factor of each node that the axis splits
  Table<Id> wholes_;
};

/// How one rank holds a value along one axis.
struct Placement {
  int sharded = none;  // the position that is cut
  Reduction partial = Reduction::none;
};

constexpr Placement placement_of(const DimRecord* dims, const NodeRecord& node, int axis) {
  Placement placement{none, node.partial[axis]};
  for (int p = 0; p < node.shape.size(); ++p) {
    for (Id dim = node.shape[p]; dim != none; dim = dims[dim].parent) {
      if (dims[dim].cut.axis == axis) placement.sharded = p;
    }
  }
  return placement;
}

/// Makes the ranks' program of a tidy graph, and erases the annotations. Results stay as they fall.
constexpr void propagate(Graph& graph) {
  if (graph.axes.empty()) return;
  for (int axis = 0; axis < graph.axes.size(); ++axis) {
    if (axis > 0) tidy(graph);
    Propagation(graph, axis).run();
  }
  // A view in the same scope, which a loop's exit may rely on.
  for (NodeRecord& node : graph.nodes) {
    if (node.op->role != Role::annotation) continue;
    node.op = &op_info<Arrange>;
    node.attrs = {};
  }
  tidy(graph);
}

/// Gives every rank the whole of each result, dense and in memory of its own.
constexpr void deliver_results(Graph& graph) {
  for (Id& result : graph.results) {
    Id whole = result;
    for (int axis = graph.axes.size() - 1; axis >= 0; --axis) whole = replicated(graph, whole, axis);
    result = whole == result ? append_after<Own>(graph, result) : whole;
  }
}

/// A result as the model made it, before `deliver_results`.
constexpr Id undelivered(const NodeRecord* nodes, Id id) {
  for (;; id = nodes[id].in[0]) {
    const NodeRecord& node = nodes[id];
    const bool spreads = node.op->sparse && node.attrs.start.piece != none;
    if (!spreads && node.op->role != Role::own && node.op->role != Role::collective) return id;
  }
}

}  // namespace tgraph::detail
