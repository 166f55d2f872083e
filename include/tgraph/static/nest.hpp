// A nest of loops that is a template argument: its strides are constants, and so are its sizes, but for those
// of pieces that differ from pass to pass.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tgraph/core/nest.hpp>

namespace tgraph::detail::fixed {

/// As wide as an address, which an Index is not on a microcontroller.
using Offset = std::ptrdiff_t;

/// The numbers that change during a run, such as a loop's pass, are in an array of *slots*. Slot 0 stands for
/// none.
using Slots = const Offset*;

/// A position, or a stride, in each tensor.
struct Strides {
  Offset in[max_streams] = {};
  Offset out = 0;

  /// `count` steps further on.
  [[nodiscard, gnu::always_inline]] constexpr Strides after(Offset count, const Strides& step) const {
    return {{in[0] + count * step.in[0], in[1] + count * step.in[1], in[2] + count * step.in[2]},
            out + count * step.out};
  }
  friend constexpr bool operator==(const Strides&, const Strides&) = default;
};

struct Count {
  Offset most = 0;
  int slot = 0;  // that holds it, unless it is always the most

  [[gnu::always_inline]] constexpr Offset operator()(Slots slots) const {
    return slot == 0 ? most : slots[slot];
  }
};

struct Axis {
  Count size;
  Strides step;
};

/// Outermost first.
struct Axes {
  int count = 0;
  Axis axes[max_factors] = {};

  constexpr const Axis& operator[](int i) const { return axes[i]; }
  /// Keeps the longest steps outermost, and leaves out a loop that only ever has one index.
  constexpr void add(const Axis& axis) {
    if (axis.size.most == 1 && axis.size.slot == 0) return;
    int at = count++;
    for (; at > 0 && distance(axes[at - 1].step) < distance(axis.step); --at) axes[at] = axes[at - 1];
    axes[at] = axis;
  }
  /// Removes one. If `i` is -1, returns a loop of one index.
  constexpr Axis take(int i) {
    if (i < 0) return {{1}, {}};
    const Axis taken = axes[i];
    for (--count; i < count; ++i) axes[i] = axes[i + 1];
    axes[count] = {};
    return taken;
  }
  /// Joins the loops from which every tensor continues into the next.
  [[nodiscard]] constexpr Axes merged() const {
    Axes all = *this;
    for (int i = count - 2; i >= 0; --i) {
      const Axis outer = all[i], inner = all[i + 1];
      if (outer.size.slot != 0 || inner.size.slot != 0 ||
          outer.step != Strides{}.after(inner.size.most, inner.step))
        continue;
      all.take(i);
      all.axes[i].size.most *= outer.size.most;
    }
    return all;
  }
  /// With no strides in the inputs.
  [[nodiscard]] constexpr Axes of_output() const {
    Axes all;
    for (int i = 0; i < count; ++i) all.add({axes[i].size, {{}, axes[i].step.out}});
    return all;
  }
  [[nodiscard]] constexpr Index points() const {
    Index product = 1;
    for (int i = 0; i < count; ++i) product *= axes[i].size.most;
    return product;
  }

 private:
  /// The output's order comes first, and for the loops that it lacks, the inputs'.
  static constexpr std::pair<Offset, Offset> distance(const Strides& step) {
    return {step.out, std::max({step.in[0], -step.in[0], step.in[1], -step.in[1]})};
  }
};

/// Calls `visit(offsets)` at each point, in row-major order.
template <Axes Loops, int Level = 0>
[[gnu::always_inline]] inline void for_each_point([[maybe_unused]] Slots slots, const Strides& at,
                                                  const auto& visit) {
  if constexpr (Level == Loops.count) {
    visit(at);
  } else {
    constexpr Axis axis = Loops[Level];
    for (Offset i = 0; i < axis.size(slots); ++i)
      for_each_point<Loops, Level + 1>(slots, at.after(i, axis.step), visit);
  }
}

/// Whether a kernel adds to what its output holds.
enum class Adds : std::uint8_t { never, always, if_told };

}  // namespace tgraph::detail::fixed
