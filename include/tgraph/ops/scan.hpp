// `scan` and `repeat`: loops along a dimension of some values or parameters, with a state that each index
// hands to the next.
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

/// What the body sees of `x`. `pick(ref, shape)` gives `ref` that shape, and drops its first dimension.
template <class D, class V>
constexpr auto at_one_index(V x, const auto& pick) {
  using T = typename V::element_type;
  using Rest = Without<typename V::dims, Dims<D>>;
  if constexpr (check_in_operand<Dims<D>, typename V::dims>()) {
    return typed<T, Rest>(pick(ref_of(x), decltype(Dims<D>{} + Rest{})::shape(ref_of(x).context->graph)));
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

/// An eager context makes a pass for each index, and adds its outputs into place.
template <class D, class State>
constexpr auto unrolled_loop(Context& context, State state, Direction direction, const auto& pass) {
  const Id dim = context.graph.dim(D::spec);
  const Index count = context.measure(context, dim);
  if (count == 0) fail("tgraph: a scan needs an index, and ", D::spec.name, " has none.");
  // All passes slice one node, which gathers any shards of `D` once, and in which their gradients meet.
  Table<Ref> wholes, sums;
  const auto take = [&](Index number) {
    const Index index = direction == Direction::forward ? number : count - 1 - number;
    int input = 0, output = 0;
    const auto pick = [&](Ref all, const Shape& shape) {
      context_of(context[0], all);
      if (number == 0) wholes.add(slice_at(arrange(all, shape), 0, {dim}, 0));
      return slice_at(wholes[input++], 0, {}, index);
    };
    const auto place = [&](Ref y) {
      Shape shape = y.shape();
      shape.insert(0, dim);
      if (number == 0) sums.add({});
      Ref& sum = sums[output++];
      return sum = with_window(sum, y, shape, {.position = 0, .start = {index}});
    };
    const auto [next, outputs] = pass(pick, std::as_const(state));
    state = next;
    return transformed(outputs, [&](auto y) { return at_all_indices<D>(y, place); });
  };
  auto all = take(0);
  for (Index number = 1; number < count; ++number) all = take(number);
  return std::pair(state, all);
}

/// `pass(pick, state)` returns a pair: the next state, and outputs.
template <class D, class State>
constexpr auto loop_along(const State& state, Direction direction, Where where, const auto& pass) {
  const Ref anchor = refs_of(state)[0];
  mark_site(anchor, where);
  Context& context = *anchor.context;
  if (context.eager) return unrolled_loop<D>(context, state, direction, pass);
  const Id outer = context.scope;
  const Id loop = context.graph.scopes.add(
      {.parent = outer, .dim = context.graph.dim(D::spec), .reverse = direction == Direction::backward});
  const auto pick = [&](Ref all, const Shape& shape) {
    const InScope outside(context_of(anchor, all), outer);
    return each(arrange(all, shape), loop);
  };
  const InScope inside(context, loop);
  const State carries = open_carries(state);
  const auto [next, outputs] = pass(pick, carries);
  mark_site(anchor, where);
  const auto gather = [loop](Ref y) { return stack(y, loop); };
  const auto all = transformed(outputs, [&](auto y) { return at_all_indices<D>(y, gather); });
  return std::pair(close_carries(carries, next), all);
}

/// Whether a body has returned outputs beside its state.
template <class Returned, class State>
inline constexpr bool has_outputs = false;
template <class Next, class Outputs, class State>
inline constexpr bool has_outputs<std::pair<Next, Outputs>, State> =
    !std::is_convertible_v<std::pair<Next, Outputs>, State>;

/// `own` is nothing, or the values of which each layer gets its part.
template <class Layer, class Block, class State, class Body, class... Own>
constexpr auto repeat_with(const Stacked<Layer, Block>& layers, const State& first, const Body& body,
                           Where where, const Own&... own) {
  const auto [last, all] =
      loop_along<Layer>(first, Direction::forward, where, [&](const auto& pick, const State& state) {
        const auto part = [&](auto x) { return at_one_index<Layer>(x, pick); };
        const Block block =
            with_leaves(Access::block(layers), [&](Ref leaf) { return pick(leaf, leaf.shape()); });
        const auto returned = [&](const auto&... parts) {
          if constexpr (std::is_invocable_v<const Body&, Block, const State&, decltype(parts)...>) {
            return body(Block(block), state, parts...);
          } else {
            return body(Block(block), state, parts...,
                        part(iota<Layer>(Access::wrap<Value<f32>>(refs_of(state)[0]), where)));
          }
        }(transformed(own, part)...);
        if constexpr (has_outputs<std::remove_const_t<decltype(returned)>, State>) {
          return std::pair(next_state(state, returned.first), returned.second);
        } else {
          return std::pair(next_state(state, returned), std::tuple<>{});
        }
      });
  if constexpr (std::same_as<decltype(all), const std::tuple<>>) {
    return last;
  } else {
    return std::pair(last, all);
  }
}

}  // namespace detail

/// For each index of `D` in turn, `body(inputs at that index, state)` returns a pair: the next state, and
/// outputs. The result is a pair too: the last state, and the outputs of all indices, with `D` in front.
/// Inputs, state and outputs are each a Value or a tuple of them. A graph holds the body once, whatever the
/// size of `D`.
template <Dimension D, class Inputs, class State, class Body>
  requires(detail::is_values<Inputs> && detail::is_values<State>)
constexpr auto scan(const Inputs& inputs, const State& first, const Body& body,
                    Direction direction = Direction::forward,
                    detail::Where where = detail::Where::current()) {
  using namespace detail;
  return loop_along<D>(first, direction, where, [&](const auto& pick, const State& state) {
    const auto [next, outputs] =
        body(transformed(inputs, [&](auto x) { return at_one_index<D>(x, pick); }), state);
    return std::pair(next_state(state, next), outputs);
  });
}

/// Sets `state = body(block, state)` for each layer's block in turn. The state is a Value or a tuple of
/// them. A body with one more argument gets the layer's index, as a `Value<i64>`. One that returns a pair has
/// outputs, as in `scan`. A graph holds the body once, whatever the number of layers.
template <class Layer, class Block, class State, class Body>
  requires detail::is_values<State>
constexpr auto repeat(const Stacked<Layer, Block>& layers, State state, const Body& body,
                      detail::Where where = detail::Where::current()) {
  return detail::repeat_with(layers, state, body, where);
}

/// The same with `body(block, state, own)`, where `own` is that layer's part of `per_layer`.
template <class Layer, class Block, class State, class Own, class Body>
  requires(detail::is_values<State> && detail::is_values<Own>)
constexpr auto repeat(const Stacked<Layer, Block>& layers, State state, const Own& per_layer,
                      const Body& body, detail::Where where = detail::Where::current()) {
  return detail::repeat_with(layers, state, body, where, per_layer);
}

}  // namespace tgraph
