// The optimizer's two passes over coalesced buffers, the update and the norm for clipping, each beside a
// plain reference.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <span>
#include <tgraph/core/executor.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/optim/rules.hpp>
#include <tgraph/optim/segment.hpp>
#include <utility>

namespace tgraph::detail::cpu {

/// Room for an element's state; an array cannot be empty.
template <class Rule>
inline constexpr std::size_t slot_room = std::max(Rule::slots, 1);

template <class T, UpdateRule Rule>
void sweep_reference(const Rule& rule, Index step, double gradient_scale, T* weights, const T* gradients,
                     T* state, Index state_stride, std::span<const Segment> segments) {
  for (const Segment& segment : segments) {
    const auto update = rule.template at_step<T>(step, segment.decay);
    for (Index i = segment.offset; i < segment.offset + segment.count; ++i) {
      T slots[slot_room<Rule>] = {};
      for (int s = 0; s < Rule::slots; ++s) slots[s] = state[s * state_stride + i];
      update(weights[i], gradients[i] * static_cast<T>(gradient_scale), slots);
      for (int s = 0; s < Rule::slots; ++s) state[s * state_stride + i] = slots[s];
    }
  }
}

/// One step of one rule, over any range of the buffers.
template <class T, class Rule, class Arch>
struct Sweep {
  using Batch = xsimd::batch<T, Arch>;
  using Update = decltype(std::declval<const Rule&>().template at_step<T>(1, true));
  using Slots = std::make_integer_sequence<int, Rule::slots>;
  static constexpr Index lanes = Batch::size;

  T scale;
  T* weights;
  const T* gradients;
  T* state;
  Index stride;

  void range(const Update& update, Index begin, Index end) const {
    const Index tail = end - (end - begin) % lanes;
    batches(update, begin, tail, Slots{});
    if (tail < end) padded(update, tail, end - tail);
  }

  // Every element goes through this one loop. Inlined, each copy could have different products fused into
  // its sums, and an element's last bit would depend on where it lies.
  template <int... Slot>
  [[gnu::noinline]] void batches(const Update& shared_update, Index begin, Index end,
                                 std::integer_sequence<int, Slot...>) const {
    // Stores cannot alias local copies, so these stay in registers.
    const Sweep at = *this;
    const Update update = shared_update;
    for (Index i = begin; i < end; i += lanes) {
      Batch weight = Batch::load_unaligned(at.weights + i);
      Batch slots[slot_room<Rule>] = {Batch::load_unaligned(at.state + Slot * at.stride + i)...};
      update(weight, Batch::load_unaligned(at.gradients + i) * at.scale, slots);
      weight.store_unaligned(at.weights + i);
      (slots[Slot].store_unaligned(at.state + Slot * at.stride + i), ...);
    }
  }

