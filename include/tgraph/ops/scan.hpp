// `scan`: a loop along any dimension of its inputs, with a state that each index hands to the next.
#pragma once

#include <tgraph/ops/loop.hpp>

namespace tgraph {

enum class Direction : std::uint8_t { forward, backward };

namespace detail {

/// `change(value)` for a Value, or for each in a tuple.
template <class Values, class Change>
constexpr auto transformed(const Values& values, const Change& change) {
  if constexpr (AnyValue<Values>) {
    return change(values);
  } else {
    return std::apply([&](const auto&... each) { return std::tuple{change(each)...}; }, values);
  }
}

/// What the body sees of `x`. `pick(ref)` drops the first dimension.
template <class D, class V>
constexpr auto at_one_index(V x, const auto& pick) {
  using T = typename V::element_type;
  using Rest = Without<typename V::dims, Dims<D>>;
  if constexpr (check_in_operand<Dims<D>, typename V::dims>()) {
    return typed<T, Rest>(pick(ref_of(typed<T, decltype(Dims<D>{} + Rest{})>(ref_of(x)))));
  } else {
    return stand_in<T, Rest>(ref_of(x));
  }
}

/// What the outputs `y` of all passes make. `gather(ref)` puts `D` in front.
template <class D, class V>
constexpr auto at_all_indices(V y, const auto& gather) {
  using All = decltype(Dims<D>{} + typename V::dims{});
  if constexpr (check_distinct<All>()) {
    return typed<typename V::element_type, All>(gather(ref_of(y)));
  } else {
    return stand_in<typename V::element_type, typename V::dims>(ref_of(y));
  }
}

/// An eager context runs the body for each index, and adds its outputs into place.
template <class D, class Inputs, class State, class Body>
constexpr auto unrolled_scan(Context& context, const Inputs& inputs, State state, const Body& body,
                             Direction direction) {
  const Id dim = context.graph.dim(D::spec);
  const Index count = context.measure(context, dim);
  // All passes slice one node, which gathers any shards of `D` once, and in which their gradients meet.
  Table<Ref> wholes, sums;
  const auto pass = [&](Index number) {
    const Index index = direction == Direction::forward ? number : count - 1 - number;
    int input = 0, output = 0;
    const auto pick = [&](Ref all) {
      if (number == 0) wholes.add(slice_at(all, 0, {dim}, 0));
      return slice_at(wholes[input++], 0, {}, index);
    };
    const auto place = [&](Ref y) {
      Shape shape = y.shape();
      shape.insert(0, dim);
      if (number == 0) sums.add({});
      Ref& sum = sums[output++];
      return sum = with_window(sum, y, shape, {.position = 0, .start = {index}});
    };
    const auto [next, outputs] =
        body(transformed(inputs, [&](auto x) { return at_one_index<D>(x, pick); }), state);
    state = next_state(state, next);
    return transformed(outputs, [&](auto y) { return at_all_indices<D>(y, place); });
  };
  auto all = pass(0);
  for (Index number = 1; number < count; ++number) all = pass(number);
  return std::pair(state, all);
}

}  // namespace detail

/// For each index of `D` in turn, `body(inputs at that index, state)` returns a pair: the next state, and
/// outputs. The result is a pair too: the last state, and the outputs of all indices, with `D` in front.
/// Inputs, state and outputs are each a Value or a tuple of them. A graph holds the body once, whatever the
/// size of `D`.
template <Dimension D, class Inputs, class State, class Body>
  requires(detail::is_values<Inputs> && detail::is_values<State>)
constexpr auto scan(const Inputs& inputs, const State& state, const Body& body,
                    Direction direction = Direction::forward,
                    detail::Where where = detail::Where::current()) {
  using namespace detail;
  const Ref anchor = refs_of(state)[0];
  mark_site(anchor, where);
  Context& context = *anchor.context;
  for (const Ref input : refs_of(inputs)) context_of(anchor, input);
  if (context.eager) return unrolled_scan<D>(context, inputs, state, body, direction);
  const Id loop = context.graph.scopes.add({.parent = context.scope,
                                            .dim = context.graph.dim(D::spec),
                                            .reverse = direction == Direction::backward});
  const auto pick = [loop](Ref all) { return each(all, loop); };
  const auto gather = [loop](Ref y) { return stack(y, loop); };
  const auto picked = transformed(inputs, [&](auto x) { return at_one_index<D>(x, pick); });
  const InScope inside(context, loop);
  const State carries = open_carries(state);
  const auto [returned, outputs] = body(picked, carries);
  const State next = next_state(carries, returned);
  mark_site(anchor, where);
  const auto all = transformed(outputs, [&](auto y) { return at_all_indices<D>(y, gather); });
  return std::pair(close_carries(carries, next), all);
}

}  // namespace tgraph
