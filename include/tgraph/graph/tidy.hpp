// The last step of every pass. A pass appends nodes and redirects operands as it likes; `tidy` drops what
// is dead and restores the order: operands first, each loop's body contiguous, old nodes in their old order
// and appended ones just before their first use.
#pragma once

#include <tgraph/graph/early.hpp>
#include <utility>

namespace tgraph::detail {

/// For each carry, the node that stores into it.
constexpr Table<Id> nexts_of(const Graph& graph) {
  Table<Id> nexts(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    if (stores_carry(graph[id])) nexts[graph[id].in[0]] = id;
  }
  return nexts;
}

/// The results, the updates, and the calls that are made only for what their kernels do.
constexpr Table<Id> roots_of(const Graph& graph) {
  Table<Id> roots = graph.results;
  for (Id id = 0; id < graph.size(); ++id) {
    if (writes_weights(graph[id]) || updates_early(graph[id]) || graph[id].op->results == 0) roots.add(id);
  }
  return roots;
}

constexpr Marks live_nodes(const Graph& graph, const Table<Id>& roots) {
  const Table<Id> nexts = nexts_of(graph);
  Marks live(graph.size());
  Table<Id> pending(graph.size());
  int count = 0;
  const auto reach = [&](Id id) {
    if (id == none || live[id]) return;
    live[id] = true;
    pending[count++] = id;
  };
  for (const Id root : roots) reach(root);
  while (count > 0) {
    const Id id = pending[--count];
    for (const Id operand : graph[id].in) reach(operand);
    reach(nexts[id]);
  }
  for (Id id = 0; id < graph.size(); ++id) {
    const Id call = maker_of(graph, id);
    if (call != id && !graph[call].op->skips_results) live[id] = live[call];
  }
  return live;
}

/// The nodes that `roots` need, in an order in which they can run.
class Ordering {
 public:
  constexpr Ordering(const Graph& graph, const Table<Id>& roots)
      : graph_(graph),
        new_id_(graph.size(), none),
        is_open_(graph.size()),
        entered_(graph.scopes.size()),
        members_(graph.scopes.size()) {
    const Marks live = live_nodes(graph, roots);
    order_.reserve(graph.size());
    for (Id id = 0; id < graph.size(); ++id) {
      if (!live[id]) continue;
      if (is_result(graph[id])) results_.add(id);
      for (Id s = graph[id].scope; s != none; s = graph.scopes[s].parent) members_[s].add(id);
    }
    if (graph.early != Early::never) find_early_updates();
    place_scope(top_scope);
  }

  /// Each node's new index; `none` for a dead one.
  [[nodiscard]] constexpr const Table<Id>& new_ids() const { return new_id_; }
  [[nodiscard]] constexpr const Table<Id>& order() const { return order_; }

 private:
  // An effect has no copy to fall back on, and one on the weights cannot be undone. So it waits for all else
  // in its scope.
  [[nodiscard]] constexpr bool overwrites(Id id, Id scope) const {
    return graph_[id].scope == scope && has_effect(graph_[id]);
  }

  /// Whether `id` needs a node that is still waiting for what goes before it.
  constexpr bool needs_open(Id id, Id scope, Marks& seen) const {
    if (seen[id] || new_id_[id] != none) return false;
    if (is_open_[id]) return true;
    seen[id] = true;
    const Id loop = graph_.child_toward(scope, graph_[id].scope);
    for (int i = 0; loop != none && i < members_[loop].size(); ++i) {
      if (needs_open(members_[loop][i], scope, seen)) return true;
    }
    for (const Id operand : graph_[id].in) {
      if (needs_open(operand, scope, seen)) return true;
    }
    return false;
  }

  /// The other edges of a node that updates operands: it follows those of their readers that do not need it,
  /// so that it can work in place.
  constexpr void place_readers(Id id, Id scope) {
    const NodeRecord& node = graph_[id];
    for (int k = 0; k < node.op->results && node.op->updated(k) != none; ++k) {
      const Id old = owner_of(graph_, node.in[node.op->updated(k)]);
      for (const Id reader : members_[scope]) {
        bool reads = false;
        for (const Id operand : graph_[reader].in) reads = reads || owner_of(graph_, operand) == old;
        if (!reads || has_effect(graph_[reader])) continue;
        Marks seen(graph_.size());
        if (!needs_open(reader, scope, seen)) place(reader, scope);
      }
    }
  }

  constexpr void find_early_updates() {
    readers_.assign(graph_.parameters.size(), {});
    for (const Id id : members_[top_scope]) {
      if (updates_early(graph_[id])) early_.add(id);
      for_each_weight_read(graph_, id, [&](int parameter, Id /*operand*/) { readers_[parameter].add(id); });
    }
  }

