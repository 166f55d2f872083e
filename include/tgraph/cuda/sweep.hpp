// The optimizer's passes on the device, from the rules' scalar definitions. The norm stays there: the sweep
// itself works out the clipping, and whether to skip the step.
#pragma once

#include <cmath>
#include <tgraph/cuda/thread.hpp>
#include <tgraph/optim/outcome.hpp>
#include <tgraph/optim/rule.hpp>
#include <tgraph/optim/segment.hpp>

namespace tgraph::detail::cuda {

/// A segment is cut into pieces of at most this many elements, one for each block.
inline constexpr Index piece_size = 1 << 13;
inline constexpr int sweep_threads = 256;

struct SharedSums {
  double first[sweep_threads], second[sweep_threads];
};

/// A block's sum of squares of gradients.
template <class T>
struct PieceNorms {
  static constexpr int threads = sweep_threads;
  using Shared = SharedSums;

  const Segment* pieces;
  Index count;
  double* sums;

  [[nodiscard]] Index blocks() const { return count; }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const T* const gradients = reinterpret_cast<const T*>(pieces[block.index].gradients);
    const Index length = pieces[block.index].count;
    block.each([&](int thread) {
      double sum = 0;
      for (Index i = thread; i < length; i += threads) sum += double{gradients[i]} * double{gradients[i]};
      shared.first[thread] = sum;
    });
    Fold<double>{Reduction::sum}.across(block, shared.first, threads);
    block.each([&](int thread) {
      if (thread == 0) sums[block.index] = shared.first[0];
    });
  }
};

/// Pieces [first, end).
struct PieceRun {
  Index first, end;
};

/// For each run, and each of the `width` sums that a piece has, their total.
struct RunTotals {
  static constexpr int threads = sweep_threads;
  using Shared = SharedSums;

  const PieceRun* runs;
  Index count;
  int width;
  const double* sums;
  double* totals;

  [[nodiscard]] Index blocks() const { return count * width; }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const PieceRun run = runs[block.index / width];
    block.each([&](int thread) {
      double sum = 0;
      for (Index i = run.first + thread; i < run.end; i += threads)
        sum += sums[i * width + block.index % width];
      shared.first[thread] = sum;
    });
    Fold<double>{Reduction::sum}.across(block, shared.first, threads);
    block.each([&](int thread) {
      if (thread == 0) totals[block.index] = shared.first[0];
    });
  }
};

/// A master counts for as long as it rounds to its weight.
template <class T>
TGRAPH_HOST_DEVICE T master_of(const Segment& piece, DType stored, Index i) {
  const T master = reinterpret_cast<const T*>(piece.weights)[i];
  if constexpr (std::same_as<T, f32>) {
    if (piece.stored == nullptr) return master;
    const std::uint16_t rounded = stored == DType::bf16 ? bf16(master).bits : f16(master).bits;
    const std::uint16_t weight = stored == DType::bf16 ? reinterpret_cast<const bf16*>(piece.stored)[i].bits
                                                       : reinterpret_cast<const f16*>(piece.stored)[i].bits;
    if (rounded != weight) return load<f32>(piece.stored, stored, i);
  }
  return master;
}

struct Reconcile {
  const Segment* pieces;
  DType stored;

  TGRAPH_HOST_DEVICE void operator()(Index at) const {
    const Segment& piece = pieces[at / piece_size];
    const Index i = at % piece_size;
    if (i < piece.count) reinterpret_cast<f32*>(piece.weights)[i] = master_of<f32>(piece, stored, i);
  }
};

/// What a sweep reads that a recording must not fix. A piece's `lag` is its number among these.
template <class T, class Rule>
struct SweepSettings {
  using Update = decltype(std::declval<const Rule&>().template at_step<T>(1, true));
  Update plain, decayed;
  Rule rule;
  StepSoFar so_far;
  double clip;
};

struct SweepBuffers {
  const Segment* pieces;
  Index count;
  Index stride;
  DType stored;
  const void* settings;
  const StepBlock* step;
  BatchOutcome outcome;
  double* sums;          // if set, a layerwise rule only measures: two for each piece
  const double* totals;  // two for each tensor
};

template <class T, class Rule>
struct Sweep : SweepBuffers {
  static constexpr int threads = sweep_threads;
  static constexpr int slots = static_cast<int>(Rule::state.size());
  static constexpr int at_once = 4;  // elements that a thread reads before it writes any, to keep memory busy
  using Shared = SharedSums;

  [[nodiscard]] Index blocks() const { return count; }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Segment piece = pieces[block.index];
    const auto& given = static_cast<const SweepSettings<T, Rule>*>(settings)[piece.lag];
    const StepDecision decision = given.so_far.decide(outcome, std::sqrt(*outcome.square_norm));
    if (!decision.updates || step->has_fault != 0) return;
    const auto scale = static_cast<T>(decision.unscale * clip_factor(decision.norm, given.clip));
    T rate = 0;
    if constexpr (LayerwiseRule<Rule>) {
      if (sums == nullptr)
        rate = static_cast<T>(
            given.rule.rate(std::sqrt(totals[2 * piece.tensor]), std::sqrt(totals[2 * piece.tensor + 1])));
    }
    const auto update = piece.decay ? given.decayed : given.plain;
    block.each([&](int thread) {
      shared.first[thread] = shared.second[thread] = 0;
      for (Index i = thread; i < piece.count; i += Index{threads} * at_once)
        sweep(piece, i, update, scale, rate, shared.first[thread], shared.second[thread]);
    });
    if (!LayerwiseRule<Rule> || sums == nullptr) return;
    Fold<double>{Reduction::sum}.across(block, shared.first, threads);
    Fold<double>{Reduction::sum}.across(block, shared.second, threads);
    block.each([&](int thread) {
      if (thread < 2) sums[2 * block.index + thread] = thread == 0 ? shared.first[0] : shared.second[0];
    });
  }

 private:
  TGRAPH_HOST_DEVICE void sweep(const Segment& piece, Index first, const auto& update, T scale,
                                [[maybe_unused]] T rate, [[maybe_unused]] double& of_weights,
                                [[maybe_unused]] double& of_directions) const {
    T* const state = reinterpret_cast<T*>(piece.state);
    T weight[at_once] = {}, gradient[at_once] = {}, kept[at_once][slots > 0 ? slots : 1] = {};
    TGRAPH_UNROLL
    for (int k = 0; k < at_once; ++k) {
      const Index i = first + k * threads;
      if (i >= piece.count) continue;
      weight[k] = master_of<T>(piece, stored, i);
      gradient[k] = reinterpret_cast<const T*>(piece.gradients)[i] * scale;
      for (int s = 0; s < slots; ++s) kept[k][s] = state[s * stride + i];
    }
    TGRAPH_UNROLL
    for (int k = 0; k < at_once; ++k) {
      const Index i = first + k * threads;
      if (i >= piece.count) continue;
      if constexpr (LayerwiseRule<Rule>) {
        const T direction = update(weight[k], gradient[k], kept[k]);
        if (sums != nullptr) {
          of_weights += double{weight[k]} * double{weight[k]};
          of_directions += double{direction} * double{direction};
          continue;
        }
        weight[k] -= rate * direction;
      } else {
        update(weight[k], gradient[k], kept[k]);
      }
      reinterpret_cast<T*>(piece.weights)[i] = weight[k];
      if (piece.stored != nullptr) store<T>(piece.stored, stored, i, weight[k], false);
      for (int s = 0; s < slots; ++s) state[s * stride + i] = kept[k][s];
    }
  }
};

}  // namespace tgraph::detail::cuda
