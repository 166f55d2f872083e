// Lookup by index, and its transpose. in[1] holds i64 indices into loop number `indexed`, along which only
// the table has a stride. The loop's range says which rows of the whole table are at hand; the others read
// as 0 and take no writes, so the pieces of a table give shares of a sum.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <span>
#include <tgraph/core/bad_index.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/move.hpp>
#include <tgraph/cpu/quantize.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

namespace strided {

/// The loop that indices select along.
class Lookup {
 public:
  Lookup(const Nest& nest, int indexed)
      : nest_(&nest),
        loop_(&nest.loops[indexed]),
        rows_(loop_->range),
        indices_(static_cast<const i64*>(nest.in[1])) {}

  /// Of every index, even where this piece of the work is empty, so that all ranks fail alike.
  void check() const {
    const Axes axes(
        *nest_, [](const Loop& loop) { return loop.in[1] != 0; },
        [](const Offsets& stride) { return distance(stride.in[1]); });
    const Index step = axes[0].stride.in[1];
    axes.for_each_run(0, axes.points(), [&](const Offsets& at, Index length) {
      for (Index i = 0; i < length; ++i) check(at.in[1] + i * step);
    });
  }
  void check(Index offset) const {
    if (!is_below(indices_[offset], rows_.global)) refuse_index(indices_[offset], rows_.global);
  }

  /// Chooses the other loops.
  [[nodiscard]] auto others() const {
    return [own = loop_](const Loop& loop) { return &loop != own; };
  }

  /// Where the index at `offset` lies, counted from this piece.
  [[nodiscard]] Index place(Index offset) const { return added(indices_[offset], -rows_.offset); }
  [[nodiscard]] bool has(Index place) const { return is_below(place, rows_.size); }
  /// The same, or -1 outside this piece.
  [[nodiscard]] Index row(Index offset) const { return has(place(offset)) ? place(offset) : -1; }

 private:
  static bool is_below(Index index, Index end) {
    return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(end);
  }

