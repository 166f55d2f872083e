// Folding: each element of an operand is added where its window lies in the result. It comes apart into fills
// and strided copies, so every device has it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tgraph/core/nest.hpp>
#include <utility>

namespace tgraph::detail {

inline constexpr int max_slides = 3;

/// `b` is positive.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

/// Index i of the operand goes to `stride * i + dilation * tap + shift` of the result. All three count from
/// the start of what is at hand, and what falls outside is dropped.
struct FoldedLoop {
  int loop = 0;    // of the nest. It has the result's range
  int tap = -1;    // the loop over the taps, if there is one
  Index size = 0;  // of the operand
  Index stride = 1, dilation = 1, shift = 0;
};

using FoldedLoops = InlineVector<FoldedLoop, max_slides>;

class Folding {
 public:
  /// `around` goes where no element does. It is 0 if there are taps or strides.
  Folding(const Nest& nest, const FoldedLoops& loops, double around)
      : nest_(nest), loops_(loops), around_(around) {}

  /// Calls `fill(nest, value)` and `copy(nest)`, each of which writes or accumulates as its nest says.
  void run(const auto& fill, const auto& copy) const {
    const bool has_gaps =
        std::ranges::any_of(loops_, [](const FoldedLoop& at) { return at.tap >= 0 || at.stride > 1; });
    Nest whole = nest_;
    whole.in[0] = nullptr;
    for (Loop& loop : whole.loops) loop.in[0] = 0;
    Index taps = 1;
    for (const FoldedLoop& at : loops_)
      taps *= at.tap < 0 ? 1 : std::exchange(whole.loops[at.tap].range.size, 1);
    if (!nest_.accumulate || around_ != 0) has_gaps ? fill(whole, around_) : fill_borders(whole, fill);
    for (Index tap = 0; tap < taps; ++tap) {
      Nest part = of_tap(tap);
      part.accumulate = part.accumulate || has_gaps;
      if (std::ranges::none_of(part.loops, [](const Loop& loop) { return loop.range.size == 0; })) copy(part);
    }
  }

 private:
  static void narrow(Nest& nest, int loop, Index first, Index size) {
    nest.out =
        static_cast<std::byte*>(nest.out) + first * nest.loops[loop].out * size_of(nest.stored[max_operands]);
    nest.loops[loop].range.size = size;
  }

  void fill_borders(Nest inside, const auto& fill) const {
    for (const FoldedLoop& at : loops_) {
      const Index size = inside.loops[at.loop].range.size;
      const Index first = std::clamp<Index>(at.shift, 0, size),
                  end = std::clamp(at.shift + at.size, first, size);
      for (const Range border : {Range{first, 0}, Range{size - end, end}}) {
        Nest part = inside;
        narrow(part, at.loop, border.offset, border.size);
        if (border.size > 0) fill(part, around_);
      }
      narrow(inside, at.loop, first, end - first);
    }
  }

  /// `number` counts through the taps of all windows.
  [[nodiscard]] Nest of_tap(Index number) const {
    Nest part = nest_;
    Index read = 0;
    for (const FoldedLoop& at : loops_) {
      Index shift = at.shift;
      if (at.tap >= 0) {
        const Index taps = std::exchange(part.loops[at.tap].range.size, 1);
        shift += number % taps * at.dilation;
        read += number % taps * part.loops[at.tap].in[0];
        number /= taps;
      }
      Loop& loop = part.loops[at.loop];
      const Index first = std::max<Index>(0, -floor_div(shift, at.stride));
      const Index count = std::min(at.size, floor_div(loop.range.size - 1 - shift, at.stride) + 1) - first;
      if (count <= 0) {
        loop.range.size = 0;
        continue;
      }
      read += first * loop.in[0];
      narrow(part, at.loop, at.stride * first + shift, count);
      loop.out *= at.stride;
    }
    part.in[0] = static_cast<const std::byte*>(part.in[0]) + read * size_of(part.stored[0]);
    return part;
  }

  const Nest& nest_;
  const FoldedLoops& loops_;
  double around_;
};

}  // namespace tgraph::detail
