// Trades time for memory in a tidy graph: a value is made again where it is needed, rather than kept.
#pragma once

#include <tgraph/autodiff/saver.hpp>

namespace tgraph::detail {

/// For each node of a backward scan that reads what the forward scan stacked, the value that it stands for.
constexpr Table<Id> kept_values(const Graph& graph) {
  const Table<Id> backward = backward_scans(graph);
  Table<Id> kept(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (!enters_loop(node)) continue;
    const NodeRecord& source = graph[kept[node.in[0]] == none ? node.in[0] : kept[node.in[0]]];
    if (stacks_passes(source) && backward[source.at.loop] == node.scope) kept[id] = source.in[0];
  }
  return kept;
}

/// Has the backward scan make `value` again, from the carries and from what is still kept. With `none`,
/// it keeps only what cannot be made again.
constexpr Graph unkept(const Graph& before, const Table<Id>& kept, Id value = none) {
  Context context{before};
  Graph& graph = context.graph;
  Saver saver(context, Recompute::all);
  for (Id id = 0; id < kept.size(); ++id) {
    if (kept[id] == none) continue;
    if (!can_repeat(graph[kept[id]]) || (value != none && kept[id] != value)) {
      saver.has(kept[id], id);
      continue;
    }
    // It stays, as a view of what it stood for: an exit's operand has to lie in its loop.
    graph[id].op = &op_info<Arrange>;
    graph[id].in = {kept[id]};
    graph[id].at = {};
  }
  saver.mend();
  Table<Id> replacement(graph.size(), none);
  for (Id id = 0; id < kept.size(); ++id) {
    if (kept[id] != none && is_plain_view(graph[id])) replacement[id] = graph[id].in[0];
  }
  redirect(graph, replacement);
  tidy(graph);
  return std::move(graph);
}

/// For each node, the last one that reads its memory, directly or through views.
constexpr Table<Id> last_uses(const Graph& graph) {
  Table<Id> last(graph.size(), none);
  for (const Id result : graph.results) last[result] = graph.size();
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Id time = is_view(graph[id]) ? last[id] : id;
    for (const Id operand : graph[id].in) last[operand] = std::max(last[operand], time);
  }
  return last;
}

/// The node whose memory a view shows.
constexpr Id viewed(const Graph& graph, Id id) {
  while (is_plain_view(graph[id])) id = graph[id].in[0];
  return id;
}

/// If the node is a chunk loop's window on a value that no loop has cut before, that value.
constexpr Id source_of_chunk(const Graph& graph, Id id) {
  const auto is_chunk = [&](const NodeRecord& node) {
    const Id piece = node.at.start.piece;
    return is_plain_view(node) && piece != none && graph.dims[piece].cut.loop != none &&
           graph.dims[piece].serves == none && node.at.start.within == none;
  };
  if (!is_chunk(graph[id])) return none;
  for (id = graph[id].in[0]; is_plain_view(graph[id]); id = graph[id].in[0]) {
    if (is_chunk(graph[id])) return none;
  }
  return id;
}

/// Makes a value a second time, from the nodes that are marked `at_hand` and those that cannot be repeated.
class Remaking {
 public:
  constexpr Remaking(const Graph& before, Id value, const Marks& at_hand)
      : before_(before), value_(value), at_hand_(at_hand), graph_(before), twins_(before.size(), none) {}

  /// For the nodes after `time`.
  constexpr Graph after(Id time) && {
    for (Id id = time + 1; id < before_.size(); ++id) {
      for (int i = 0; i < before_[id].in.size(); ++i) {
        const Id operand = before_[id].in[i];
        if (operand > time || viewed(before_, operand) != value_) continue;
        const Id twin = whole(operand);
        graph_[id].in[i] = twin;
      }
    }
    tidy(graph_);
    return std::move(graph_);
  }

  /// For the chunk loops that read it, a piece in each pass.
  constexpr Graph in_pieces() && {
    Table<Id> replacement(before_.size(), none);
    for (Id id = 0; id < before_.size(); ++id) {
      if (source_of_chunk(before_, id) != value_) continue;
      const NodeRecord& node = before_[id];
      twins_.assign(before_.size() * max_rank, none);
      replacement[id] =
          piece(node.in[0], node.at.position, before_.dims[node.at.start.piece].cut, node.scope);
    }
    redirect(graph_, replacement);
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  [[nodiscard]] constexpr bool repeats(Id id) const {
    const Id source = viewed(before_, id);
    return is_pure(before_[source]) && (source == value_ || !at_hand_[source] || is_call(before_[source]));
  }

  constexpr Id whole(Id id) {
    if (!repeats(id)) return id;
    if (twins_[id] != none) return twins_[id];
    NodeRecord node = before_[id];
    for (Id& operand : node.in) operand = before_[operand].scope == node.scope ? whole(operand) : operand;
    node.repeats = true;
    return twins_[id] = graph_.nodes.add(node);
  }

  constexpr Id piece(Id id, int position, Cut cut, Id scope) {
    if (position == none) return id;
    Id& twin = twins_[id * max_rank + position];
    if (twin != none) return twin;
    const Rule rule = rule_of(before_, id);
    const int factor = rule.factor_at(the_result, position);
    if (!repeats(id) || factor == none) return twin = piece_of(graph_, id, position, cut, scope);
    NodeRecord node = before_[id];
    for (int i = 0; i < node.in.size() && !rule.slides(factor); ++i)
      node.in[i] = piece(node.in[i], rule.position_of(factor, i), cut, scope);
    node.shape[position] = graph_.piece(node.shape[position], cut);
    node.scope = scope;
    node.repeats = true;
    return twin = graph_.nodes.add(node);
  }

  const Graph& before_;
  Id value_;
  const Marks& at_hand_;
  Graph graph_;
  Table<Id> twins_;
};

}  // namespace tgraph::detail
