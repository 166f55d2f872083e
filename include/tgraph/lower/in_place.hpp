// Which updates work in place. To the graph, an op that updates an operand makes a new value, so every pass
// may treat it as pure. Here it takes over the old value's memory wherever nobody could tell.
#pragma once

#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

class InPlace {
 public:
  /// What is made before the node `second_pass` has to stay as it is from there on.
  constexpr explicit InPlace(const Graph& graph, Id second_pass = none)
      : graph_(graph), second_pass_(second_pass), over_(graph.size(), none), is_taken_(graph.size()) {
    if (std::ranges::none_of(graph.nodes, [](const NodeRecord& node) { return node.op->updates; })) return;
    // A trainer learns only at its end whether a step counts.
    const bool trains = std::ranges::any_of(graph.nodes, writes_weights);
    for (const Argument& input : graph.inputs)
      may_write_.add(static_cast<char>(input.is_given_up || (input.assigned != none && !trains)));
    do {
      choose();
    } while (spare_state());
  }

  /// The node whose memory `id` takes over, or `none`.
  [[nodiscard]] constexpr Id over(Id id) const { return over_[id]; }
  [[nodiscard]] constexpr Id second_pass() const { return second_pass_; }
  [[nodiscard]] constexpr bool is_taken(Id id) const { return is_taken_[id] != 0; }

  /// The first of the nodes that have had the memory of `id`, one after the other.
  [[nodiscard]] constexpr Id origin(Id id) const {
    for (id = owner_of(graph_, id); over_[id] != none;) id = owner_of(graph_, over_[id]);
    return id;
  }

  /// The first node that writes over a program's state, or the first of the loop around it; or `none`.
  [[nodiscard]] constexpr Id first_write_of_state() const {
    const Id id = first_update_of_state();
    if (id == none) return none;
    const Id loop = graph_.child_toward(top_scope, graph_[id].scope);
    return loop == none ? maker_of(graph_, id) : first_in(loop);
  }

 private:
  [[nodiscard]] constexpr Id first_update_of_state() const {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (over_[id] != none && updated_operand(graph_, id) != none && state_at(origin(id)) != none) return id;
    }
    return none;
  }

  [[nodiscard]] constexpr int state_at(Id id) const {
    return is_input(graph_[id]) && graph_.inputs[graph_[id].index()].assigned != none ? graph_[id].index()
                                                                                      : none;
  }

  [[nodiscard]] constexpr Id first_in(Id loop) const {
    Id id = 0;
    while (!graph_.encloses(loop, graph_[id].scope)) ++id;
    return id;
  }

  /// The value of which `id` is all, laid out alike; or `none`. After its loop, a carry is a value of its
  /// own.
  [[nodiscard]] constexpr Id whole_behind(Id id) const {
    for (; is_view(graph_[id]) && !leaves_loop(graph_[id]); id = graph_[id].in[0]) {
      const NodeRecord& view = graph_[id];
      if (view.at.position != none || graph_[view.in[0]].shape.size() != view.shape.size()) return none;
      const Rule rule = rule_of(graph_, id);
      for (int f = 0; f < rule.factors.size(); ++f) {
        if (rule.position_of(f, 0) != rule.position_of(f, the_result)) return none;
      }
    }
    return id;
  }

  /// Whether anything but that operand of `reader` reads `value` from the node `time` on.
  [[nodiscard]] constexpr bool is_read_from(Id time, Id value, Id reader, int operand) const {
    Marks shows(graph_.size());
    shows[value] = true;
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      // Propagation may give an input a second node.
      if (is_input(node) && is_input(graph_[value]) && node.index() == graph_[value].index())
        shows[id] = true;
      for (int i = stores_carry(node) ? 1 : 0; i < node.in.size(); ++i) {
        if (!shows[node.in[i]] || (id == reader && i == operand)) continue;
        shows[id] = static_cast<char>(is_view(node) && !leaves_loop(node));
        // An exit reads in each pass, just after its operand.
        if (!is_view(node) && (leaves_loop(node) ? node.in[0] : id) >= time) return true;
      }
    }
    return std::ranges::any_of(graph_.results, [&](Id result) { return shows[result] != 0; });
  }

  /// `id` is made once in each pass of `scope`, from the node `time` on.
  constexpr void try_to_take(Id id, int operand, Id scope, Id time) {
    const Id maker = maker_of(graph_, id), given = graph_[maker].in[operand], value = whole_behind(given);
    if (value == none || is_taken_[value]) return;
    if (owner_of(graph_, value) < second_pass_ && second_pass_ <= time) return;
    const NodeRecord& old = graph_[value];
    const bool is_ours =
        is_input(old) ? may_write_[old.index()] != 0 : old.op->does.lies == Lies::apart || is_view(old);
    if (!is_ours || old.scope != scope || old.dtype != graph_[id].dtype ||
        graph_[given].mesh != graph_[id].mesh || is_read_from(time, value, maker, operand))
      return;
    over_[id] = given;
    is_taken_[value] = true;
  }

  /// `copy` goes back into the memory of `home`. If its operand is there already, it has nothing to do.
  constexpr void close(Id copy, Id home) {
    const Id given = graph_[copy].in[0], value = whole_behind(given);
    if (value == none || is_taken_[value]) return;
    Id id = owner_of(graph_, value);
    while (id != home && over_[id] != none) id = owner_of(graph_, over_[id]);
    if (id == home) over_[copy] = given;
  }

  [[nodiscard]] constexpr bool is_copy(Id id) const {
    const NodeRecord& node = graph_[id];
    return node.op->does.made_by == MadeBy::copy && node.op->does.hosts && node.op->does.edge == Edge::none;
  }

  constexpr void choose() {
    over_.assign(graph_.size(), none);
    is_taken_.assign(graph_.size(), false);
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      if (const int operand = updated_operand(graph_, id); operand != none)
        try_to_take(id, operand, node.scope, maker_of(graph_, id));
      if (is_carry(node) && is_taken_[id])
        try_to_take(id, 0, graph_.scopes[node.scope].parent, first_in(node.scope));
    }
    for (const NodeRecord& node : graph_.nodes) {
      if (stores_carry(node) && is_taken_[node.in[0]] && is_copy(node.in[1])) close(node.in[1], node.in[0]);
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (state_at(id) == none || !is_taken_[id]) continue;
      if (const Id next = next_of_state(id); is_copy(next)) close(next, id);
    }
  }

  [[nodiscard]] constexpr Id next_of_state(Id input) const {
    return graph_.results[graph_.inputs[state_at(input)].assigned];
  }

  /// State is written over only by its own next value, and only after every index has proved valid, so that
  /// bad data leaves it as it was. Returns whether it found state for which that fails.
  constexpr bool spare_state() {
    Id spared = none;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (state_at(id) != none && is_taken_[id] && origin(next_of_state(id)) != id) spared = id;
    }
    const auto looks_up = [](const NodeRecord& node) { return node.op->work == Work::lookup; };
    const Id first = first_write_of_state();
    if (spared == none && first != none && std::any_of(&graph_[first], graph_.nodes.end(), looks_up))
      spared = origin(first_update_of_state());
    if (spared != none) may_write_[state_at(spared)] = false;
    return spared != none;
  }

  const Graph& graph_;
  Id second_pass_;
  Marks may_write_;  // by input
  Table<Id> over_;
  Marks is_taken_;
};

}  // namespace tgraph::detail
