// The nodes at a loop's edges. A scan and a chunk loop share them; the gradient pass
// knows them as edges.
#pragma once

#include <tgraph/graph/parameters.hpp>
#include <tgraph/ops/window.hpp>
#include <tuple>
#include <utility>

namespace tgraph {
namespace detail {

struct Own : Op {
  static constexpr std::string_view name = "own";
  static constexpr Behaviour does{.made_by = MadeBy::copy, .accumulates = true, .hosts = true};
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

/// Of a node whose maker will not read the operand that it updates again. An eager context cannot see that
/// itself.
struct GivenUp {
  bool is_set = true;
};

/// Operand 1, with operand 0 added in a window. Padding each of many windows to the whole size would take an
/// eager context, which keeps every result, quadratic memory.
struct AddWindow : Op {
  static constexpr std::string_view name = "add_window";
  static constexpr Behaviour does{.made_by = MadeBy::copy};
  static constexpr Linear linear = Linear::all;
  static constexpr int updated(int /*result*/) { return 1; }
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = Pad::rule(graph, node);
    for (int f = 0; f < rule.factors.size(); ++f) rule.place(f, 1, rule.position_of(f, the_result));
    return rule;
  }
  static constexpr Ref gradient(const Backward& b) { return b.operand == 0 ? Pad::gradient(b) : b.grad; }
};

/// `sum`, which has `shape`, with `x` added in a window. It is empty at first, and after that what the last
/// call returned, which nothing else may read.
constexpr Ref with_window(Ref sum, Ref x, const Shape& shape, const Indexing& window) {
  if (sum.id == none) return map<Own>(emit_from<Pad>(x, shape, window));
  return context_of(sum, x).emit<AddWindow>(x.dtype(), shape, {x.id, sum.id}, {GivenUp{}, window});
}

struct Each : Slice {
  static constexpr std::string_view name = "each";
  static constexpr Behaviour does{.lies = Lies::in_operand, .edge = Edge::enters};
};

struct Stack : Op {
  static constexpr std::string_view name = "stack";
  static constexpr Behaviour does{
      .made_by = MadeBy::copy, .edge = Edge::leaves, .accumulates = true, .hosts = true};
  static constexpr Linear linear = Linear::first;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) { return Pad::rule(graph, node); }
};

struct Total : Op {
  static constexpr std::string_view name = "total";
  static constexpr Behaviour does{
      .made_by = MadeBy::copy, .edge = Edge::leaves, .accumulates = true, .hosts = true, .sums = true};
  static constexpr Linear linear = Linear::first;
};

struct Carry : Op {
  static constexpr std::string_view name = "carry";
  static constexpr Behaviour does{.made_by = MadeBy::copy, .edge = Edge::carries, .hosts = true};
};

struct Next : Op {
  static constexpr std::string_view name = "next";
  static constexpr Behaviour does{
      .lies = Lies::in_operand, .made_by = MadeBy::copy, .effect = Effect::on_operand, .hosts = true};
};

struct Last : Op {
  static constexpr std::string_view name = "last";
  static constexpr Behaviour does{.lies = Lies::in_operand, .edge = Edge::leaves};
};

/// In `scan`: the current index of the first dimension of `x`.
constexpr Ref each(Ref x, Id scan) {
  const InScope inside(*x.context, scan);
  return emit_from<Each>(x, spliced(x.shape(), 0, {}), Indexing{.position = 0, .start = {.scan = scan}});
}

/// Emits `O` just outside the loop that `x` lies in.
template <class O>
constexpr Ref leave_loop(Ref x, const Shape& shape, Indexing at = {}) {
  at.loop = x.node().scope;
  const InScope outside(*x.context, x.context->graph.scopes[at.loop].parent);
  return emit_from<O>(x, shape, at);
}

/// `x`, as a node of `scope` itself, which an outer value is not.
constexpr Ref brought_into(Ref x, Id scope) {
  const InScope inside(*x.context, scope);
  return x.node().scope == scope ? x : emit_from<Arrange>(x, x.shape());
}

/// The values that `x` takes in `scan`, along a new first dimension.
constexpr Ref stack(Ref x, Id scan) {
  Shape shape = x.shape();
  shape.insert(0, x.context->graph.scopes[scan].dim);
  return leave_loop<Stack>(brought_into(x, scan), shape, Indexing{.position = 0, .start = {.scan = scan}});
}

constexpr Ref total(Ref x, Id loop) { return leave_loop<Total>(brought_into(x, loop), x.shape()); }

/// Stores `value` for the next pass, and returns what the carry holds after the last. The value gets memory
/// of its own, since it may be a view of another carry that is stored first.
constexpr Ref close_carry(Ref carry, Ref value) {
  const InScope inside(*carry.context, carry.node().scope);
  const Id stored = map<Own>(value).id;
  carry.context->emit<Next>(carry.dtype(), carry.shape(), {carry.id, stored});
  return leave_loop<Last>(carry, carry.shape());
}

template <class State>
inline constexpr bool is_values = is_value<State>;
template <class... Vs>
inline constexpr bool is_values<std::tuple<Vs...>> = sizeof...(Vs) > 0 && (is_value<Vs> && ...);

/// The handles in a Value or a tuple of Values.
template <class State>
constexpr auto refs_of(const State& state) {
  if constexpr (AnyValue<State>) {
    return std::array{ref_of(state)};
  } else {
    return std::apply([](const auto&... values) { return std::array{ref_of(values)...}; }, state);
  }
}

/// Replaces the handle of each Value in `state` by `change(handle, number)`.
template <class State, class Change>
constexpr State with_refs(State state, const Change& change) {
  std::size_t number = 0;
  const auto replace = [&]<class V>(V& value) { value = Access::wrap<V>(change(ref_of(value), number++)); };
  if constexpr (AnyValue<State>) {
    replace(state);
  } else {
    std::apply([&](auto&... values) { (replace(values), ...); }, state);
  }
  return state;
}

template <class Block, class Change>
constexpr Block with_leaves(Block block, const Change& change) {
  for_each_leaf(block, [&]<class V>(V& leaf, const LeafPlace& /*place*/) {
    leaf = Access::wrap<V>(change(ref_of(leaf)));
  });
  return block;
}

template <class Block>
constexpr Block layer_of(const Block& stacked, Index index, Where where) {
  return with_leaves(stacked, [=](Ref leaf) {
    const CallSite site(leaf, where);
    return slice_at(leaf, 0, {}, index);
  });
}

template <class Given, class Returned>
constexpr auto check_body_result() {
  constexpr bool fits = std::is_convertible_v<Returned, Given>;
  static_assert(fits,
                "tgraph: the body of a repeat or a scan must return the type of the state that it takes.");
  return fits;
}

/// What a body has returned, as the state that it took. The deduced type has the check made at the user's
/// call, which keeps its error short.
template <class State, class Returned>
constexpr auto next_state(const State& state, const Returned& returned) {
  if constexpr (check_body_result<State, Returned>()) {
    return State(returned);
  } else {
    return with_refs(state,
                     [](Ref x, std::size_t /*number*/) { return arrange(stand_in_for(x), x.shape()); });
  }
}

/// In a scan: the state of the current pass.
template <class State>
constexpr State open_carries(const State& first) {
  return with_refs(first, [](Ref x, std::size_t /*number*/) { return map<Carry>(x); });
}

/// Returns the state after the last pass.
template <class State>
constexpr State close_carries(const State& carries, const State& next) {
  const auto values = refs_of(next);
  return with_refs(carries,
                   [&](Ref carry, std::size_t number) { return close_carry(carry, values[number]); });
}

}  // namespace detail

}  // namespace tgraph
