// The arithmetic of a reduction: folds a tile of terms into one running total for each output.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <limits>
#include <tgraph/comm/combine.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/move.hpp>
#include <tgraph/cpu/shuffle.hpp>
#include <tgraph/cpu/simd.hpp>
#include <utility>

namespace tgraph::detail::cpu::strided {

template <class T, Reduction R>
struct Monoid {
  static_assert(R != Reduction::none && !std::same_as<T, bool>);
  using Limits = std::numeric_limits<T>;

  /// Only short blocks are summed in f32, so the error does not grow with the length.
  using Total = std::conditional_t<R == Reduction::sum && std::floating_point<T>, f64, T>;

  static constexpr T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  static constexpr T identity = R == Reduction::sum       ? T{0}
                                : R == Reduction::product ? T{1}
                                : R == Reduction::max     ? lowest
                                                          : highest;

  template <class V>
  static V combine(V a, V b) {
    return comm::combined<R>(a, b);
  }

  template <class Arch>
  static xsimd::batch<T, Arch> combine(xsimd::batch<T, Arch> a, xsimd::batch<T, Arch> b) {
    if constexpr (R == Reduction::sum) {
      return a + b;
    } else if constexpr (R == Reduction::product) {
      return a * b;
    } else if constexpr (std::integral<T>) {
      return R == Reduction::max ? xsimd::max(a, b) : xsimd::min(a, b);
    } else {
      return xsimd::select((R == Reduction::max ? b > a : b < a) | xsimd::isnan(b), b, a);
    }
  }
};

/// Where a tile's terms lie: in[0] alone, or in[0] * in[1].
template <class T>
struct Terms {
  const T* in[2];
  Index outputs;
  Index depth;
  Index across[2];  // from one output to the next
  Index along[2];   // from one term of an output to the next
};

/// With `Adjacent`, every input has stride 1 in the direction that vectors take.
template <class T, Reduction R, class Arch, bool Product, bool Adjacent>
class Fold {
  using Op = Monoid<T, R>;
  using Total = typename Op::Total;
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  /// Vectors run along the terms of one output.
  static void rows(const Terms<T>& shared_terms, Total* totals) {
    constexpr Index block = 128 * lanes;
    const Terms<T> terms = shared_terms;
    for (Index j = 0; j < terms.outputs; ++j) {
      const Line line{terms.in[0] + j * terms.across[0], terms.in[1] + j * terms.across[1], terms.along[0],
                      terms.along[1]};
      Total total = totals[j];
      for (Index i = 0; i < terms.depth; i += block) {
        total = Op::combine(total, Total{run(line, i, std::min(i + block, terms.depth))});
      }
      totals[j] = total;
    }
  }

  /// Vectors run across outputs. A few rows advance together, which the prefetcher can still follow.
  static void columns(const Terms<T>& shared_terms, Total* totals) {
    constexpr Index block = 8;
    const Terms<T> terms = shared_terms;
    const auto row = [&](Index i) {
      return Line{terms.in[0] + i * terms.along[0], terms.in[1] + i * terms.along[1], terms.across[0],
                  terms.across[1]};
    };
    for (Index first = 0; first < terms.depth; first += block) {
      const Index end = std::min(first + block, terms.depth);
      Index j = 0;
      for (; j + 2 * lanes <= terms.outputs; j += 2 * lanes) {
        Vector low(Op::identity), high(Op::identity);
        for (Index i = first; i < end; ++i) {
          low = row(i).fold(low, j);
          high = row(i).fold(high, j + lanes);
        }
        merge(totals + j, low);
        merge(totals + j + lanes, high);
      }
      if (j + lanes <= terms.outputs) {
        Vector part(Op::identity);
        for (Index i = first; i < end; ++i) part = row(i).fold(part, j);
        merge(totals + j, part);
        j += lanes;
      }
      for (; j < terms.outputs; ++j) {
        T part = Op::identity;
        for (Index i = first; i < end; ++i) part = Op::combine(part, row(i).term(j));
        totals[j] = Op::combine(totals[j], Total{part});
      }
    }
  }

 private:
  struct Line {
    const T* a;
    const T* b;
    Index a_step;
    Index b_step;

    [[nodiscard]] T term(Index i) const {
      const T x = a[Adjacent ? i : i * a_step];
      if constexpr (Product) return x * b[Adjacent ? i : i * b_step];
      return x;
    }

    /// `part` with the vector of terms from `i` on.
    [[nodiscard, gnu::always_inline]] Vector fold(Vector part, Index i) const {
      if constexpr (Product) return xsimd::fma(load(a, a_step, i), load(b, b_step, i), part);
      return Op::combine(part, load(a, a_step, i));
    }
  };

  static Vector load(const T* from, Index step, Index i) {
    if (Adjacent || step == 1) return Vector::load_unaligned(from + i);
    if (step == 0) return Vector(*from);
    return [&]<std::size_t... Lane>(std::index_sequence<Lane...>) {
      return Vector(from[(i + Index{Lane}) * step]...);
    }(std::make_index_sequence<Vector::size>{});
  }

  [[gnu::always_inline]] static T run(const Line& line, Index i, Index end) {
    // Four independent parts hide the latency of one.
    Vector a(Op::identity);
    if (i + 4 * lanes <= end) {
      Vector b = a, c = a, d = a;
      for (; i + 4 * lanes <= end; i += 4 * lanes) {
        a = line.fold(a, i);
        b = line.fold(b, i + lanes);
        c = line.fold(c, i + 2 * lanes);
        d = line.fold(d, i + 3 * lanes);
      }
      a = Op::combine(Op::combine(a, b), Op::combine(c, d));
    }
    for (; i + lanes <= end; i += lanes) a = line.fold(a, i);
    T total = across_lanes<Vector::size / 2>(a);
    for (; i < end; ++i) total = Op::combine(total, line.term(i));
    return total;
  }

  template <std::size_t Width>
  [[gnu::always_inline]] static T across_lanes(Vector x) {
    if constexpr (Width == 0) {
      return x.first();
    } else {
      const Vector swapped = swap_lanes<Width>(x, std::make_index_sequence<Vector::size>{});
      return across_lanes<Width / 2>(Op::combine(x, swapped));
    }
  }

  static void merge(Total* totals, Vector part) {
    if constexpr (std::same_as<Total, T>) {
      Op::combine(Vector::load_unaligned(totals), part).store_unaligned(totals);
    } else {
      using Wide = xsimd::batch<Total, Arch>;
      const auto [low, high] = xsimd::widen(part);
      (Wide::load_unaligned(totals) + low).store_unaligned(totals);
      (Wide::load_unaligned(totals + Wide::size) + high).store_unaligned(totals + Wide::size);
    }
  }
};

}  // namespace tgraph::detail::cpu::strided
