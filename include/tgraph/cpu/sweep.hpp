// The optimizer's pass over its buffers, beside a plain reference. Unscaling, clipping, decay, the update and
// the 16-bit copy are one sweep.
#pragma once

#include <cstring>
#include <tgraph/core/random.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/norm.hpp>
#include <tgraph/cpu/vector_math.hpp>
#include <tgraph/optim/rule.hpp>
#include <utility>

namespace tgraph::detail {

/// Sums of squares.
struct Norms {
  double weight = 0;
  double direction = 0;
};

struct SweepCall {
  const Segments* segments = nullptr;
  Index step = 1;
  double gradient_scale = 1;
  Executor* executor = nullptr;
  // A layerwise rule takes two sweeps. The first changes no weight or state, and fills `measured` for each
  // segment. The second reads `totals` for each tensor.
  Norms* measured = nullptr;
  const Norms* totals = nullptr;
};

namespace cpu {

/// Room for an element's state; an array cannot be empty.
template <class Rule>
inline constexpr std::size_t slot_room = std::max<std::size_t>(Rule::state.size(), 1);

template <class Rule>
double rate_for(const Rule& rule, const SweepCall& call, const Segment& segment) {
  if constexpr (LayerwiseRule<Rule>) {
    const Norms* norms = call.totals == nullptr ? nullptr : call.totals + segment.tensor;
    if (norms != nullptr) return rule.rate(std::sqrt(norms->weight), std::sqrt(norms->direction));
  }
  return 0;
}

/// For a rule that is not layerwise, and weights that are not stored in 16 bits.
template <class T, UpdateRule Rule>
void sweep_reference(const Rule& rule, const SweepCall& call) {
  constexpr auto slots = std::ssize(Rule::state);
  for (const Segment& segment : call.segments->all()) {
    const auto update = rule.template at_step<T>(call.step - segment.lag, segment.decay);
    T* const state = reinterpret_cast<T*>(segment.state);
    for (Index i = 0; i < segment.count; ++i) {
      T kept[slot_room<Rule>] = {};
      for (Index s = 0; s < slots; ++s) kept[s] = state[s * call.segments->stride() + i];
      update(reinterpret_cast<T*>(segment.weights)[i],
             reinterpret_cast<const T*>(segment.gradients)[i] * static_cast<T>(call.gradient_scale), kept);
      for (Index s = 0; s < slots; ++s) state[s * call.segments->stride() + i] = kept[s];
    }
  }
}

/// Elements that stay in the first-level cache from one part of a sweep to the next.
inline constexpr Index sweep_block = 512;

/// A master counts for as long as it rounds to its weight. Where it does not, the weight has been changed
/// from outside, and the master takes its value. For at most `sweep_block` elements.
template <class Arch>
void reconcile_block(const Segment& segment, Index count, DType stored) {
  std::uint16_t rounded[sweep_block];
  strided::convert_run<Arch>(rounded, stored, segment.weights, DType::f32, count);
  if (std::memcmp(rounded, segment.stored, 2 * static_cast<std::size_t>(count)) == 0) return;
  f32 values[sweep_block];
  strided::convert_run<Arch>(values, DType::f32, segment.stored, stored, count);
  for (Index i = 0; i < count; ++i) {
    if (std::memcmp(rounded + i, segment.stored + 2 * i, 2) != 0)
      reinterpret_cast<f32*>(segment.weights)[i] = values[i];
  }
}

template <class Arch = xsimd::default_arch>
void reconcile(const Segments& segments) {
  for (Segment at : segments.all()) {
    for (; at.stored != nullptr && at.count > 0; at = segments.rest_of(at, std::min(at.count, sweep_block)))
      reconcile_block<Arch>(at, std::min(at.count, sweep_block), segments.stored());
  }
}

/// One rule's update of a run of elements.
template <class T, class Rule, class Arch>
struct Sweep {
  using Batch = xsimd::batch<T, Arch>;
  using Update = decltype(std::declval<const Rule&>().template at_step<T>(1, true));
  static constexpr Index lanes = Batch::size;
  static constexpr Index slots = std::ssize(Rule::state);

