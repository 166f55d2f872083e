// A backward scan needs values that its forward scan made. Each is either kept, stacked over the passes,
// or made again. Passes write the backward scan as if it could read the forward one; this mends the graph.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/loop.hpp>

namespace tgraph::detail {

/// What the backward pass makes again rather than keeps.
enum class Recompute : std::uint8_t {
  least,  // views, the inside of `chunked` calls, and what is cheap and depends on no carry, such as a mask
  all,    // whatever it can
};

/// For each scan, the latest scan that is its gradient, from `first_scope` on.
constexpr Table<Id> backward_scans(const Graph& graph, Id first_scope = top_scope) {
  Table<Id> backward(graph.scopes.size(), none);
  for (Id scope = first_scope; scope < graph.scopes.size(); ++scope) {
    if (graph.scopes[scope].forward != none) backward[graph.scopes[scope].forward] = scope;
  }
  return backward;
}

/// Whether the node brings a parameter, or a layer of one, from other ranks.
constexpr bool moves_weights(const Graph& graph, Id id) {
  return exchanges(graph[id]) && is_parameter(graph[owner_of(graph, graph[id].in[0])]);
}

/// Whether a backward scan can make a value of the forward one again. All ranks do so together.
constexpr bool can_repeat(const NodeRecord& node) {
  return is_pure(node) || (communicates(node) && !has_effect(node));
}

class Saver {
 public:
  /// Serves the backward scans from `first_scope` on.
  constexpr Saver(Context& context, Recompute level, Id first_scope = top_scope)
      : context_(context),
        graph_(context.graph),
        level_(level),
        backward_(backward_scans(graph_, first_scope)),
        mirrors_(graph_.size(), none),
        free_(graph_.size(), unknown) {
    for (Id open = context.scope; open != none; open = graph_.scopes[open].parent) backward_[open] = open;
  }

  /// Tells it that the backward scan already has the value of `id`, in the node `mirror`.
  constexpr void has(Id id, Id mirror) { mirrors_[id] = mirror; }

  /// Mends the operands of the nodes from `first` on.
  constexpr void mend(Id first = 0) {
    first_ = first;
    const Id end = graph_.size();
    for (Id id = first; id < end; ++id) {
      const Id from = leaves_loop(graph_[id]) ? graph_[id].at.loop : graph_[id].scope;
      auto operands = graph_[id].in;  // a copy, since the table grows
      for (Id& operand : operands) operand = seen_from(from, operand);
      graph_[id].in = operands;
    }
  }

 private:
  static constexpr char unknown = 2;

  constexpr Id seen_from(Id scope, Id id) {
    if (graph_.encloses(graph_[id].scope, scope) && !is_inside_region(id)) return id;
    while (mirrors_.size() <= id) mirrors_.add(none);
    if (mirrors_[id] == none) {
      const Id mirrored = mirror(id);
      mirrors_[id] = mirrored;
    }
    return mirrors_[id];
  }

  /// The value of `id`, in the backward scan.
  constexpr Id mirror(Id id) {
    NodeRecord node = graph_[id];
    const Id forward = node.scope;
    const Id backward = backward_[forward];
    if (backward == none) fail("tgraph: a value is used outside the loop that made it.");
    context_.site = {node.site.file, node.site.line};
    if (!made_again(id)) {
      const Id stacked = stack(context_[id], forward).id;
      return each(context_[seen_from(backward, stacked)], backward).id;
    }
    for (Id& operand : node.in) operand = seen_from(backward, operand);
    node.scope = backward;
    node.repeats = true;
    if (node.at.start.scan == forward) node.at.start.scan = backward;
    // An earlier mending may have made it already.
    for (Id twin = 0; level_ == Recompute::all && twin < graph_.size(); ++twin) {
      const NodeRecord& other = graph_[twin];
      if (other.scope == backward && other.repeats && other.op->key == node.op->key && other.in == node.in &&
          other.dtype == node.dtype && other.shape == node.shape && other.attrs == node.attrs &&
          other.at == node.at) {
        return twin;
      }
    }
    return graph_.nodes.add(node);
  }

  [[nodiscard]] constexpr bool ends_outermost_region(const NodeRecord& node) const {
    return ends_region(node) && graph_.regions[node.site.region].parent == none;
  }

  // Keeping such a value would undo what the loop saves.
  [[nodiscard]] constexpr bool is_inside_region(Id id) const {
    const NodeRecord& node = graph_[id];
    return id < first_ && node.site.region != none && is_pure(node) && !ends_outermost_region(node);
  }

  constexpr bool made_again(Id id) {
    const NodeRecord& node = graph_[id];
    if (is_view(node)) return !leaves_loop(node) && !ends_outermost_region(node);
    // Keeping gathered weights would make them whole on every rank.
    if (!is_pure(node)) return moves_weights(graph_, id) || (level_ == Recompute::all && can_repeat(node));
    return level_ == Recompute::all || is_inside_region(id) ||
           (node.op->work != Work::products && is_free(id));
  }

  /// Whether the node can be made again with nothing kept for it.
  constexpr bool is_free(Id id) {
    if (free_[id] == unknown) {
      bool free = true;
      for (const Id operand : graph_[id].in) {
        if (graph_[operand].scope == graph_[id].scope) free = free && made_again(operand) && is_free(operand);
      }
      free_[id] = static_cast<char>(free);
    }
    return free_[id] != 0;
  }

  Context& context_;
  Graph& graph_;
  Recompute level_;
  Id first_ = 0;
  Table<Id> backward_;  // of each forward scan
  Table<Id> mirrors_;
  Marks free_;
};

}  // namespace tgraph::detail
