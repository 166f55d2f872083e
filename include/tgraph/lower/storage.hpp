// Where each node's value lives, and how long. None of it depends on sizes.
//
// A sum, a loop's exit or a gradient is a sink: rather than read its operand, it has the operand's kernel
// write or add straight into its own memory. So a gradient needs no temporary, and a kept value no copy.
#pragma once

#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

/// The first and last node of each scope. An empty scope has `none`.
struct ScopeSpans {
  Table<Id> first, last;

  explicit ScopeSpans(const Graph& graph)
      : first(graph.scopes.size(), none), last(graph.scopes.size(), none) {
    for (Id id = 0; id < graph.size(); ++id) {
      for (Id scope = graph[id].scope; scope != none; scope = graph.scopes[scope].parent) {
        if (first[scope] == none) first[scope] = id;
        last[scope] = id;
      }
    }
  }
};

struct Home {
  Id sink = none;      // the node in whose memory this one is made, if any
  int operand = 0;     // which of the sink's operands it is
  bool adds = false;   // whether another operand of the sink has written there before
  bool hosts = false;  // whether an operand is made in this node's memory
  Id buffer = none;    // in the arena; `none` for the memory of inputs, weights and gradients
};

/// Alive from node `first` through node `last`.
struct Buffer {
  Id owner = none;  // gives it its size
  Id first = none;
  Id last = none;
};

class Storage {
 public:
  explicit Storage(const Graph& graph, bool in_place = true) : spans_(graph), homes_(graph.size()) {
    place_in_sinks(graph);
    for (Id id = 0; id < graph.size(); ++id) homes_[id].buffer = buffer_for(graph, id);
    measure_lives(graph);
    if (in_place) reuse_dying_operands(graph);
  }