  T* weights;
  const T* gradients;
  T* state;
  Index stride;
  T scale;
  T rate;         // of a layerwise rule
  T* directions;  // if set, a layerwise rule writes these and nothing else

  void run(const Update& update, Index count) const {
    const Index tail = count - count % lanes;
    batches(update, tail, std::make_integer_sequence<Index, slots>{});
    if (tail < count) padded(update, tail, count - tail);
  }

  // Every element goes through this one loop. Inlined or cloned, each copy could have different products
  // fused into its sums, and an element's last bit would depend on where it lies.
  template <Index... Slot>
#if __has_cpp_attribute(gnu::noclone)
  [[gnu::noclone]]
#endif
  [[gnu::noinline, gnu::flatten]] void
  batches(const Update& shared_update, Index count, std::integer_sequence<Index, Slot...>) const {
    // Stores cannot alias local copies, so these stay in registers.
    const Sweep at = *this;
    const Update update = shared_update;
    for (Index i = 0; i < count; i += lanes) {
      Batch weight = Batch::load_unaligned(at.weights + i);
      const Batch gradient = Batch::load_unaligned(at.gradients + i) * at.scale;
      Batch kept[slot_room<Rule>] = {Batch::load_unaligned(at.state + Slot * at.stride + i)...};
      if constexpr (LayerwiseRule<Rule>) {
        const Batch direction = update(weight, gradient, kept);
        if (at.directions != nullptr) {
          direction.store_unaligned(at.directions + i);
          continue;
        }
        weight -= at.rate * direction;
      } else {
        update(weight, gradient, kept);
      }
      weight.store_unaligned(at.weights + i);
      (kept[Slot].store_unaligned(at.state + Slot * at.stride + i), ...);
    }
  }

