// The largest value in each window, whose gradient goes to one element of the window, as PyTorch's does: the
// first maximum, or the last NaN.
#pragma once

#include <limits>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/unfold.hpp>

namespace tgraph::detail {

/// An element's bid for its window's gradient, from its value, the window's maximum and its place in the
/// window, which is above 0. The lowest bid wins, and is the winner's place but for its sign.
struct Bid : OnFloats<3> {
  static constexpr std::string_view name = "bid";
  template <class Out, class V>
  static constexpr V apply(V x, V top, V place) {
    const V never(std::numeric_limits<Out>::infinity());
    return select(x == top, place, select(x != x, -place, never));  // NOLINT(misc-redundant-expression): NaN
  }
};

/// The place of each element of some unfolded `windows`: from 1, row-major over the taps. Padding that comes
/// before the elements, and so would win a tie at minus infinity, has an infinite one.
constexpr Ref places_in(Ref windows) {
  Context& context = *windows.context;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the table grows
  const NodeRecord node = windows.node();
  const NodeRecord source = context.graph[node.in[0]];
  const Slides slides = context.graph.slides[node.at.slides];
  const Slides pads = is_op<Surround>(source) ? context.graph.slides[source.at.slides] : Slides{};
  const auto times = [&](Index factor, int position) {
    return static_cast<double>(factor) * emit_leaf<Iota>(context, node.dtype, {node.shape[position]});
  };
  Ref places = number(windows, 1);
  Index later_taps = 1;
  for (int k = slides.along.size() - 1; k >= 0; later_taps *= slides.along[k--].taps)
    places = times(later_taps, slides.along[k].tap) + places;
  for (const Sliding& pad : pads.along) {
    for (const Sliding& slide : slides.along) {
      if (slide.wide != pad.wide || pad.shift == 0) continue;
      const Ref index = times(slide.dilation, slide.tap) + times(slide.stride, slide.narrow);
      places = choose(map<Less>(index, number(index, static_cast<double>(pad.shift))),
                      number(index, std::numeric_limits<double>::infinity()), places);
    }
  }
  return arrange(places, common_dims(node.shape, places.shape()));
}

/// Its operand is an `Unfold`, whose taps it reduces.
struct MaxPool : Extreme<MaxPool, Reduction::max> {
  static constexpr std::string_view name = "max_pool";
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<1>::accepts<Out, In>;

  static constexpr Ref gradient(const Backward& b) {
    const Ref windows = b.in(0);
    const Ref places = places_in(windows);
    const Ref top = emit_from<MaxPool>(windows, b.out.shape(), Extremum{.is_sought = true});
    const Ref bids = b.out.context->emit<Bid>(top.dtype(), windows.shape(), {windows.id, top.id, places.id});
    const Ref lowest = emit_from<MinOver>(bids, b.out.shape());
    const Ref winner = map<Maximum>(lowest, map<Neg>(lowest));
    const Ref wins = b.out.context->emit<Equal>(DType::boolean, windows.shape(), {places.id, winner.id});
    return choose(wins, b.grad, number(b.grad, 0));
  }
};

}  // namespace tgraph::detail
