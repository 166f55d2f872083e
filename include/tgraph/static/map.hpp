// Elementwise kernels for a nest of constants. `out` is either exactly an input or apart from them all.
#pragma once

#include <tgraph/ops/elementwise.hpp>
#include <tgraph/static/lanes.hpp>

namespace tgraph::detail::fixed {

/// How a map takes vectors.
enum class Widths : std::uint8_t {
  cheap,   // only where the elements are adjacent, and scalars for the rest
  costly,  // always, however the lanes have to be filled
  one,     // always, and only the widest
};

template <class F, Widths Way, Axes Loops, Adds Mode, class Out, class Positions, class... In>
class Map;

/// out (+)= `F::apply<Out>(in...)`.
template <class F, Widths Way, Axes Loops, Adds Mode, class Out, std::size_t... K, class... In>
class Map<F, Way, Loops, Mode, Out, std::index_sequence<K...>, In...> {
 public:
  static constexpr Index work = Loops.points();

  [[gnu::always_inline]] static void run(Slots slots, bool adds, Out* out, const In*... in) {
    for_each_point<outer>(slots, {}, [&](const Strides& at) __attribute__((always_inline)) {
      if constexpr (row.size.slot == 0) {
        rest<0>(adds, out + at.out, in + at.in[K]...);
      } else {
        Offset i = 0;
        for (; i + width <= row.size(slots); i += width)
          piece<width>(i, adds, out + at.out, in + at.in[K]...);
        for (; width > 1 && i < row.size(slots); ++i) piece<1>(i, adds, out + at.out, in + at.in[K]...);
      }
    });
  }

 private:
  static constexpr Axis row = Axes(Loops).take(Loops.count - 1);
  static constexpr Axes outer = [] {
    Axes rest = Loops;
    rest.take(Loops.count - 1);
    return rest;
  }();
  static constexpr bool is_adjacent =
      row.step.out == 1 && ((row.step.in[K] == 0 || row.step.in[K] == 1) && ...);
  static constexpr Offset width =
      (std::same_as<In, Out> && ...) && (is_adjacent || Way != Widths::cheap) ? widest<Out> : 1;

  template <Offset Width, Offset Used = Width>
  [[gnu::always_inline]] static void piece(Offset i, bool adds, Out* out, const In*... in) {
    using Vector = typename Lanes<Out, Width>::Vector;
    const auto result = F::template apply<Out>(
        Lanes<In, Width>::template load<row.step.in[K], Used>(in + i * row.step.in[K])...);
    put<Out, Width, row.step.out, Mode, Used>(out + i * row.step.out, static_cast<Vector>(result), adds);
  }

  template <Offset Width, Offset... Number>
  [[gnu::always_inline]] static void pieces([[maybe_unused]] Offset i,
                                            std::integer_sequence<Offset, Number...> /*all*/,
                                            [[maybe_unused]] auto... tensors) {
    (piece<Width>(i + Number * Width, tensors...), ...);
  }

  /// From `First` on, in ever narrower vectors. They do not overlap, so each load of the next kernel is
  /// forwarded from one store.
  template <Offset First>
  [[gnu::always_inline]] static void rest(bool adds, Out* out, const In*... in) {
    constexpr Offset left = row.size.most - First;
    constexpr Offset fitting = width == 1 ? 1 : widest<Out, left>;
    constexpr Offset lanes = width == 1 || Way == Widths::one ? width
                             : Way == Widths::cheap           ? fitting
                                                              : std::max(fitting, narrowest<Out>);
    constexpr Offset whole = left / lanes * lanes;
    if constexpr (left < lanes) {
      piece<lanes, left>(First, adds, out, in...);
    } else {
      // Only a few vectors of a cheap op are worth their code.
      constexpr Offset group = lanes == 1 ? 1 : std::min<Offset>(left / lanes, Way == Widths::cheap ? 8 : 2);
      constexpr Offset end = First + whole / (group * lanes) * group * lanes;
      for (Offset i = First; i < end; i += group * lanes)
        pieces<lanes>(i, std::make_integer_sequence<Offset, group>{}, adds, out, in...);
      pieces<lanes>(end, std::make_integer_sequence<Offset, whole / lanes % group>{}, adds, out, in...);
    }
    if constexpr (left >= lanes && whole < left) rest<First + whole>(adds, out, in...);
  }
};

template <class F, Widths Way, Axes Loops, Adds Mode, class Out, class... In>
struct MapOf : Map<F, Way, Loops, Mode, Out, std::index_sequence_for<In...>, In...> {};

/// With no strides in its input, it is a fill.
template <Axes Loops, Adds Mode, class T>
struct Copy : MapOf<Identity, Widths::cheap, Loops, Mode, T, T> {};

}  // namespace tgraph::detail::fixed