  /// Whether all that an early update waits for has its place, but for what only hands it its gradient.
  [[nodiscard]] constexpr bool is_due(Id update) const {
    Id source = graph_[update].in[0];
    while (new_id_[source] == none && graph_[source].in.size() == 1 && !is_computed(graph_[source]) &&
           graph_[source].op->does.edge == Edge::none)
      source = graph_[source].in[0];
    if (new_id_[source] == none) return false;
    for (const Id reader : readers_[graph_[update].index()]) {
      if (new_id_[reader] == none) return false;
    }
    return true;
  }

  /// The other edges of an early update, or of the `loop` around it: it follows the readers of its weights.
  /// It also follows all results but the norm, which say whether the batch counts.
  constexpr void place_before_update(Id update, Id scope, Id loop) {
    for (int i = 0; scope == top_scope && i + 1 < graph_.results.size(); ++i) place(graph_.results[i], scope);
    for (const Id reader : readers_[graph_[update].index()]) {
      const Id at = graph_[reader].scope;
      if (graph_.encloses(scope, at) && (loop == none || !graph_.encloses(loop, at))) place(reader, scope);
    }
  }

  constexpr void place_scope(Id scope) {
    entered_[scope] = true;
    for (const Id id : members_[scope]) {
      if (new_id_[id] != none || overwrites(id, scope)) continue;
      place(id, scope);
      for (const Id update : early_) {
        if (new_id_[update] == none && graph_[update].scope == scope && is_due(update)) place(update, scope);
      }
    }
    for (const Id id : members_[scope]) {
      if (new_id_[id] == none) place(id, scope);
    }
  }

  constexpr void place(Id id, Id scope) {
    if (new_id_[id] != none) return;
    is_open_[id] = true;
    if (graph_[id].scope == scope) {
      for (const Id operand : graph_[id].in) {
        if (new_id_[operand] == none) place(operand, scope);
      }
      if (new_id_[id] != none) return;  // a result, which came with its call
      if (graph_[id].op->updates && !graph_.is_eager) place_readers(id, scope);
      for (const Id update : early_) {
        if (update == id) place_before_update(id, scope, none);
        if (optimizes(graph_[id]) && !updates_early(graph_[id])) place(update, scope);  // before any norm
      }
      new_id_[id] = order_.add(id);
      for (int i = 0; is_call(graph_[id]) && i < results_.size(); ++i) {
        if (graph_[results_[i]].in[0] == id) place(results_[i], scope);
      }
      return;
    }
    const Id loop = graph_.child_toward(scope, graph_[id].scope);
    if (loop == none || entered_[loop]) fail("tgraph: a value is used outside the loop that made it.");
    for (const Id member : members_[loop]) {
      for (const Id operand : graph_[member].in) {
        if (!graph_.encloses(loop, graph_[operand].scope)) place(operand, scope);
      }
    }
    for (const Id update : early_) {
      if (graph_.encloses(loop, graph_[update].scope)) place_before_update(update, scope, loop);
    }
    place_scope(loop);
  }

  const Graph& graph_;
  Table<Id> new_id_;
  Marks is_open_;  // reached, whether or not it has its place yet
  Marks entered_;
  Table<Table<Id>> members_;
  Table<Id> results_;
  Table<Id> order_;
  Table<Id> early_;
  Table<Table<Id>> readers_;  // by parameter, if there are early updates
};

/// A call that is made again for one of its results writes the others too.
constexpr void complete_results(Graph& graph) {
  for (Id call = graph.size() - 1; call >= 0; --call) {
    const OpInfo& op = *graph[call].op;
    for (int k = 0; op.is_call && !op.skips_results && k < op.results; ++k) result_of(graph, call, k);
  }
}

/// Returns each node's new index, `none` for a dead one.
constexpr Table<Id> tidy(Graph& graph) {
  complete_results(graph);
  const Ordering ordering(graph, roots_of(graph));
  const Table<Id>& new_id = ordering.new_ids();
  Table<NodeRecord> nodes;
  nodes.reserve(ordering.order().size());
  for (const Id id : ordering.order()) {
    for (Id& operand : nodes[nodes.add(graph[id])].in) operand = new_id[operand];
  }
  for (Id& result : graph.results) result = new_id[result];
  graph.nodes = std::move(nodes);
  return new_id;
}

/// Makes every user of a node `id` with `replacement[id] != none` use that instead.
constexpr void redirect(Graph& graph, const Table<Id>& replacement) {
  const auto follow = [&](Id& id) {
    while (id < replacement.size() && replacement[id] != none) id = replacement[id];
  };
  for (NodeRecord& node : graph.nodes) {
    for (Id& operand : node.in) follow(operand);
  }
  for (Id& result : graph.results) follow(result);
}

}  // namespace tgraph::detail
