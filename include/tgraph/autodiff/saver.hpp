// A backward scan needs values that its forward scan made. Each is either kept, stacked over the passes,
// or made again. Passes write the backward scan as if it could read the forward one; this mends the graph.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/loop.hpp>

namespace tgraph::detail {

/// What a backward scan makes again rather than keeps. Views are always made again, and so is whatever is
/// cheap and depends on no carry, such as a mask.
enum class Recompute : std::uint8_t {
  least,
  cheap,  // all but matrix products
  all,
};

class Saver {
 public:
  /// Serves the backward scans from `first_scope` on.
  constexpr Saver(Context& context, Recompute level, Id first_scope = top_scope)
      : context_(context),
        graph_(context.graph),
        level_(level),
        backward_(graph_.scopes.size(), none),
        mirrors_(graph_.size(), none),
        free_(graph_.size(), unknown) {
    for (Id scope = first_scope; scope < graph_.scopes.size(); ++scope) {
      if (graph_.scopes[scope].forward != none) backward_[graph_.scopes[scope].forward] = scope;
    }
  }

  /// Mends the operands of the nodes from `first` on.
  constexpr void mend(Id first = 0) {
    const Id end = graph_.size();
    for (Id id = first; id < end; ++id) {
      const Id from = leaves_loop(graph_[id].op->role) ? graph_[id].attrs.loop : graph_[id].scope;
      for (int i = 0; i < graph_[id].in.size(); ++i) {
        const Id operand = seen_from(from, graph_[id].in[i]);
        graph_[id].in[i] = operand;
      }
    }
  }

 private:
  static constexpr char unknown = 2;

  constexpr Id seen_from(Id scope, Id id) {
    if (graph_.encloses(graph_[id].scope, scope)) return id;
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
    context_.site = node.site;
    if (!made_again(id)) {
      const Id stacked = stack(context_[id], forward).id;
      return each(context_[seen_from(backward, stacked)], backward).id;
    }
    for (Id& operand : node.in) operand = seen_from(backward, operand);
    node.scope = backward;
    if (node.attrs.start.scan == forward) node.attrs.start.scan = backward;
    return graph_.nodes.add(node);
  }

  constexpr bool made_again(Id id) {
    const OpInfo& op = *graph_[id].op;
    if (is_view(op.role)) return op.role != Role::last;
    if (op.role != Role::compute && op.role != Role::sum && op.role != Role::choice) return false;
    if (level_ == Recompute::all) return true;
    return op.work != Work::products && (level_ == Recompute::cheap || is_free(id));
  }

  /// Whether the node can be made again with nothing kept for it.
  constexpr bool is_free(Id id) {
    if (free_[id] == unknown) {
      bool free = true;
      for (const Id operand : graph_[id].in) {
        free =
            free && (graph_[operand].scope != graph_[id].scope || (made_again(operand) && is_free(operand)));
      }
      free_[id] = static_cast<char>(free);
    }
    return free_[id] != 0;
  }

  Context& context_;
  Graph& graph_;
  Recompute level_;
  Table<Id> backward_;  // of each forward scan
  Table<Id> mirrors_;
  Marks free_;
};

/// Decides anew what the backward scans of a tidy graph keep.
constexpr Graph recomputed(const Graph& before, Recompute level) {
  Context context{before};
  Graph& graph = context.graph;
  // The gradient of a gradient gives one scan two backward scans. The Saver serves the later one.
  Table<Id> backward(graph.scopes.size(), none);
  for (Id scope = 0; scope < graph.scopes.size(); ++scope) {
    if (graph.scopes[scope].forward != none) backward[graph.scopes[scope].forward] = scope;
  }
  Table<Id> kept(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (node.op->role != Role::each) continue;
    const NodeRecord& source = graph[kept[node.in[0]] == none ? node.in[0] : kept[node.in[0]]];
    if (source.op->role == Role::stack && backward[source.attrs.loop] == node.scope) kept[id] = source.in[0];
  }
  // Each stays, as a view of what it stood for: an exit's operand has to lie in its loop.
  for (Id id = 0; id < kept.size(); ++id) {
    if (kept[id] == none) continue;
    graph[id].op = &op_info<Arrange>;
    graph[id].in = {kept[id]};
    graph[id].attrs = {};
  }
  Saver(context, level).mend();
  tidy(graph);
  return std::move(graph);
}

}  // namespace tgraph::detail
