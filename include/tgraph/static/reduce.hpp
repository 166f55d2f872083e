// Products and reductions for a nest of constants. A tile of outputs stays in registers while all its terms
// pass by, and nothing is packed.
#pragma once

#include <limits>
#include <tgraph/ops/math.hpp>
#include <tgraph/static/lanes.hpp>

namespace tgraph::detail::fixed {

/// The loops of a reduction, by their parts.
struct Tiling {
  Axes outer;  // of the outputs, around the tiles
  Axis rows, columns;
  Axes terms;  // around `depth`
  Axis depth;
  bool has_vectors = false;
  bool is_along = false;  // they run along the depth, and not across the columns

  /// `least` and `most` are the lanes of a vector.
  constexpr Tiling(const Axes& loops, Offset least, Offset most) {
    for (int i = 0; i < loops.count; ++i) (loops[i].step.out == 0 ? terms : outer).add(loops[i]);
    const auto lanes = [&](const Axis& axis) {
      const auto [a, b, addend] = axis.step.in;
      const bool fits = most > 1 && axis.size.slot == 0 && axis.size.most >= least && std::min(a, b) >= 0 &&
                        std::max(a, b) == 1;
      return fits ? std::min(axis.size.most, most) : 0;
    };
    const int across = best(outer, lanes), along = best(terms, lanes);
    has_vectors = across >= 0 || along >= 0;
    is_along = along >= 0 && (across < 0 || lanes(terms[along]) > lanes(outer[across]));
    const auto constant = [](const Axis& axis) {
      return axis.size.slot == 0 ? std::min<Offset>(axis.size.most, 16) : 0;
    };
    columns = outer.take(has_vectors && !is_along ? across : best(outer, constant));
    depth = terms.take(is_along ? along : best(terms, constant));
    // Rows share what is loaded for the columns.
    const auto shares = [&](const Axis& axis) {
      const bool does = (axis.step.in[0] == 0 && columns.step.in[0] != 0) ||
                        (axis.step.in[1] == 0 && columns.step.in[1] != 0);
      return does && !is_along ? std::min<Offset>(axis.size.most, 16) : 0;
    };
    rows = outer.take(best(outer, shares));
  }

 private:
  /// The innermost of those with the highest score; -1 if all have 0.
  static constexpr int best(const Axes& axes, const auto& score) {
    int found = -1;
    for (int i = 0; i < axes.count; ++i) {
      if (score(axes[i]) >= (found < 0 ? 1 : score(axes[found]))) found = i;
    }
    return found;
  }
};

/// What the terms are.
enum class Terms : std::uint8_t { plain, products, products_and_addend };

/// out (+)= the sum, product, maximum or minimum of in[0], or the sum of in[0] * in[1], over the loops that
/// `out` lacks. An addend is in[2]. `out` overlaps no input.
template <class T, Reduction R, Terms Kind, Axes Loops, Adds Mode>
class Reduce {
 public:
  static constexpr Index work = Loops.points();

  [[gnu::always_inline]] static void run(Slots slots, bool adds, T* out, const T* a, const T* b,
                                         const T* addend) {
    const Tensors tensors{slots, adds, out, a, b, addend};
    for_each_point<plan.outer>(
        slots, {}, [&](const Strides& at) __attribute__((always_inline)) { from_column<0>(tensors, at); });
  }

 private:
  using Combine =
      std::conditional_t<R == Reduction::sum, Add,
                         std::conditional_t<R == Reduction::product, Mul,
                                            std::conditional_t<R == Reduction::max, Maximum, Minimum>>>;
  using Limits = std::numeric_limits<T>;
  static constexpr T identity = R == Reduction::sum       ? T{0}
                                : R == Reduction::product ? T{1}
                                : R == Reduction::max
                                    ? (Limits::has_infinity ? -Limits::infinity() : Limits::lowest())
                                    : (Limits::has_infinity ? Limits::infinity() : Limits::max());
  static constexpr Tiling plan{Loops, narrowest<T>, widest<T>};
  /// The registers for sums. Two multiply-adds start in each cycle and take four, so eight keep a core busy.
  /// Integers take one: a compiler vectorizes their sums itself, and g++ 12 gets several at once wrong.
  static constexpr Offset registers = !std::floating_point<T> ? 1
                                      : !plan.has_vectors     ? 8
                                      : widest<f32> == 16     ? 24
                                                              : 12;