  const Nest* nest_;
  const Loop* loop_;
  Range rows_;
  const i64* indices_;
};

/// One run of a look-up in a table that is stored in 16 bits, or quantized.
template <class Arch>
void gather_widened(const Nest& nest, const Lookup& lookup, Index pitch, const Offsets& at,
                    const Offsets& step, Index length) {
  static constexpr std::uint16_t zero = 0;
  const DType narrow = is_narrow(nest.stored[0]) ? nest.stored[0] : DType::bf16;  // or just for the zero
  const MoveTile move =
      nest.accumulate ? converter<Arch, true>(DType::f32, narrow) : converter<Arch>(DType::f32, narrow);
  const Index line = step.in[1] == 0 ? length : 1;
  for (Index i = 0; i < length; i += line) {
    const Offsets here = at + step * i;
    const Index row = lookup.row(here.in[1]);
    if (row >= 0 && is_quantized(nest.stored[0])) {
      decode_run<Arch>(nest, {here.out, {here.in[0] + row * pitch}}, step, line);
      continue;
    }
    const auto* from =
        row < 0 ? &zero : static_cast<const std::uint16_t*>(nest.in[0]) + here.in[0] + row * pitch;
    move(static_cast<f32*>(nest.out) + here.out, {0, step.out}, from, {0, row < 0 ? 0 : step.in[0]}, 1, line);
  }
}

/// Scatters the points of `axes`, from `start` on, where each element has an index of its own. Returns
/// whether every index was in this piece.
template <class T>
bool scatter_elements(const Nest& nest, const Lookup& shared, Index pitch, const Axes& axes,
                      const Offsets& start) {
  bool is_all = true;
  axes.for_each_run(0, axes.points(), [&](const Offsets& run, Index length) {
    // Stores cannot alias local copies, so these stay in registers.
    const Lookup lookup = shared;
    const Offsets at = start + run, step = axes[0].stride;
    const Index rows = pitch;
    const T* values = static_cast<const T*>(nest.in[0]) + at.in[0];
    T* table = static_cast<T*>(nest.out) + at.out;
    const Index pace = step.in[1];
    for (Index i = 0; i < length; ++i) {
      if (const Index row = lookup.place(at.in[1] + i * pace); lookup.has(row)) [[likely]] {
        put(table[row * rows + i * step.out], values[i * step.in[0]], true);
      } else {
        is_all = false;
      }
    }
  });
  return is_all;
}

/// Many terms for a table that is one short line go into this many copies of it, whatever the workers.
inline constexpr Index table_copies = 4;

/// `axes` are one line of terms, and the copies but the first are in `spare`.
template <class T>
bool scatter_in_parts(const Nest& nest, const Lookup& lookup, const Loop& rows, const Axes& axes, T* spare,
                      Executor& executor) {
  const Index size = rows.range.size;
  std::atomic<bool> is_all = true;
  std::fill_n(spare, (table_copies - 1) * size, T{0});
  executor.for_each(table_copies, [&](Index task, int) {
    const Index begin = axes.points() * task / table_copies;
    Axes terms = axes;
    terms.resize(0, axes.points() * (task + 1) / table_copies - begin);
    Nest own = nest;
    if (task > 0) own.out = spare + (task - 1) * size;
    if (!scatter_elements<T>(own, lookup, task > 0 ? 1 : rows.out, terms, axes[0].stride * begin))
      is_all = false;
  });
  for (Index i = 0; i < (table_copies - 1) * size; i += size) {
    for (Index row = 0; row < size; ++row)
      put(static_cast<T*>(nest.out)[row * rows.out], spare[i + row], true);
  }
  return is_all;
}

/// As `scatter_elements` where an index moves a whole line, into the rows that are `part` number of `parts`.
template <class T, class Arch>
void scatter_lines(const Nest& nest, const Lookup& lookup, Index pitch, Axes axes, const Offsets& start,
                   Index part, Index parts) {
  constexpr Index batch = 128, ahead = 4, per_line = alignment / sizeof(T);
  const Axis line = axes.take(0);
  const Offsets step = axes[0].stride;
  const Index fetched =
      line.stride.out == 1 && line.stride.in[0] == 1 ? std::min(line.size, 8 * per_line) : 0;
  const auto owner = [parts](Index row) {
    return Index{static_cast<std::uint32_t>(row) * 0x9E3779B9U} * parts >> 32;
  };
  axes.for_each_run(0, axes.points(), [&](const Offsets& run, Index length) {
    const Offsets at = start + run;
    const T* const values = static_cast<const T*>(nest.in[0]) + at.in[0];
    T* const table = static_cast<T*>(nest.out) + at.out;
    for (Index i = 0; i < length;) {
      // The lines lie anywhere, so a few are found before they are needed.
      Index from[batch], to[batch], count = 0;
      for (; i < length && count < batch; ++i) {
        const Index row = lookup.row(at.in[1] + i * step.in[1]);
        from[count] = i * step.in[0];
        to[count] = row * pitch + i * step.out;
        count += Index{row >= 0} & Index{owner(row) == part};
      }
      for (Index k = 0; k < count; ++k) {
        for (Index j = 0; k + ahead < count && j < fetched; j += per_line) {
          __builtin_prefetch(values + from[k + ahead] + j);
          __builtin_prefetch(table + to[k + ahead] + j, 1);
        }
        Mover<T, Arch, true>::line(table + to[k], line.stride.out, values + from[k], line.stride.in[0],
                                   line.size);
      }
    }
  });
}

}  // namespace strided

