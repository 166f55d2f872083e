// Rotary position embedding (Su et al. 2021), with the layout and the scalings of Hugging Face's Llama.
#pragma once

#include <numbers>
#include <tgraph/nn/all.hpp>

namespace tgraph {

/// Each is a number or a Setting.
struct RotaryOptions {
  /// Pair `i` of `n` turns by `base^(-i / n)` from one position to the next.
  detail::OptionalScalar base = 10'000;
  /// Slows the pairs by this factor, for a longer context.
  detail::OptionalScalar factor = 1;
  /// As in Llama 3, pairs that make over `high` turns in `context` positions keep their speed, and the factor
  /// comes in gradually from there to `low` turns. With no context, it slows them all.
  detail::OptionalScalar context = 0, low = 1, high = 4;
};

namespace detail {

struct RotarySide : Dim<"rotary_side", 2> {};

template <class Feature, class Pair, class Column>
struct Rotation {
  Column of_first, of_second;  // the columns of each pair's matrix

  template <AnyValue V>
  constexpr V operator()(V x, Where where = Where::current()) const {
    const CallSite site(ref_of(x), where);
    auto sides = split<Feature, RotarySide, Pair>(x);
    const auto side = [&](Index index) {
      return typed<typename V::element_type, typename decltype(sides)::dims>(
          ref_of(take<RotarySide>(sides, index)));
    };
    const auto first = side(0), second = side(1);
    const auto from_first = first * of_first;
    return merge<Feature, RotarySide, Pair>(from_first + second * of_second);
  }
};

}  // namespace detail

/// Returns a function for queries and keys, which turns each feature of the first half of `Feature` together
/// with its partner in the second. `Pair` counts those pairs, and its size follows. Call this once, outside
/// the layers.
template <Dimension Feature, Dimension Pair, std::floating_point T = f32, std::integral I, class... Ds>
constexpr auto rotary(Value<I, Ds...> positions, const RotaryOptions& options = {},
                      detail::Where where = detail::Where::current()) {
  using Side = detail::RotarySide;
  using Column = Value<T, Ds..., Side, Pair>;
  const detail::CallSite site(detail::ref_of(positions), where);
  detail::Graph& graph = detail::ref_of(positions).context->graph;
  detail::factorize(graph, graph.dim(Feature::spec), detail::Dims<Side, Pair>::shape(graph));
  const auto given = [&](detail::OptionalScalar number) { return full<T>(positions, number.value); };
  const auto pair = iota<Pair, T>(positions);
  const auto speed = 1 / tgraph::pow(given(options.base), pair / extent<Pair, T>(positions));
  const auto low = given(options.low);
  const auto turns = speed * given(options.context) / (2 * std::numbers::pi);
  const auto kept = clamp((turns - low) / (given(options.high) - low), 0, 1);
  const auto scaled = (1 - kept) * speed / given(options.factor) + kept * speed;
  const auto angle = cast<T>(positions) * scaled;
  const auto cos = tgraph::cos(angle), sin = tgraph::sin(angle);
  const auto is_first = broadcast<Ds..., Side, Pair>(equal(iota<Side>(positions), 0));
  return detail::Rotation<Feature, Pair, Column>{tgraph::where(is_first, cos, sin),
                                                 tgraph::where(is_first, -sin, cos)};
}

}  // namespace tgraph
