// Running sums and sorting, along loop number `along` of a nest. No bit depends on the number of workers.
#pragma once

#include <bit>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/ops/lines.hpp>

namespace tgraph::detail::cpu {
namespace strided {

/// The lines of a nest, in tasks that are worth a worker.
class Lines {
 public:
  /// `effort` is the time of one element, counted in copies of one.
  Lines(const Nest& nest, int along, Index workers, Index effort = 1)
      : length(nest.loops[along].range.size),
        step(strides_of(nest.loops[along])),
        others(
            nest, [&](const Loop& loop) { return &loop != &nest.loops[along]; }, by_output),
        tasks(std::min({others.points(), workers, ceil_div(others.points() * length * effort, small_work)})) {
  }

  /// Calls `visit(offsets, count)` for each run of neighbouring lines in a task.
  void for_each_run(Index task, const auto& visit) const {
    others.for_each_run(others.points() * task / tasks, others.points() * (task + 1) / tasks, visit);
  }

  Index length;
  Offsets step;
  Axes others;
  Index tasks;
};

/// Only one addition in four waits for the total.
template <class T>
void sum_along(StridedLine<T> out, StridedLine<const T> in, Index count) {
  using Total = RunningTotal<T>;
  Total total = 0;
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    const Total a = in[i], b = added(a, Total{in[i + 1]}), c = added(b, Total{in[i + 2]}),
                d = added(c, Total{in[i + 3]});
    out[i] = static_cast<T>(added(total, a));
    out[i + 1] = static_cast<T>(added(total, b));
    out[i + 2] = static_cast<T>(added(total, c));
    total = added(total, d);
    out[i + 3] = static_cast<T>(total);
  }
  for (; i < count; ++i) {
    total = added(total, Total{in[i]});
    out[i] = static_cast<T>(total);
  }
}

/// Adds one element of each of `count` lines to their totals.
template <class T>
void sum_across(RunningTotal<T>* totals, StridedLine<T> out, StridedLine<const T> in, Index count) {
  constexpr Index group = 16;
  Index i = 0;
  // A fixed trip count and local copies, which cannot alias, let compilers vectorize this at -O2.
  for (; out.step == 1 && in.step == 1 && i + group <= count; i += group) {
    RunningTotal<T> sums[group];
    for (Index k = 0; k < group; ++k) sums[k] = added(totals[i + k], RunningTotal<T>{in.first[i + k]});
    for (Index k = 0; k < group; ++k) totals[i + k] = sums[k];
    for (Index k = 0; k < group; ++k) out.first[i + k] = static_cast<T>(sums[k]);
  }
  for (; i < count; ++i) {
    totals[i] = added(totals[i], RunningTotal<T>{in[i]});
    out[i] = static_cast<T>(totals[i]);
  }
}

/// Sorts numbers as unsigned keys, a digit at a time from the lowest.
template <class Key>
struct RadixSort {
  struct Entry {
    Key key, index;
  };

  template <class T>
  static Key key_of(T x) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
    if constexpr (std::integral<T>) {
      return static_cast<Bits>(x) ^ sign;
    } else {
      const auto bits = std::bit_cast<Bits>(x + T{0});  // which makes -0 into 0
      const Bits ordered = bits ^ (static_cast<Bits>(0 - (bits >> (8 * sizeof(T) - 1))) | sign);
      return x != x ? ~Bits{0} : ordered;  // NOLINT(misc-redundant-expression): NaN
    }
  }

  /// `spare` has room for as many. Returns where the sorted entries are.
  static const Entry* sorted(Entry* entries, Entry* spare, Index count) {
    if (count <= 48) {
      for (Index i = 0; i < count; ++i) {
        Index place = 0;
        for (Index j = 0; j < i; ++j) place += Index{entries[j].key <= entries[i].key};
        for (Index j = i + 1; j < count; ++j) place += Index{entries[j].key < entries[i].key};
        spare[place] = entries[i];
      }
      return spare;
    }
    const auto digit = [](const Entry& entry, std::size_t number) {
      return entry.key >> (8 * number) & 255U;
    };
    Key places[sizeof(Key)][256] = {};
    for (Index i = 0; i < count; ++i) {
#pragma GCC unroll 8
      for (std::size_t number = 0; number < sizeof(Key); ++number)
        ++places[number][digit(entries[i], number)];
    }
    for (std::size_t number = 0; number < sizeof(Key); ++number) {
      if (places[number][digit(entries[0], number)] == static_cast<Key>(count)) continue;
      for (Key before = 0; Key & place : places[number]) before += std::exchange(place, before);
      for (Index i = 0; i < count; ++i) spare[places[number][digit(entries[i], number)]++] = entries[i];
      std::swap(entries, spare);
    }
    return entries;
  }

