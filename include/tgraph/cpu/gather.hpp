// Lookup by index, and its transpose. in[1] holds i64 indices into loop number `indexed`, along which only
// the table has a stride. The loop's range says which rows of the whole table are at hand; the others read
// as 0 and take no writes, so the pieces of a table give shares of a sum.
#pragma once

#include <algorithm>
#include <concepts>
#include <tgraph/core/bad_index.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/move.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

namespace strided {

/// The loop that indices select along.
class Lookup {
 public:
  /// Checks every index, even where this piece of the work is empty, so that all ranks fail alike.
  Lookup(const Nest& nest, int indexed)
      : loop_(nest.loops[indexed]), indices_(static_cast<const i64*>(nest.in[1])) {
    const Axes axes(
        nest, [](const Loop& loop) { return loop.in[1] != 0; },
        [](const Offsets& stride) { return distance(stride.in[1]); });
    const Index step = axes[0].stride.in[1];
    const Index size = loop_.range.global;
    axes.for_each_run(0, axes.points(), [&](const Offsets& at, Index length) {
      for (Index i = 0; i < length; ++i) {
        const i64 index = indices_[at.in[1] + i * step];
        if (index < 0 || index >= size) refuse_index(index, size);
      }
    });
  }

  /// Chooses the other loops.
  [[nodiscard]] auto others() const {
    return [this](const Loop& loop) { return &loop != &loop_; };
  }

  /// The row of this piece that the index at `offset` names, or -1.
  [[nodiscard]] Index row(Index offset) const {
    const Index row = indices_[offset] - loop_.range.offset;
    return row >= 0 && row < loop_.range.size ? row : -1;
  }

 private:
  const Loop& loop_;
  const i64* indices_;
};

/// One run of a look-up in a table that is stored in 16 bits.
template <class Arch>
void gather_widened(const Nest& nest, const Lookup& lookup, Index pitch, const Offsets& at,
                    const Offsets& step, Index length) {
  static constexpr std::uint16_t zero = 0;
  const MoveTile move = nest.accumulate ? converter<Arch, true>(DType::f32, nest.stored[0])
                                        : converter<Arch>(DType::f32, nest.stored[0]);
  const Index line = step.in[1] == 0 ? length : 1;
  for (Index i = 0; i < length; i += line) {
    const Offsets here = at + step * i;
    const Index row = lookup.row(here.in[1]);
    const auto* from =
        row < 0 ? &zero : static_cast<const std::uint16_t*>(nest.in[0]) + here.in[0] + row * pitch;
    move(static_cast<f32*>(nest.out) + here.out, {0, step.out}, from, {0, row < 0 ? 0 : step.in[0]}, 1, line);
  }
}

/// Scatters the points of `axes`, from `start` on, into the rows that `owned(row)` accepts.
template <class T, class Arch, class Owned>
void scatter_part(const Nest& nest, const Lookup& lookup, Index pitch, const Axes& axes, const Offsets& start,
                  const Owned& owned) {
  const Offsets step = axes[0].stride;
  axes.for_each_run(0, axes.points(), [&](const Offsets& run, Index length) {
    const Offsets at = start + run;
    const T* const values = static_cast<const T*>(nest.in[0]) + at.in[0];
    T* const table = static_cast<T*>(nest.out) + at.out;
    if (step.in[1] == 0) {
      const Index row = lookup.row(at.in[1]);
      if (row < 0 || !owned(row)) return;
      return Mover<T, Arch, true>::line(table + row * pitch, step.out, values, step.in[0], length);
    }
    for (Index i = 0; i < length; ++i) {
      const Index row = lookup.row(at.in[1] + i * step.in[1]);
      if (row >= 0 && owned(row)) put(table[row * pitch + i * step.out], values[i * step.in[0]], true);
    }
  });
}

}  // namespace strided

template <class T>
void gather_reference(const Nest& nest, int indexed) {
  const strided::Lookup lookup(nest, indexed);
  const auto* table = static_cast<const T*>(nest.in[0]);
  strided::for_each_point(nest, lookup.others(), {}, [&](const strided::Offsets& at) {
    const Index row = lookup.row(at.in[1]);
    const T value = row < 0 ? T{} : table[at.in[0] + row * nest.loops[indexed].in[0]];
    strided::put(static_cast<T*>(nest.out)[at.out], value, nest.accumulate);
  });
}