template <class T>
void gather_reference(const Nest& nest, int indexed) {
  const strided::Lookup lookup(nest, indexed);
  lookup.check();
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
  lookup.check();
  const strided::Axes axes(nest, lookup.others(), strided::by_output);
  const strided::Offsets step = axes[0].stride;
  const Index pitch = nest.loops[indexed].in[0];
  const auto* table = static_cast<const T*>(nest.in[0]);
  strided::share_runs(axes, executor, [&](const strided::Offsets& at, Index length) {
    static constexpr T zero{};
    T* const out = static_cast<T*>(nest.out) + at.out;
    if (is_encoded(nest.stored[0]))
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
  lookup.check();
  const auto* values = static_cast<const T*>(nest.in[0]);
  strided::for_each_point(nest, lookup.others(), {}, [&](const strided::Offsets& at) {
    const Index row = lookup.row(at.in[1]);
    if (row >= 0)
      strided::put(static_cast<T*>(nest.out)[at.out + row * nest.loops[indexed].out], values[at.in[0]], true);
  });
}

/// 0 unless the table is one line, with many terms for each of its elements.
template <class T>
Index scatter_scratch(const Nest& nest, int indexed) {
  Index terms = 1, elements = 1;
  for (const Loop& loop : nest.loops) (loop.out == 0 ? terms : elements) *= loop.range.size;
  const bool suits =
      elements == nest.loops[indexed].range.size && terms >= std::max(16 * elements, 4 * strided::small_work);
  return suits ? (strided::table_copies - 1) * elements * Index{sizeof(T)} : 0;
}

/// out[in[1]] += in[0], whatever `accumulate` says. An index outside the whole table throws. The order of the
/// terms does not depend on the number of workers.
template <class T, class Arch = xsimd::default_arch>
void scatter(const Nest& nest, int indexed, Executor& executor, std::span<std::byte> scratch = {}) {
  const strided::Lookup lookup(nest, indexed);
  const strided::Axes axes(nest, lookup.others(), strided::by_output);
  const bool moves_lines = axes[0].stride.in[1] == 0;
  if (moves_lines || axes.points() == 0) lookup.check();
  if (axes.points() == 0) return;
  const Index pitch = nest.loops[indexed].out;
  const Index tasks = std::min<Index>(ceil_div(axes.points(), strided::small_work), executor.workers());

  if (const Index bytes = scatter_scratch<T>(nest, indexed);
      bytes > 0 && bytes <= std::ssize(scratch) && axes.count() == 1) {
    T* const spare = reinterpret_cast<T*>(scratch.data());
    return strided::scatter_in_parts(nest, lookup, nest.loops[indexed], axes, spare, executor)
               ? void()
               : lookup.check();
  }
  // Where an index moves a long line, every task can afford to read all the indices, and keep its own rows.
  if (moves_lines && axes[0].size >= 32) {
    return executor.for_each(tasks, [&](Index task, int) {
      strided::scatter_lines<T, Arch>(nest, lookup, pitch, axes, {}, task, tasks);
    });
  }
  // Otherwise tasks divide the outermost axis of `out`, unless they would then share cache lines.
  int cut = 0;
  while (cut + 1 < axes.count() && axes[cut + 1].stride.out != 0) ++cut;
  const strided::Axis whole = axes[cut];
  const Index lines = whole.size * std::abs(whole.stride.out) * Index{sizeof(T)} / alignment;
  const Index parts = std::min({tasks, whole.size, std::max<Index>(lines / 4, 1)});
  std::atomic<bool> has_strays = false;
  executor.for_each(parts, [&](Index task, int) {
    const Index begin = whole.size * task / parts;
    strided::Axes part = axes;
    part.resize(cut, whole.size * (task + 1) / parts - begin);
    if (moves_lines)
      return strided::scatter_lines<T, Arch>(nest, lookup, pitch, part, whole.stride * begin, 0, 1);
    if (!strided::scatter_elements<T>(nest, lookup, pitch, part, whole.stride * begin)) has_strays = true;
  });
  // Reading the indices twice would take as long as the sums.
  if (has_strays) lookup.check();
}

}  // namespace tgraph::detail::cpu
