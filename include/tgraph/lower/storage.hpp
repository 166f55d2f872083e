// Where each node's value lives, and how long. None of it depends on sizes.
#pragma once

#include <tgraph/lower/sinks.hpp>

namespace tgraph::detail {

/// Alive from node `first` through node `last`.
struct Buffer {
  Id owner = none;  // gives it its size
  Id first = none;
  Id last = none;
};

/// The scope in each of whose passes the buffer is made anew.
constexpr Id scope_of(const Graph& graph, const Buffer& buffer) {
  const NodeRecord& owner = graph[buffer.owner];
  return is_carry(owner) ? graph.scopes[owner.scope].parent : owner.scope;
}

/// How far values share memory, apart from updates in place.
enum class Reuse : std::uint8_t { none, sinks, all };

class Storage {
 public:
  constexpr explicit Storage(const Graph& graph, Reuse reuse = Reuse::all, Chains chains = {})
      : chains_(std::move(chains)),
        spans_(graph),
        homes_(graph.size()),
        second_pass_(second_pass_start(graph)) {
    const InPlace in_place(graph, second_pass_);
    if (reuse != Reuse::none) homes_ = SinkPlacement(graph, spans_, in_place, chains_).run();
    for (Id id = 0; id < graph.size(); ++id) homes_[id].over = in_place.over(id);
    first_write_of_state_ = in_place.first_write_of_state();
    Table<Id> hosts(graph.size());  // the last sink that each node is made in, or itself
    for (Id id = graph.size() - 1; id >= 0; --id)
      hosts[id] = homes_[id].sink == none ? id : hosts[homes_[id].sink];
    for (Id id = 0; id < graph.size(); ++id) homes_[id].buffer = buffer_for(graph, hosts[id]);
    measure_lives(graph);
    if (reuse == Reuse::all) reuse_dying_operands(graph);
  }

  constexpr const Home& operator[](Id id) const { return homes_[id]; }
  /// Some are unused, and have no owner.
  [[nodiscard]] constexpr const Table<Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] constexpr const ScopeSpans& spans() const { return spans_; }
  [[nodiscard]] constexpr const Chains& chains() const { return chains_; }

  /// Whether `operand` is made in the memory of `id`, or else has to be read by it.
  [[nodiscard]] constexpr bool holds(Id id, Id operand) const { return homes_[operand].sink == id; }

  /// See `second_pass_start`.
  [[nodiscard]] constexpr Id second_pass() const { return second_pass_; }

  /// See `InPlace`.
  [[nodiscard]] constexpr Id first_write_of_state() const { return first_write_of_state_; }

 private:
  constexpr Id buffer_for(const Graph& graph, Id id) {
    const Lies lies = graph[id].op->does.lies;
    if (homes_[id].over != none) return homes_[homes_[id].over].buffer;
    if (lies == Lies::in_operand) return homes_[graph[id].in[0]].buffer;
    const bool elsewhere = lies != Lies::apart || is_call(graph[id]) || !chains_.needs_memory(id);
    if (!elsewhere && homes_[id].buffer == none) homes_[id].buffer = buffers_.add({id, graph.size(), none});
    return homes_[id].buffer;
  }

  constexpr void measure_lives(const Graph& graph) {
    // What a loop touches of an outer buffer has to last through all its passes.
    Table<Id> scopes(buffers_.size());
    for (Id b = 0; b < scopes.size(); ++b) scopes[b] = scope_of(graph, buffers_[b]);
    const auto touch = [&](Id id, Id time) {
      const Id b = homes_[id].buffer, scope = graph[time].scope;
      if (b == none) return;
      const Id loop = scope == scopes[b] ? none : graph.child_toward(scopes[b], scope);
      buffers_[b].first = std::min(buffers_[b].first, loop == none ? time : spans_.first[loop]);
      buffers_[b].last = std::max(buffers_[b].last, loop == none ? time : spans_.last[loop]);
    };
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      if (is_view(node)) continue;
      const Id time = chains_.time(leaves_loop(node) ? node.in[0] : id);
      touch(id, time);
      if (is_result(node)) touch(id, node.in[0]);
      for (const Id operand : node.in) touch(operand, time);
    }
    for (const Id result : graph.results) {
      if (homes_[result].buffer != none) buffers_[homes_[result].buffer].last = graph.size() - 1;
    }
    for (Buffer& buffer : buffers_) {
      if (buffer.first < second_pass_ && second_pass_ <= buffer.last) buffer.last = graph.size() - 1;
    }
  }

  // An elementwise node writes over an operand of its own layout that it is the last to read. In a chain,
  // that may be an operand of any member before it.
  constexpr void reuse_dying_operands(const Graph& graph) {
    Table<Id> merged(buffers_.size());
    for (Id b = 0; b < merged.size(); ++b) merged[b] = b;
    const auto buffer_of = [&](Id id) {
      return homes_[id].buffer == none ? none : merged[homes_[id].buffer];
    };
    Marks is_copied_out(graph.size());
    for (const NodeRecord& node : graph.nodes) {
      if (leaves_loop(node)) is_copied_out[node.in[0]] = true;
    }
    const auto is_in_the_way = [&](Id other, Id id, Id operand) {
      const Id b = buffer_of(operand);
      if (buffer_of(other) == b && (is_copied_out[other] || chains_.stage(other) >= chains_.stage(id)))
        return true;
      return !is_view(graph[other]) && std::ranges::any_of(graph[other].in, [&](Id read) {
        const bool is_alike = !is_product(graph[other]) && (read == operand || homes_[read].sink == other ||
                                                            (chains_.has(read) && homes_[read].sink == none));
        return buffer_of(read) == b && (!is_alike || chains_.stage(other) > chains_.stage(id));
      });
    };
    const auto try_to_take = [&](Id id, Id operand) {
      const Id b = buffer_of(operand), time = chains_.time(id);
      const NodeRecord &node = graph[id], &source = graph[operand];
      if (b == none || buffers_[b].last != time || homes_[operand].sink != none ||
          source.op->does.lies == Lies::in_operand || scope_of(graph, buffers_[b]) != node.scope ||
          source.shape != node.shape || size_of(source.dtype) != size_of(node.dtype) ||
          std::ranges::any_of(graph.results, [&](Id result) { return buffer_of(result) == b; }))
        return false;
      for (Id other = chains_.first(id); other <= time; ++other) {
        if (chains_.time(other) == time && is_in_the_way(other, id, operand)) return false;
      }
      buffers_[b].last = buffers_[homes_[id].buffer].last;
      buffers_[homes_[id].buffer].owner = none;
      merged[homes_[id].buffer] = b;
      return true;
    };
    for (Id id = 0; id < graph.size(); ++id) {
      if (!graph[id].op->elementwise || homes_[id].sink != none || homes_[id].hosts ||
          homes_[id].buffer == none)
        continue;
      for (Id reader = id; reader >= chains_.first(id); --reader) {
        if (chains_.time(reader) == chains_.time(id) &&
            std::ranges::any_of(graph[reader].in, [&](Id operand) { return try_to_take(id, operand); }))
          break;
      }
    }
    for (Id id = 0; id < graph.size(); ++id) homes_[id].buffer = buffer_of(id);
  }

  Chains chains_;
  ScopeSpans spans_;
  Table<Home> homes_;
  Id second_pass_;
  Table<Buffer> buffers_;
  Id first_write_of_state_ = none;
};

}  // namespace tgraph::detail
