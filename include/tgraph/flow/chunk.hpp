// Puts a region into a loop. Its members work on pieces; what they read from outside is sliced, and what
// leaves is stacked or summed. The result is an ordinary graph, which can be chunked again.
#pragma once

#include <tgraph/flow/region.hpp>
#include <tgraph/ops/loop.hpp>

namespace tgraph::detail {

class Chunking {
 public:
  constexpr Chunking(const Graph& before, const Flows& flows, const Region& region, Index chunk)
      : before_(before),
        flows_(flows),
        region_(region),
        graph_(before),
        loop_(graph_.scopes.add({.parent = region.scope, .dim = region.dim, .chunk = chunk})),
        outside_(before.size(), none),
        last_piece_(before.size(), none) {}

  /// `new_ids` gets the place in the result of each node.
  constexpr Graph run(Table<Id>& new_ids) && {
    for (Id id = 0; id < before_.size(); ++id) {
      if (region_.members[id]) move_in(id);
    }
    for (Id id = 0; id < before_.size(); ++id) {
      for (int i = 0; !region_.members[id] && i < before_[id].in.size(); ++i) {
        const Id operand = seen_outside(before_[id].in[i]);
        graph_[id].in[i] = operand;
      }
    }
    for (int i = 0; i < before_.results.size(); ++i) graph_.results[i] = seen_outside(before_.results[i]);
    new_ids = tidy(graph_);
    return std::move(graph_);
  }

 private:
  [[nodiscard]] constexpr int position(Id id, int tensor = the_result) const {
    return flows_.rule(id).position_of(region_.split[id], tensor);
  }

  constexpr void move_in(Id id) {
    NodeRecord node = before_[id];
    if (node.scope == region_.scope) {
      node.scope = loop_;
    } else {
      graph_.scopes[before_.child_toward(region_.scope, node.scope)].parent = loop_;
    }
    // Windows find their own place in whatever holds them.
    for (int i = 0; i < node.in.size() && !flows_.rule(id).slides(region_.split[id]); ++i) {
      if (position(id, i) != none) node.in[i] = piece(node.in[i], position(id, i), reach(id));
    }
    if (position(id) != none) node.shape[position(id)] = cut(node.shape[position(id)], reach(id));
    graph_[id] = node;
  }

  [[nodiscard]] constexpr Reach reach(Id id) const {
    return region_.reaches.empty() ? Reach{} : region_.reaches[id];
  }

  constexpr Id cut(Id dim, const Reach& reach) {
    if (reach == Reach{} && (region_.reaches.empty() || graph_.are_alike(dim, region_.dim)))
      return graph_.piece(dim, {.loop = loop_});
    return graph_.piece(dim, {.loop = loop_}, graph_.piece(region_.dim, {.loop = loop_}), reach);
  }

  /// Members share a piece.
  constexpr Id piece(Id of, int at, const Reach& reach) {
    const Id dim = cut(before_[of].shape[at], reach);
    const Id held = graph_[of].shape[at];
    if (held == dim) return of;
    Id& last = last_piece_[of];
    if (last == none || graph_[last].at.position != at || graph_[last].shape[at] != dim) {
      last = view_of_piece(graph_, of, at, dim, region_.members[of] ? graph_[of].scope : loop_);
      if (held != before_[of].shape[at]) graph_[last].at.start.within = held;
    }
    return last;
  }

  /// The whole value of `id`, after the loop.
  constexpr Id seen_outside(Id id) {
    if (!region_.members[id]) return id;
    if (outside_[id] != none) return outside_[id];
    NodeRecord node = before_[id];
    if (is_plain_view(node)) {
      // Viewed again rather than stacked, which could turn a broadcast into memory.
      node.in[0] = seen_outside(node.in[0]);
    } else {
      const int at = position(id);
      node.op = at == none ? &op_info<Total> : &op_info<Stack>;
      node.in = {at == none ? id : piece(id, at, {})};
      node.attrs = {};
      node.at = {.position = at,
                 .start = {.piece = at == none ? none : graph_[node.in[0]].shape[at]},
                 .loop = loop_};
    }
    return outside_[id] = graph_.nodes.add(node);
  }

  const Graph& before_;
  const Flows& flows_;
  const Region& region_;
  Graph graph_;
  Id loop_;
  Table<Id> outside_;
  Table<Id> last_piece_;
};

/// The loop is the result's last scope, and takes `chunk` grains in a pass.
constexpr Graph with_loop(const Graph& graph, const Flows& flows, const Region& region, Index chunk) {
  Table<Id> new_ids;
  return Chunking(graph, flows, region, chunk).run(new_ids);
}

}  // namespace tgraph::detail