  struct Tensors {
    Slots slots;
    bool adds;
    T* out;
    const T *a, *b, *addend;
  };

  /// Covers the columns from `First` on, with ever smaller tiles.
  template <Offset First>
  [[gnu::always_inline]] static void from_column(const Tensors& tensors, const Strides& at) {
    constexpr Offset left = plan.columns.size.most - First;
    constexpr Offset length = plan.is_along ? plan.depth.size.most : left;
    constexpr Offset width = plan.has_vectors ? widest<T, length> : 1;
    constexpr Offset each = plan.is_along ? 1 : width, all = left / each;
    constexpr Offset room =
        plan.is_along ? width : std::max(registers / plan.rows.size.most, registers / 6 + (registers < 12));
    constexpr Offset count = plan.is_along ? std::min(all, room) : ceil_div(all, ceil_div(all, room));
    constexpr Offset end = First + all / count * count * each;
    for (Offset j = First; j < end; j += count * each)
      cover_rows<count, width>(tensors, at.after(j, plan.columns.step));
    if constexpr (end < plan.columns.size.most) from_column<end>(tensors, at);
  }

  template <Offset Count, Offset Width>
  [[gnu::always_inline]] static void cover_rows(const Tensors& tensors, const Strides& at) {
    constexpr Offset most = plan.rows.size.most;
    constexpr Offset height = ceil_div(most, ceil_div(most, std::clamp<Offset>(registers / Count, 1, 8)));
    constexpr Offset last = plan.rows.size.slot == 0 ? most % height : std::min<Offset>(height - 1, 1);
    const Offset rows = plan.rows.size(tensors.slots);
    Offset i = 0;
    for (; i + height <= rows; i += height)
      Tile<height, Count, Width>::run(tensors, at.after(i, plan.rows.step));
    if constexpr (last > 0) {
      for (; i < rows; i += last) Tile<last, Count, Width>::run(tensors, at.after(i, plan.rows.step));
    }
  }

  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <Offset Rows, Offset Count, Offset Width>
  struct Tile {
    using L = Lanes<T, Width>;
    using Vector = typename L::Vector;
    static constexpr Strides lane = plan.is_along ? plan.depth.step : plan.columns.step;
    static constexpr Offset outputs = Rows * Count, pace = plan.is_along ? Width : 1;
    static constexpr Offset steps = plan.depth.size.most / pace;
    /// A small tile sums its terms in several parts, which hide each other's latency.
    static constexpr Offset parts =
        outputs >= 8 ? 1 : std::clamp<Offset>(std::min(registers / outputs, steps / 2), 1, 4);
    static constexpr Offset end = steps / parts * parts * pace, half = (parts + 1) / 2 * outputs;
    /// A long sum sets what it has aside after each `block` steps, so that it does not round its terms away.
    static constexpr Offset block = [] {
      const Index all = plan.terms.points() * (steps / parts);
      Index size = 256;
      while (size * size < all) size *= 2;
      return R == Reduction::sum && std::floating_point<T> && all > 1024 ? static_cast<Offset>(size) : 0;
    }();
    static constexpr bool starts_at_addend = Kind == Terms::products_and_addend && !plan.is_along;

    [[gnu::always_inline]] static Strides output(const Strides& at, Offset n) {
      return at.after(n / Count, plan.rows.step).after(n % Count * (Width / pace), plan.columns.step);
    }

    template <Offset W, Strides Lane = lane>
    [[gnu::always_inline]] static auto with_term(typename Lanes<T, W>::Vector sum, const Tensors& tensors,
                                                 const Strides& at) {
      const auto x = Lanes<T, W>::template load<Lane.in[0]>(tensors.a + at.in[0]);
      if constexpr (Kind == Terms::plain) {
        return Combine::template apply<T>(sum, x);
      } else {
        return Lanes<T, W>::multiply_add(x, Lanes<T, W>::template load<Lane.in[1]>(tensors.b + at.in[1]),
                                         sum);
      }
    }

    /// Takes a term into each of the first `Parts` parts.
    template <Offset Parts>
    [[gnu::always_inline]] static void step(Vector* sums, const Tensors& tensors, const Strides& at) {
#pragma GCC unroll 32
      for (Offset n = 0; n < Parts * outputs; ++n)
        sums[n] = with_term<Width>(sums[n], tensors,
                                   output(at.after(n / outputs * pace, plan.depth.step), n % outputs));
    }

