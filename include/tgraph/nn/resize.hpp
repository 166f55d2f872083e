// Nearest and linear resizing. By a whole factor it is a transposed convolution, and so has halos; otherwise
// it looks its sources up.
#pragma once

#include <tgraph/nn/convolution.hpp>
#include <tgraph/nn/indexing.hpp>

namespace tgraph {

enum class Interpolation : std::uint8_t { nearest, linear };

struct InterpolateOptions {
  /// A whole factor, from which the new sizes follow. With 0, they are those of the new dimensions.
  Index scale = 0;
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
};

namespace detail {

template <class From, class To, class V>
constexpr auto enlarged(V x, Index scale, bool is_linear, Where where) {
  using T = typename V::element_type;
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [=](Ref ref, const Shape& shape) {
    Context& context = *ref.context;
    const Index taps = is_linear ? scale + scale / 2 * 2 : scale, padding = (taps - scale) / 2;
    const std::uint64_t key = random_bits(key_of("(taps)"), static_cast<std::uint64_t>(taps));
    const Id tap = context.graph.dim({"(taps)", key, "(taps)", key, taps});
    const int at = position_in<From>(ref);
    InlineVector<WindowSpec, max_slides> window{{at, tap, shape[at], scale, 1, padding, padding}};
    if (!is_linear) return fold_at(ref, {}, ref.shape(), window);
    // The filter is a triangle. At the ends a part of it meets no element, and the rest is scaled up.
    const double slope = 1 / static_cast<double>(scale);
    const Ref offset = (static_cast<double>(taps - 1) / 2) - emit_leaf<Iota>(context, ref.dtype(), {tap});
    const Ref sums = fold_at(ref, 1 - slope * map<Maximum>(offset, map<Neg>(offset)), ref.shape(), window);
    const auto index = iota<To>(x);
    const auto inside = cast<T>(minimum(index, extent<To>(x) - 1 - index));
    return sums / convert(ref_of(minimum(0.5 + (cast<f64>(inside) + 0.5) * slope, 1)), ref.dtype());
  });
}

template <class From, class To, class V>
constexpr auto resampled(V x, const InterpolateOptions& options, Where where) {
  using T = typename V::element_type;
  const auto last = extent<From>(x) - 1;
  const auto at = [&](auto place) {
    return picked_along<From, To>(x, minimum(cast<i64>(place), last), where);
  };
  if constexpr (std::floating_point<T>) {
    if (options.mode == Interpolation::linear) {
      const auto index = iota<To, T>(x);
      auto place = maximum(extent<From, T>(x) / extent<To, T>(x) * (index + 0.5) - 0.5, 0);
      if (options.align_corners) place = cast<T>(last) / maximum(extent<To, T>(x) - 1, 1) * index;
      const auto below = tgraph::floor(place), share = place - below;
      return at(below) * (1 - share) + at(cast<i64>(below) + 1) * share;
    }
  }
  // In f32, since PyTorch's rounding decides between neighbours.
  return at(iota<To, f32>(x) * (extent<From, f32>(x) / extent<To, f32>(x)));
}

}  // namespace detail

/// Resizes `From` to `To`, and likewise each further pair of dimensions.
template <Dimension From, Dimension To, Dimension... Further, AnyValue V>
  requires(sizeof...(Further) % 2 == 0)
constexpr auto interpolate(V x, InterpolateOptions options = {},
                           detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  if constexpr (sizeof...(Further) > 0) {
    return interpolate<From, To>(interpolate<Further...>(x, options), options);
  } else {
    const bool is_linear = options.mode == Interpolation::linear;
    if (options.scale < 0 || options.scale > most_window / 2)
      fail("tgraph::interpolate: the scale is ", options.scale,
           "; it must be from 1 to 2^19, or 0 for none.");
    if (is_linear ? !std::floating_point<typename V::element_type> : options.align_corners)
      fail("tgraph::interpolate: the linear mode needs floats, and align_corners needs the linear mode.");
    constexpr Index from = From::spec.fixed, to = To::spec.fixed;
    if (options.scale == 0 && from > 0 && to % std::max<Index>(from, 1) == 0)
      options.scale = to / std::max<Index>(from, 1);
    if (options.scale > 0 && !options.align_corners)
      return enlarged<From, To>(x, options.scale, is_linear, where);
    Graph& graph = ref_of(x).context->graph;
    if (options.scale > 0)
      relate_spread(graph, graph.dim(To::spec), graph.dim(From::spec), options.scale, options.scale);
    return resampled<From, To>(x, options, where);
  }
}

}  // namespace tgraph