  // Spare lanes repeat the last element, so that they raise no floating-point exception of their own.
  void padded(const Update& update, Index begin, Index count) const {
    T weight[Batch::size];
    T gradient[Batch::size];
    T kept[slot_room<Rule> * Batch::size];
    for (Index lane = 0; lane < lanes; ++lane) {
      const Index i = begin + std::min(lane, count - 1);
      weight[lane] = weights[i];
      gradient[lane] = gradients[i];
      for (Index s = 0; s < slots; ++s) kept[s * lanes + lane] = state[s * stride + i];
    }
    Sweep{weight, gradient, kept, lanes, scale, rate, directions == nullptr ? nullptr : directions + begin}
        .batches(update, lanes, std::make_integer_sequence<Index, slots>{});
    for (Index lane = 0; lane < count; ++lane) {
      weights[begin + lane] = weight[lane];
      for (Index s = 0; s < slots; ++s) state[s * stride + begin + lane] = kept[s * lanes + lane];
    }
  }
};

template <class T, class Rule, class Arch>
void sweep_segment(const typename Sweep<T, Rule, Arch>::Update& update, double rate, const SweepCall& call,
                   const Segment& segment) {
  const Segments& segments = *call.segments;
  const bool measures = LayerwiseRule<Rule> && call.measured != nullptr;
  const Index block = measures || segment.stored != nullptr ? sweep_block : segment.count;
  T directions[LayerwiseRule<Rule> ? sweep_block : 1];
  Norms norms;
  for (Segment at = segment; at.count > 0; at = segments.rest_of(at, std::min(at.count, block))) {
    const Index count = std::min(at.count, block);
    T* const weights = reinterpret_cast<T*>(at.weights);
    if (at.stored != nullptr) reconcile_block<Arch>(at, count, segments.stored());
    Sweep<T, Rule, Arch>{weights,
                         reinterpret_cast<const T*>(at.gradients),
                         reinterpret_cast<T*>(at.state),
                         segments.stride(),
                         static_cast<T>(call.gradient_scale),
                         static_cast<T>(rate),
                         measures ? directions : nullptr}
        .run(update, count);
    if (measures) {
      norms.weight += square_norm_of<T, Arch>(weights, count);
      norms.direction += square_norm_of<T, Arch>(directions, count);
    } else if (at.stored != nullptr) {
      strided::convert_run<Arch>(at.stored, segments.stored(), weights, DType::f32, count);
    }
  }
  if (measures) call.measured[&segment - segments.all().data()] = norms;
}

/// For state in 8 bits. A block of it, and of weights that have no master, passes through f32.
template <class Rule, class Arch>
void sweep_rounding(const typename Sweep<f32, Rule, Arch>::Update& update, const SweepCall& call,
                    const Segment& segment) {
  constexpr std::span<const bool> signs = small_signs<Rule>();
  const Segments& segments = *call.segments;
  const SmallState small = segments.small();
  f32 kept[signs.size() * sweep_block], widened[sweep_block];
  for (Segment at = segment; at.count > 0; at = segments.rest_of(at, std::min(at.count, sweep_block))) {
    const Index count = std::min(at.count, sweep_block), first = small.index_of(at.state);
    const auto draws = [&](std::size_t stream) {
      const auto key = random_bits(static_cast<std::uint64_t>(call.step - at.lag), stream);
      return [start = at.draw + static_cast<std::uint32_t>(key)](Index i) {
        return rounding_bits(start + static_cast<std::uint32_t>(i));
      };
    };
    const auto for_each_value = [&](const auto& visit) {
      for (std::size_t s = 0; s < signs.size(); ++s)
        visit(s, first + static_cast<Index>(s) * segments.stride(), kept + s * sweep_block);
    };
    f32* const weights = at.weights == nullptr ? widened : reinterpret_cast<f32*>(at.weights);
    if (at.weights == nullptr) {
      strided::convert_run<Arch>(widened, DType::f32, at.stored, DType::bf16, count);
    } else if (at.stored != nullptr) {
      reconcile_block<Arch>(at, count, segments.stored());
    }
    for_each_value(
        [&](std::size_t s, Index index, f32* values) { small.read(index, count, signs[s], values); });
    Sweep<f32, Rule, Arch>{weights,     reinterpret_cast<const f32*>(at.gradients), kept,
                           sweep_block, static_cast<f32>(call.gradient_scale),      0,
                           nullptr}
        .run(update, count);
    for_each_value([&](std::size_t s, Index index, const f32* values) {
      small.write(index, count, signs[s], values,
                  [draw = draws(s + 1)](Index i) { return draw(i) >> (32 - SmallState::dropped); });
    });
    if (at.weights == nullptr) {
      const auto draw = draws(0);
      for (Index i = 0; i < count; ++i)
        widened[i] =
            std::bit_cast<f32>((std::bit_cast<std::uint32_t>(widened[i]) + (draw(i) >> 16U)) & 0xffff0000U);
    }
    if (at.stored != nullptr)
      strided::convert_run<Arch>(at.stored, segments.stored(), weights, DType::f32, count);
  }
}

/// Takes one step for every element of the segments. An element's result does not depend on its position, on
/// the segments' boundaries or on the number of workers.
template <class T, UpdateRule Rule, class Arch = xsimd::default_arch>
void sweep(const Rule& rule, const SweepCall& call) {
  const auto plain = rule.template at_step<T>(call.step, false);
  const auto decayed = rule.template at_step<T>(call.step, true);
  call.executor->for_each(call.segments->tasks(), [&](Index task, int) {
    for (const Segment& segment : call.segments->task(task)) {
      const auto update = segment.lag != 0 ? rule.template at_step<T>(call.step - segment.lag, segment.decay)
                          : segment.decay  ? decayed
                                           : plain;
      if constexpr (std::same_as<T, f32> && !small_signs<Rule>().empty()) {
        sweep_rounding<Rule, Arch>(update, call, segment);
      } else {
        sweep_segment<T, Rule, Arch>(update, rate_for(rule, call, segment), call, segment);
      }
    }
  });
}

}  // namespace cpu
}  // namespace tgraph::detail