    [[gnu::always_inline]] static void take_terms(Vector* sums, const Tensors& tensors,
                                                  const Strides& first) {
      for_each_point<plan.terms>(tensors.slots, first, [&](const Strides& at) __attribute__((always_inline)) {
        if constexpr (Width > 1 && steps * outputs <= 32) {
#pragma GCC unroll 32
          for (Offset k = 0; k < end; k += parts * pace)
            step<parts>(sums, tensors, at.after(k, plan.depth.step));
        } else {
          for (Offset k = 0; k < end; k += parts * pace)
            step<parts>(sums, tensors, at.after(k, plan.depth.step));
        }
        if constexpr (steps % parts != 0) step<steps % parts>(sums, tensors, at.after(end, plan.depth.step));
      });
    }

    [[gnu::always_inline]] static void take_in_blocks(Vector* sums, const Tensors& tensors,
                                                      const Strides& first) {
      Vector aside[std::size_t{parts * outputs}];
      std::ranges::fill(aside, Vector(T{0}));
      Offset room = block;
      for_each_point<plan.terms>(tensors.slots, first, [&](const Strides& at) __attribute__((always_inline)) {
        for (Offset k = 0; k < end; k += parts * pace) {
          step<parts>(sums, tensors, at.after(k, plan.depth.step));
          if (--room > 0) continue;
          room = block;
#pragma GCC unroll 32
          for (Offset n = 0; n < parts * outputs; ++n) aside[n] += std::exchange(sums[n], Vector(T{0}));
        }
        if constexpr (steps % parts != 0) step<steps % parts>(sums, tensors, at.after(end, plan.depth.step));
      });
#pragma GCC unroll 32
      for (Offset n = 0; n < parts * outputs; ++n) sums[n] += aside[n];
    }

    [[gnu::always_inline]] static void run(const Tensors& tensors, const Strides& first) {
      Vector sums[std::size_t{parts * outputs}];
#pragma GCC unroll 32
      for (Offset n = 0; n < parts * outputs; ++n) {
        sums[n] = Vector(identity);
        if constexpr (starts_at_addend) {
          if (n < outputs) sums[n] = L::template load<lane.in[2]>(tensors.addend + output(first, n).in[2]);
        }
      }
      if constexpr (block > 0) {
        take_in_blocks(sums, tensors, first);
      } else {
        take_terms(sums, tensors, first);
      }
      if constexpr (parts > 1) {
#pragma GCC unroll 32
        for (Offset n = half; n < parts * outputs; ++n)
          sums[n - half] = Combine::template apply<T>(sums[n - half], sums[n]);
#pragma GCC unroll 32
        for (Offset n = outputs; n < half; ++n)
          sums[n - outputs] = Combine::template apply<T>(sums[n - outputs], sums[n]);
      }
      if constexpr (!plan.is_along) {
#pragma GCC unroll 32
        for (Offset n = 0; n < outputs; ++n)
          put<T, Width, lane.out, Mode>(tensors.out + output(first, n).out, sums[n], tensors.adds);
      } else if constexpr (R == Reduction::sum && outputs == Width) {
        finish<Width>(L::totals(sums), tensors, first);
      } else {
#pragma GCC unroll 32
        for (Offset n = 0; n < outputs; ++n)
          finish<1>(L::template across<R>(sums[n]), tensors, output(first, n));
      }
    }

    /// Stores `W` outputs, with the terms that filled no vector along the depth.
    template <Offset W>
    [[gnu::always_inline]] static void finish(typename Lanes<T, W>::Vector sum, const Tensors& tensors,
                                              const Strides& first) {
      constexpr Strides next = plan.columns.step;
      using Row = Lanes<T, W>;
      if constexpr (steps * pace < plan.depth.size.most) {
        for_each_point<plan.terms>(
            tensors.slots, first, [&](const Strides& start) __attribute__((always_inline)) {
              for (Offset k = steps * pace; k < plan.depth.size.most; ++k)
                sum = with_term<W, next>(sum, tensors, start.after(k, plan.depth.step));
            });
      }
      if constexpr (Kind == Terms::products_and_addend)
        sum += Row::template load<next.in[2]>(tensors.addend + first.in[2]);
      put<T, W, next.out, Mode>(tensors.out + first.out, sum, tensors.adds);
    }
  };
};

}  // namespace tgraph::detail::fixed
