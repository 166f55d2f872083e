// Sliding windows. `unfold` is a view in which windows overlap, so a product or a reduction over its taps is
// a convolution or a pooling, and no unfolded copy exists. Its gradient is a fold.
#pragma once

#include <tgraph/ops/window.hpp>

namespace tgraph {

/// Windows of `Tap`, whose size is static, slide along `From`. `To` counts them, and may be `From` itself if
/// the padding keeps the size.
template <Dimension From, Dimension Tap, Dimension To = From>
struct Slide {
  using from = From;
  using tap = Tap;
  using to = To;
  static_assert(Tap::spec.fixed > 0, "tgraph::Slide: a window needs a static size, as Dim<\"tap\", 3>.");
};

namespace detail {

/// One number for all dimensions, or one for each.
template <std::size_t Count>
struct PerSlide {
  Index of[Count] = {};

  constexpr PerSlide(Index all) { std::ranges::fill(of, all); }
  template <std::integral... Is>
    requires(Count > 1 && sizeof...(Is) == Count)
  constexpr PerSlide(Is... each) : of{each...} {}
};

}  // namespace detail

/// One to three Slides: `Window<Slide<Height, Kh, Rows>, Slide<Width, Kw, Columns>>{.stride = 2, .padding =
/// {1, 0}}`.
template <class... Slides>
  requires(sizeof...(Slides) >= 1 && sizeof...(Slides) <= detail::max_slides)
struct Window {
  detail::PerSlide<sizeof...(Slides)> stride = 1;
  detail::PerSlide<sizeof...(Slides)> dilation = 1;
  /// At both ends.
  detail::PerSlide<sizeof...(Slides)> padding = 0;
  /// More at one end.
  detail::PerSlide<sizeof...(Slides)> padding_before = 0, padding_after = 0;
};

namespace detail {

struct OnWindows : Op {
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return rule_of_windows(graph, node);
  }
};

struct Unfold : OnWindows {
  static constexpr std::string_view name = "unfold";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b);
};

/// The sum of the windows that cover each index.
struct Fold : OnWindows {
  static constexpr std::string_view name = "fold";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b);
};

/// A fold whose windows cover each index once. Its operand can be made where the result lies.
struct Interleave : Fold {
  static constexpr std::string_view name = "interleave";
  static constexpr Behaviour does{
      .made_by = MadeBy::kernel, .freedom = Freedom::repeats, .accumulates = true, .hosts = true};
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<1>::accepts<Out, In>;
};

struct Border {
  double value = 0;
};

/// The operand, with a `Border` around it.
struct Surround : Fold {
  static constexpr std::string_view name = "surround";
  static constexpr Behaviour does = overwriting;
  static constexpr Linear linear = Linear::no;
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<1>::accepts<Out, In>;
};

template <class O>
constexpr Ref emit_windows(Ref x, const Shape& shape, Slides slides, double around = 0) {
  slides.folds = O::does.made_by == MadeBy::kernel;
  return emit_from<O>(
      x, shape,
      {Border{around}, {.position = slides.along[0].wide, .slides = x.context->graph.slides.intern(slides)}});
}

constexpr Slides slides_of(const Backward& b) { return b.out.context->graph.slides[b.at().slides]; }

constexpr Ref Fold::gradient(const Backward& b) {
  return emit_windows<Unfold>(b.grad, b.in(0).shape(), slides_of(b));
}

/// The fold of `values` times `filter`, if only the first has the windows and only the second their taps.
/// That is a convolution again: of the values, spread a stride apart, with the taps reversed. Otherwise
/// nothing.
constexpr Ref fold_of_product(Ref values, Ref filter, const Slides& slides, const Shape& narrow,
                              const Shape& wide) {
  Graph& graph = values.context->graph;
  Shape spread = values.shape(), unfolded = spread;
  if (spread.size() + slides.along.size() > max_rank) return {};
  Slides apart, reversed;
  for (const Sliding& slide : slides.along) {
    const int at = values.shape().find(narrow[slide.narrow]);
    const Id dim = wide[slide.wide];
    if (at == none || values.shape().contains(narrow[slide.tap]) ||
        !filter.shape().contains(narrow[slide.tap]) || filter.shape().contains(narrow[slide.narrow]) ||
        filter.shape().contains(dim) || (unfolded.contains(dim) && unfolded[at] != dim))
      return {};
    unfolded[at] = dim;
    spread[at] = graph.grown(dim, slide.most() - slide.least(), slide.tap);
    apart.along.push_back(
        {.wide = at, .narrow = at, .stride = slide.stride, .shift = slide.shift + slide.most()});
    reversed.along.push_back(
        {at, at + slides.along.size(), slide.tap, slide.taps, 1, -slide.dilation, slide.most()});
  }
  for (const Sliding& slide : slides.along) unfolded.insert(slide.tap, narrow[slide.tap]);
  return product(emit_windows<Unfold>(emit_windows<Fold>(values, spread, apart), unfolded, reversed), filter,
                 wide);
}