  template <class T>
  static void line(StridedLine<i64> out, StridedLine<const T> in, Index count, bool descends,
                   std::byte* scratch) {
    auto* const entries = reinterpret_cast<Entry*>(scratch);
    const Key flips = descends ? ~Key{0} : 0;
    for (Index i = 0; i < count; ++i) entries[i] = {key_of(in[i]) ^ flips, static_cast<Key>(i)};
    const Entry* const result = sorted(entries, entries + count, count);
    for (Index i = 0; i < count; ++i) out[i] = static_cast<i64>(result[i].index);
  }
};

template <class T>
constexpr bool has_short_keys(Index length) {
  return sizeof(T) == 4 && length < Index{1} << 32;
}

template <class T>
constexpr Index sorting_bytes(Index length) {
  return round_up(length * (has_short_keys<T>(length) ? 16 : 32), alignment);
}

inline constexpr Index sorting_effort = 16;

}  // namespace strided

template <class T>
void cumsum(const Nest& nest, int along, bool is_reversed, Executor& executor) {
  const strided::Lines lines(nest, along, executor.workers());
  const strided::Offsets step = lines.step * (is_reversed ? -1 : 1), next = lines.others[0].stride,
                         start = lines.step * (is_reversed ? lines.length - 1 : 0);
  const bool goes_across = lines.others[0].size >= 4 && next.out < lines.step.out;
  executor.for_each(lines.tasks, [&](Index task, int) {
    lines.for_each_run(task, [&](const strided::Offsets& run, Index count) {
      constexpr Index widest = 1024;
      const auto out = [&](const strided::Offsets& at) { return static_cast<T*>(nest.out) + at.out; };
      const auto in = [&](const strided::Offsets& at) {
        return static_cast<const T*>(nest.in[0]) + at.in[0];
      };
      for (Index line = 0; line < count; line += goes_across ? widest : 1) {
        strided::Offsets at = start + run + next * line;
        if (!goes_across) {
          strided::sum_along<T>({out(at), step.out}, {in(at), step.in[0]}, lines.length);
          continue;
        }
        const Index width = std::min(widest, count - line);
        RunningTotal<T> totals[widest];
        std::fill_n(totals, width, 0);
        for (Index i = 0; i < lines.length; ++i, at = at + step)
          strided::sum_across<T>(totals, {out(at), next.out}, {in(at), next.in[0]}, width);
      }
    });
  });
}

template <class T>
Index argsort_scratch(const Nest& nest, int along, int workers) {
  const strided::Lines lines(nest, along, workers, strided::sorting_effort);
  return lines.tasks * strided::sorting_bytes<T>(lines.length);
}

template <class T>
void argsort(const Nest& nest, int along, bool descends, Executor& executor, std::byte* scratch) {
  const strided::Lines lines(nest, along, executor.workers(), strided::sorting_effort);
  using Short = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const auto sort = strided::has_short_keys<T>(lines.length) ? &strided::RadixSort<Short>::template line<T>
                                                             : &strided::RadixSort<std::uint64_t>::line<T>;
  executor.for_each(lines.tasks, [&](Index task, int) {
    lines.for_each_run(task, [&](const strided::Offsets& run, Index count) {
      for (Index line = 0; line < count; ++line) {
        const strided::Offsets at = run + lines.others[0].stride * line;
        sort({static_cast<i64*>(nest.out) + at.out, lines.step.out},
             {static_cast<const T*>(nest.in[0]) + at.in[0], lines.step.in[0]}, lines.length, descends,
             scratch + task * strided::sorting_bytes<T>(lines.length));
      }
    });
  });
}

}  // namespace tgraph::detail::cpu