/// out (+)= in[0][in[1]]. An index outside the whole table throws, before anything is written.
template <class T, class Arch = xsimd::default_arch>
void gather(const Nest& nest, int indexed, Executor& executor) {
  const strided::Lookup lookup(nest, indexed);
  const strided::Axes axes(nest, lookup.others(), strided::by_output);
  const strided::Offsets step = axes[0].stride;
  const Index pitch = nest.loops[indexed].in[0];
  const auto* table = static_cast<const T*>(nest.in[0]);
  strided::share_runs(axes, executor, [&](const strided::Offsets& at, Index length) {
    static constexpr T zero{};
    T* const out = static_cast<T*>(nest.out) + at.out;
    if (is_narrow(nest.stored[0]))
      return strided::gather_widened<Arch>(nest, lookup, pitch, at, step, length);
    if (step.in[1] == 0) {
      const Index row = lookup.row(at.in[1]);
      const T* const from = row < 0 ? &zero : table + at.in[0] + row * pitch;
      return strided::move_line<T, Arch>(out, step.out, from, row < 0 ? 0 : step.in[0], length,
                                         nest.accumulate);
    }
    for (Index i = 0; i < length; ++i) {
      const Index row = lookup.row(at.in[1] + i * step.in[1]);
      const T value = row < 0 ? zero : table[at.in[0] + row * pitch + i * step.in[0]];
      strided::put(out[i * step.out], value, nest.accumulate);
    }
  });
}

template <class T>
void scatter_reference(const Nest& nest, int indexed) {
  const strided::Lookup lookup(nest, indexed);
  const auto* values = static_cast<const T*>(nest.in[0]);
  strided::for_each_point(nest, lookup.others(), {}, [&](const strided::Offsets& at) {
    const Index row = lookup.row(at.in[1]);
    if (row >= 0)
      strided::put(static_cast<T*>(nest.out)[at.out + row * nest.loops[indexed].out], values[at.in[0]], true);
  });
}

/// out[in[1]] += in[0], whatever `accumulate` says. An index outside the whole table throws, before anything
/// is written. Each element of `out` belongs to one task, which adds its terms in the order that a lone
/// worker would.
template <class T, class Arch = xsimd::default_arch>
void scatter(const Nest& nest, int indexed, Executor& executor) {
  const strided::Lookup lookup(nest, indexed);
  if (nest.loops[indexed].range.size == 0) return;
  const strided::Axes axes(nest, lookup.others(), strided::by_output);
  const Index pitch = nest.loops[indexed].out;
  const Index tasks = std::min<Index>(ceil_div(axes.points(), strided::small_work), executor.workers());

  // Where an index moves a long line, every task can afford to read all the indices, and keep its own rows.
  if (tasks > 1 && axes[0].stride.in[1] == 0 && axes[0].size >= 64) {
    return executor.for_each(tasks, [&](Index task, int) {
      strided::scatter_part<T, Arch>(nest, lookup, pitch, axes, {},
                                     [&](Index row) { return row % tasks == task; });
    });
  }
  // Otherwise tasks divide the outermost axis of `out`, unless they would then share cache lines.
  int cut = 0;
  while (cut + 1 < axes.count() && axes[cut + 1].stride.out != 0) ++cut;
  const strided::Axis whole = axes[cut];
  const Index lines = whole.size * std::abs(whole.stride.out) * Index{sizeof(T)} / alignment;
  const Index parts = std::min({tasks, whole.size, std::max<Index>(lines / 4, 1)});
  executor.for_each(parts, [&](Index task, int) {
    const Index begin = whole.size * task / parts;
    strided::Axes part = axes;
    part.resize(cut, whole.size * (task + 1) / parts - begin);
    strided::scatter_part<T, Arch>(nest, lookup, pitch, part, whole.stride * begin,
                                   [](Index) { return true; });
  });
}

}  // namespace tgraph::detail::cpu