constexpr Ref Unfold::gradient(const Backward& b) {
  const Slides slides = slides_of(b);
  const NodeRecord grad = b.grad.node();
  Index taps = 1, strides = 1;
  for (const Sliding& slide : slides.along) {
    taps *= slide.taps;
    strides *= slide.stride;
  }
  // Where windows overlap, the product itself would be several times as large as the input.
  const bool is_product = is_op<Contract>(grad) || is_op<Mul>(grad);
  for (int i = 0; is_product && taps > strides && i < 2; ++i) {
    const Ref folded = fold_of_product({b.out.context, grad.in[i]}, {b.out.context, grad.in[1 - i]}, slides,
                                       b.out.shape(), b.in(0).shape());
    if (folded.id != none) return folded;
  }
  return emit_windows<Fold>(b.grad, b.in(0).shape(), slides);
}

/// One dimension of a Window.
struct WindowSpec {
  int position = 0;
  Id tap = none, to = none;
  Index stride = 1, dilation = 1, before = 0, after = 0;
};

inline constexpr Index most_window = Index{1} << 20;

constexpr void check_window(const WindowSpec& window) {
  const auto [at, tap, to, stride, dilation, before, after] = window;
  if (std::min(stride, dilation) < 1 || std::min(before, after) < 0 ||
      std::max({stride, dilation, before, after}) > most_window)
    fail("tgraph::Window: a stride or a dilation is at least 1, padding at least 0, and each at most 2^20.");
}

/// The result has the taps, then the dimensions of `x`.
constexpr Ref unfold_at(Ref x, const InlineVector<WindowSpec, max_slides>& windows, double around) {
  Graph& graph = x.context->graph;
  Shape padded = x.shape(), narrow = x.shape();
  Slides pads, slides;
  for (int k = 0; k < windows.size(); ++k) {
    const auto [at, tap, to, stride, dilation, before, after] = windows[k];
    check_window(windows[k]);
    slides.along.push_back({at, at + windows.size(), k, graph.dims[tap].fixed, stride, dilation});
    graph.relations.intern({.kind = Relation::Kind::windows,
                            .whole = padded[at],
                            .parts = {to},
                            .margin = slides.along[k].most() + 1,
                            .stride = stride,
                            .padding = before + after});
    narrow[at + k] = to;
    narrow.insert(k, tap);
    if (before + after == 0) continue;
    padded[at] = graph.grown(padded[at], before + after, k);
    pads.along.push_back({.wide = at, .narrow = at, .shift = before});
  }
  if (!pads.along.empty())
    x = around == 0 ? emit_windows<Fold>(x, padded, pads) : emit_windows<Surround>(x, padded, pads, around);
  return emit_windows<Unfold>(x, narrow, slides);
}

/// States that `whole` has `span` indices for the last one of `part`, and `stride` for each before it.
constexpr void relate_spread(Graph& graph, Id whole, Id part, Index stride, Index span) {
  graph.relations.intern(
      {.kind = Relation::Kind::spread, .whole = whole, .parts = {part}, .margin = span, .stride = stride});
}

