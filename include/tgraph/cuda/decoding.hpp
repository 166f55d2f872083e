// Kernels that pick from a line, with a block for each line, and the one that adds tokens to a cache.
#pragma once

#include <bit>
#include <cmath>
#include <tgraph/cuda/elementwise.hpp>
#include <tgraph/device/decoding.hpp>
#include <tgraph/graph/table.hpp>

namespace tgraph::detail::cuda {

/// Copies in[0] to the row of the result that in[1] names, unless that is negative.
struct PutRows {
  Walk<> walk;
  Tensors tensors;
  Index pitch;

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    Offsets at = walk.at(point);
    const i64 row = tensors.read<i64>(1, at);
    at.out += row * pitch;
    if (row >= 0) tensors.write(at, tensors.read<f32>(0, at));
  }
};

template <class T>
struct BlockForEachLine {
  static constexpr int threads = 256;

  Walk<> starts;
  Tensors tensors;
  Index count, step;

  explicit BlockForEachLine(const LineSet& lines)
      : starts(walk_of(lines.starts)), tensors(lines.starts), count(lines.count), step(lines.step) {}

  [[nodiscard]] Index blocks() const { return starts.points; }

  [[nodiscard]] TGRAPH_HOST_DEVICE T element(const Offsets& at, Index i) const {
    return static_cast<const T*>(tensors.in[0])[at.in[0] + i * step];
  }

  /// The index of the largest element that comes after the one at `previous`, or of all if that is `none`.
  /// NaN is the largest, and of equal ones the lower index comes first. `found` is shared, with one for each
  /// thread.
  template <class Block>
  TGRAPH_HOST_DEVICE Index next_largest(Block& block, Index* found, const Offsets& at, Index previous) const {
    const auto precedes = [&](Index i, Index j) {
      if (i == none || j == none) return j == none;
      const T a = element(at, i), b = element(at, j);
      if ((a != a) != (b != b)) return a != a;  // NOLINT(misc-redundant-expression)
      return a > b || (!(a < b) && i < j);
    };
    block.each([&](int thread) {
      Index best = none;
      for (Index i = thread; i < count; i += threads) {
        if ((previous == none || precedes(previous, i)) && precedes(i, best)) best = i;
      }
      found[thread] = best;
    });
    for (int half = threads / 2; half > 0; half /= 2) {
      block.each([&](int thread) {
        if (thread < half && precedes(found[thread + half], found[thread]))
          found[thread] = found[thread + half];
      });
    }
    return read_by_all(block, found[0]);
  }

  /// The barrier keeps the next phase from writing over it before every thread has read it.
  template <class Block, class V>
  TGRAPH_HOST_DEVICE static V read_by_all(Block& block, const V& shared) {
    const V value = shared;
    block.each([](int /*thread*/) {});
    return value;
  }
};

/// A pass over the line for each element that it keeps.
template <class T>
struct Largest : BlockForEachLine<T> {
  struct Shared {
    Index found[BlockForEachLine<T>::threads];
  };

  Ranking kept;

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Offsets at = this->starts.at(block.index);
    T* const values = static_cast<T*>(this->tensors.out) + at.out;
    i64* const indices = const_cast<i64*>(static_cast<const i64*>(this->tensors.in[1])) + at.in[1];
    for (Index k = 0, index = none; k < kept.count; ++k) {
      index = this->next_largest(block, shared.found, at, index);
      block.each([&](int thread) {
        if (thread > 0) return;
        values[k * kept.value_step] = this->element(at, index);
        indices[k * kept.index_step] = index;
      });
    }
  }
};

/// It sorts nothing. Each token has a grade, which is higher for a likelier one, and each filter keeps the
/// tokens from some grade up, which a bisection finds.
struct Draw : BlockForEachLine<f32> {
  struct Shared {
    Index found[threads];
    double sums[threads];
  };

  Sampling how;
  f32* all_odds;  // [line, token]: how likely each is beside the likeliest

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Offsets at = starts.at(block.index);
    i64& chosen = static_cast<i64*>(tensors.out)[at.out];
    const Index best = next_largest(block, shared.found, at, none);
    const bool is_finite = best != none && std::abs(element(at, best)) <= std::numeric_limits<f32>::max();
    block.each([&](int thread) {
      if (thread == 0) chosen = is_finite ? best : -1;
    });
    if (!is_finite || how.temperature == 0) return;

    f32* const odds = all_odds + block.index * count;
    block.each([&](int thread) {
      for (Index i = thread; i < count; i += threads) {
        const double power = (double{element(at, i)} - double{element(at, best)}) / how.temperature;
        odds[i] = power < -1e3 ? 0 : std::exp(static_cast<f32>(power));
      }
    });
    const auto odds_of = [&](Index i) { return double{odds[i]}; };
    const auto one = [](Index /*i*/) { return 1.0; };
    Index least = 0;
    if (how.top_k > 0 && how.top_k < count)
      least = last_grade(block, shared, odds, least, static_cast<double>(how.top_k), one);
    if (how.top_p < 1) {
      const double wanted = how.top_p * total_from(block, shared, odds, least, odds_of);
      least = last_grade(block, shared, odds, least, wanted, odds_of);
    }

    // The draw goes through the tokens in their order, as on the CPU: first by runs, and then within one.
    const auto share = [&](Index i) {
      return grade(odds, i) >= least && odds_of(i) >= how.min_p ? odds_of(i) : 0.0;
    };
    const Index run = ceil_div(count, Index{threads});
    block.each([&](int thread) {
      double sum = 0;
      for (Index i = thread * run; i < (thread + 1) * run && i < count; ++i) sum += share(i);
      shared.sums[thread] = sum;
    });
    block.each([&](int thread) {
      if (thread > 0) return;
      double left = 0;
      for (const double sum : shared.sums) left += sum;
      left *= double{tensors.read<f32>(1, at)};
      Index i = 0;
      for (int k = 0; k < threads && left >= shared.sums[k]; ++k, i += run) left -= shared.sums[k];
      while (i < count && !((left -= share(i)) < 0)) ++i;
      if (i < count) chosen = i;
    });
  }

  /// Floats that are not negative are in the order of their bits. The lower index wins a tie.
  [[nodiscard]] TGRAPH_HOST_DEVICE Index grade(const f32* odds, Index i) const {
    return std::bit_cast<i32>(odds[i]) * count + (count - 1 - i);
  }

  /// The sum of `weight(i)` over the tokens whose grade is at least `least`.
  template <class Block, class Weight>
  TGRAPH_HOST_DEVICE double total_from(Block& block, Shared& shared, const f32* odds, Index least,
                                       const Weight& weight) const {
    block.each([&](int thread) {
      double sum = 0;
      for (Index i = thread; i < count; i += threads) sum += grade(odds, i) >= least ? weight(i) : 0.0;
      shared.sums[thread] = sum;
    });
    Fold<double>{Reduction::sum}.across(block, shared.sums, threads);
    return read_by_all(block, shared.sums[0]);
  }

  /// The highest grade, from `low` up, for which that sum reaches `wanted` and is not 0.
  template <class Block, class Weight>
  TGRAPH_HOST_DEVICE Index last_grade(Block& block, Shared& shared, const f32* odds, Index low, double wanted,
                                      const Weight& weight) const {
    for (Index high = (Index{std::bit_cast<i32>(1.0F)} + 1) * count; high - low > 1;) {
      const Index middle = low + (high - low) / 2;
      const double total = total_from(block, shared, odds, middle, weight);
      (total >= wanted && total > 0 ? low : high) = middle;
    }
    return low;
  }
};

}  // namespace tgraph::detail::cuda