  const Home& operator[](Id id) const { return homes_[id]; }
  /// Some are unused, and have no owner.
  [[nodiscard]] const Table<Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] const ScopeSpans& spans() const { return spans_; }

  /// Whether `operand` is made in the memory of `id`, or else has to be read by it.
  [[nodiscard]] bool holds(Id id, Id operand) const { return homes_[operand].sink == id; }

  /// Whether the node's memory is that of its operand 0.
  static bool borrows(Role role) { return is_view(role) || role == Role::collective || role == Role::next; }

 private:
  static bool is_sink(Role role) {
    return role == Role::sum || role == Role::own || role == Role::stack || role == Role::total ||
           role == Role::gradient;
  }

  /// A view that only permutes or renames, so that its operand can be written through it.
  static bool is_transparent(const Graph& graph, const NodeRecord& node) {
    return node.op->role == Role::view && node.attrs.position == none &&
           graph[node.in[0]].shape.size() == node.shape.size();
  }

  /// Whether `operand` has every element of what it would write in `node`, and runs as often as that does.
  static bool lines_up(const Graph& graph, const NodeRecord& node, Id operand) {
    return leaves_loop(node.op->role) ||
           (graph[operand].scope == node.scope && graph[operand].shape.size() == node.shape.size());
  }

  void place_in_sinks(const Graph& graph) {
    Table<int> users(graph.size());
    for (const NodeRecord& node : graph.nodes) {
      for (const Id operand : node.in) ++users[operand];
    }
    for (const Id result : graph.results) users[result] += 2;

    // Whether a node can be told where to write, and when it might begin to.
    Marks movable(graph.size());
    Table<Id> begins(graph.size());
    const auto goes_into = [&](const NodeRecord& node, Id operand) {
      return movable[operand] && users[operand] == 1 && lines_up(graph, node, operand);
    };
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      const Role role = node.op->role;
      const bool through = is_transparent(graph, node) && goes_into(node, node.in[0]);
      movable[id] =
          static_cast<char>(through || role == Role::compute || (is_sink(role) && role != Role::gradient));
      begins[id] = leaves_loop(role) ? spans_.first[node.attrs.loop] : id;
      for (const Id operand : node.in) {
        if ((through || is_sink(role)) && goes_into(node, operand))
          begins[id] = std::min(begins[id], begins[operand]);
      }
    }

    // A stack that nothing adds to leaves each window as written, so its operand's other users can read it
    // there.
    Marks keeps(graph.size());
    for (Id id = graph.size() - 1; id >= 0; --id) {
      const NodeRecord& node = graph[id];
      const Id sink = homes_[id].sink;
      if (!is_sink(node.op->role) && !(is_view(node.op->role) && sink != none)) continue;
      keeps[id] = static_cast<char>(node.op->role == Role::stack && (sink == none || keeps[sink]));
      InlineVector<int, max_operands> placed;
      for (int i = 0; i < node.in.size(); ++i) {
        const Id operand = node.in[i];
        const bool shared = keeps[id] && movable[operand] && homes_[operand].sink == none;
        if (shared || goes_into(node, operand)) placed.push_back(i);
      }
      if (placed.size() == 2) {
        // The earlier one has to be complete before the later one begins to add.
        if (node.in[placed[0]] > node.in[placed[1]]) std::swap(placed[0], placed[1]);
        const Id earlier = node.in[placed[0]];
        if (begins[node.in[placed[1]]] <= finish(graph, earlier)) placed.erase(0);
      }
      for (int k = 0; k < placed.size(); ++k) {
        Home& home = homes_[node.in[placed[k]]];
        home.sink = id;
        home.operand = placed[k];
        home.adds = k > 0;
      }
      homes_[id].hosts = !placed.empty();
    }
  }

  /// The node after which the value is complete. An exit does nothing itself.
  [[nodiscard]] Id finish(const Graph& graph, Id id) const {
    return leaves_loop(graph[id].op->role) ? spans_.last[graph[id].attrs.loop] : id;
  }

  Id buffer_for(const Graph& graph, Id id) {
    while (homes_[id].sink != none) id = homes_[id].sink;
    const Role role = graph[id].op->role;
    if (borrows(role)) return homes_[graph[id].in[0]].buffer;
    const bool elsewhere = role == Role::input || role == Role::parameter || role == Role::gradient ||
                           role == Role::bucket || role == Role::update;
    if (!elsewhere && homes_[id].buffer == none) homes_[id].buffer = buffers_.add({id, graph.size(), none});
    return homes_[id].buffer;
  }

  /// The scope in each of whose passes the buffer is made anew.
  [[nodiscard]] static Id scope_of(const Graph& graph, const Buffer& buffer) {
    const NodeRecord& owner = graph[buffer.owner];
    return owner.op->role == Role::carry ? graph.scopes[owner.scope].parent : owner.scope;
  }

  void measure_lives(const Graph& graph) {
    // What a loop touches of an outer buffer has to last through all its passes.
    const auto touch = [&](Id id, Id time) {
      if (homes_[id].buffer == none) return;
      Buffer& buffer = buffers_[homes_[id].buffer];
      const Id loop = graph.child_toward(scope_of(graph, buffer), graph[time].scope);
      buffer.first = std::min(buffer.first, loop == none ? time : spans_.first[loop]);
      buffer.last = std::max(buffer.last, loop == none ? time : spans_.last[loop]);
    };
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      if (is_view(node.op->role)) continue;
      const Id time = leaves_loop(node.op->role) ? node.in[0] : id;
      touch(id, time);
      for (const Id operand : node.in) touch(operand, time);
    }
    for (const Id result : graph.results) buffers_[homes_[result].buffer].last = graph.size() - 1;
  }

  // An elementwise node writes over an operand of its own layout that it is the last to read.
  void reuse_dying_operands(const Graph& graph) {
    Table<Id> merged(buffers_.size());
    for (Id b = 0; b < merged.size(); ++b) merged[b] = b;
    const auto buffer_of = [&](Id id) {
      return homes_[id].buffer == none ? none : merged[homes_[id].buffer];
    };
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      if (!node.op->elementwise || homes_[id].sink != none || homes_[id].hosts) continue;
      for (const Id operand : node.in) {
        const Id b = buffer_of(operand);
        const NodeRecord& source = graph[operand];
        if (b == none || buffers_[b].last != id || homes_[operand].sink != none || borrows(source.op->role) ||
            scope_of(graph, buffers_[b]) != node.scope || source.shape != node.shape ||
            size_of(source.dtype) != size_of(node.dtype) || is_result(graph, buffer_of, b) ||
            std::ranges::any_of(node.in,
                                [&](Id other) { return other != operand && buffer_of(other) == b; })) {
          continue;
        }
        buffers_[b].last = buffers_[homes_[id].buffer].last;
        buffers_[homes_[id].buffer].owner = none;
        merged[homes_[id].buffer] = b;
        break;
      }
    }
    for (Id id = 0; id < graph.size(); ++id) homes_[id].buffer = buffer_of(id);
  }

  static bool is_result(const Graph& graph, const auto& buffer_of, Id buffer) {
    return std::ranges::any_of(graph.results, [&](Id result) { return buffer_of(result) == buffer; });
  }

  ScopeSpans spans_;
  Table<Home> homes_;
  Table<Buffer> buffers_;
};

}  // namespace tgraph::detail