/// The transpose of a convolution: each element of `x`, times the `filter` if there is one, is added to all
/// of its window. `kept` are the product's dimensions but the taps, and the windows' positions count in
/// those. The result has `more` indices at each end.
constexpr Ref fold_at(Ref x, Ref filter, const Shape& kept,
                      const InlineVector<WindowSpec, max_slides>& windows, const Index* more = nullptr) {
  Graph& graph = x.context->graph;
  Shape narrow = kept, padded = kept, result = kept;
  Slides slides, crops;
  bool has_strides = false, covers_once = filter.id != none;
  for (int k = 0; k < windows.size(); ++k) {
    const auto [at, tap, to, stride, dilation, before, after] = windows[k];
    check_window(windows[k]);
    const Index extra = more == nullptr ? 0 : more[k], cut = before + std::max<Index>(after - extra, 0);
    if (extra < 0 || extra >= std::max(stride, dilation))
      fail("tgraph::conv_transpose: the output padding is ", extra,
           "; it must be at least 0, and below the stride or the dilation.");
    slides.along.push_back({at, at + windows.size(), k, graph.dims[tap].fixed, stride, dilation});
    relate_spread(graph, to, kept[at], stride, slides.along[k].most() + 1 + extra - before - after);
    narrow.insert(k, tap);
    result[at] = to;
    padded[at] = cut == 0 ? to : graph.grown(to, cut, k);
    if (cut > 0) crops.along.push_back({.wide = at, .narrow = at, .shift = before});
    has_strides = has_strides || stride > 1;
    covers_once = covers_once && stride == slides.along[k].taps && dilation == 1 && extra == 0;
  }
  Ref sums;
  if (filter.id != none && !has_strides) sums = fold_of_product(x, filter, slides, narrow, padded);
  if (sums.id == none && covers_once)
    sums = emit_windows<Interleave>(product(x, filter, narrow), padded, slides);
  if (sums.id == none)
    sums = emit_windows<Fold>(filter.id == none ? arrange(x, narrow) : product(x, filter, narrow), padded,
                              slides);
  return crops.along.empty() ? sums : emit_windows<Unfold>(sums, result, crops);
}

/// `D`, or what counts the windows along it.
template <class D, class... Slides>
struct AfterSliding : std::type_identity<D> {};
template <class D, class First, class... Rest>
struct AfterSliding<D, First, Rest...>
    : std::conditional_t<is_among<D, typename First::from>, std::type_identity<typename First::to>,
                         AfterSliding<D, Rest...>> {};

template <class... Slides, class... Ds>
Dims<typename AfterSliding<Ds, Slides...>::type...> slid(Dims<Ds...> /*list*/);

template <class V, class... Slides>
using Unfolded = decltype(Dims<typename Slides::tap...>{} + slid<Slides...>(typename V::dims{}));

/// For a tensor of that shape.
template <class... Slides>
constexpr InlineVector<WindowSpec, max_slides> specs_of(const Window<Slides...>& window, Graph& graph,
                                                        const Shape& shape) {
  InlineVector<WindowSpec, max_slides> windows{WindowSpec{shape.find(graph.dim(Slides::from::spec)),
                                                          graph.dim(Slides::tap::spec),
                                                          graph.dim(Slides::to::spec)}...};
  for (int k = 0; k < windows.size(); ++k) {
    windows[k].stride = window.stride.of[k];
    windows[k].dilation = window.dilation.of[k];
    windows[k].before = window.padding.of[k] + window.padding_before.of[k];
    windows[k].after = window.padding.of[k] + window.padding_after.of[k];
  }
  return windows;
}

template <class V, class... Slides>
constexpr auto check_windows() {
  using T = typename V::element_type;
  using From = Dims<typename Slides::from...>;
  if constexpr (!check_in_operand<From, typename V::dims>()) {
    return false;
  } else if constexpr (!check_distinct<From>()) {
    return false;
  } else if constexpr (!check_distinct<Unfolded<V, Slides...>>()) {
    return false;
  } else {
    return check_element_type<std::floating_point<T>, T>();
  }
}

}  // namespace detail

/// The windows of `x`, as a view: their taps, then the dimensions of `x`, with each `From` replaced by its
/// `To`. The padding holds `fill`.
template <AnyValue V, class... Slides>
constexpr auto unfold(V x, const Window<Slides...>& window, double fill = 0,
                      detail::Where where = detail::Where::current()) {
  using namespace detail;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_windows<V, Slides...>()) {
    return typed<typename V::element_type, Unfolded<V, Slides...>>(
        unfold_at(ref, specs_of(window, ref.context->graph, ref.shape()), fill));
  } else {
    return x;
  }
}

}  // namespace tgraph