  // Spare lanes repeat the last element, so that they raise no floating-point exception of their own.
  void padded(const Update& update, Index begin, Index count) const {
    T weight[Batch::size];
    T gradient[Batch::size];
    T slots[slot_room<Rule> * Batch::size];
    for (Index lane = 0; lane < lanes; ++lane) {
      const Index i = begin + std::min(lane, count - 1);
      weight[lane] = weights[i];
      gradient[lane] = gradients[i];
      for (int s = 0; s < Rule::slots; ++s) slots[s * lanes + lane] = state[s * stride + i];
    }
    Sweep{scale, weight, gradient, slots, lanes}.batches(update, 0, lanes, Slots{});
    for (Index lane = 0; lane < count; ++lane) {
      weights[begin + lane] = weight[lane];
      for (int s = 0; s < Rule::slots; ++s) state[s * stride + begin + lane] = slots[s * lanes + lane];
    }
  }
};

/// Calls `visit(begin, end, decay)` for each part of a segment that lies within [begin, end).
template <class Visit>
void for_each_overlap(std::span<const Segment> segments, Index begin, Index end, const Visit& visit) {
  auto segment = std::ranges::lower_bound(segments, begin, {}, &Segment::offset);
  // Of those that start earlier, only the last with any elements can reach in.
  while (segment != segments.begin()) {
    if ((--segment)->count > 0) break;
  }
  for (; segment != segments.end() && segment->offset < end; ++segment) {
    const Index from = std::max(begin, segment->offset);
    const Index to = std::min(end, segment->offset + segment->count);
    if (from < to) visit(from, to, segment->decay);
  }
}

/// Takes step number `step`, counted from 1, for every element of `segments`, with its gradient multiplied
/// by `gradient_scale`. Slot s of element i is `state[s * state_stride + i]`. An element's result does not
/// depend on its position, on the segment boundaries or on the number of workers.
template <class T, UpdateRule Rule, class Arch = xsimd::default_arch>
void sweep(const Rule& rule, Index step, double gradient_scale, T* weights, const T* gradients, T* state,
           Index state_stride, std::span<const Segment> segments, Executor& executor) {
  rule.validate();
  if (step < 1) fail("tgraph: the optimizer is asked for step ", step, "; steps count from 1.");
  while (!segments.empty() && segments.back().count == 0) segments = segments.first(segments.size() - 1);
  if (segments.empty()) return;

  const Sweep<T, Rule, Arch> kernel{static_cast<T>(gradient_scale), weights, gradients, state, state_stride};
  const auto plain = rule.template at_step<T>(step, false);
  const auto decayed = rule.template at_step<T>(step, true);

  // Tasks are ranges of the buffer, not segments, so one huge tensor and many tiny ones spread alike. A task
  // is long enough to repay its dispatch and the prefetcher's start, and its edges split no cache line.
  constexpr Index line = alignment / Index{sizeof(T)};
  constexpr Index shortest = Index{1} << 13;
  constexpr Index longest = Index{1} << 18;
  const Index begin = segments.front().offset / line * line;
  const Index length = segments.back().offset + segments.back().count - begin;
  const Index block = std::clamp(round_up(length / (8 * Index{executor.workers()}), line), shortest, longest);
  executor.for_each(ceil_div(length, block), [&](Index task, int) {
    for_each_overlap(
        segments, begin + task * block, begin + (task + 1) * block,
        [&](Index from, Index to, bool decay) { kernel.range(decay ? decayed : plain, from, to); });
  });
}

template <class T>
double square_norm_reference(const T* data, Index count) {
  double total = 0;
  for (Index i = 0; i < count; ++i) total += double{data[i]} * double{data[i]};
  return total;
}

template <class T, class Arch>
double square_norm_block(const T* data, Index count) {
  using Wide = xsimd::batch<double, Arch>;
  constexpr Index lanes = Wide::size;
  const auto add_squares = [](const T* from, Wide& low, Wide& high) {
    std::array<Wide, 2> pair;
    if constexpr (std::same_as<T, double>) {
      pair = {Wide::load_unaligned(from), Wide::load_unaligned(from + lanes)};
    } else {
      pair = xsimd::widen(xsimd::batch<T, Arch>::load_unaligned(from));
    }
    low += pair[0] * pair[0];
    high += pair[1] * pair[1];
  };
  // Four independent sums hide the latency of addition.
  Wide a(0.0), b(0.0), c(0.0), d(0.0);
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    add_squares(data + i, a, b);
    add_squares(data + i + 2 * lanes, c, d);
  }
  return xsimd::reduce_add((a + b) + (c + d)) + square_norm_reference(data + i, count - i);
}

/// The sum of squares, taken in double, where no square of an f32 overflows or rounds. The blocks depend on
/// `count` alone, so the number of workers does not change the result.
template <class T, class Arch = xsimd::default_arch>
double square_norm(const T* data, Index count, Executor& executor) {
  constexpr Index most_blocks = 1024;
  constexpr Index shortest = Index{1} << 15;
  const Index block = std::max(shortest, round_up(ceil_div(count, most_blocks), alignment));
  const Index blocks = ceil_div(count, block);
  double sums[most_blocks];
  executor.for_each(blocks, [&](Index task, int) {
    sums[task] = square_norm_block<T, Arch>(data + task * block, std::min(block, count - task * block));
  });
  return std::accumulate(sums, sums + blocks, 0.0);
}

}  // namespace tgraph::detail::cpu
