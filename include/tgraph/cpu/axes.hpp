// A nest's loops in the form that the vector kernels walk: innermost first, without loops of size 1, and
// merged wherever every tensor continues from one loop into the next.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <tgraph/core/executor.hpp>
#include <tgraph/core/nest.hpp>

namespace tgraph::detail::cpu::strided {

/// A position, or a stride, in each tensor of a nest.
struct Offsets {
  Index out;
  Index in[max_streams];

  friend Offsets operator+(const Offsets& a, const Offsets& b) {
    return {a.out + b.out, {a.in[0] + b.in[0], a.in[1] + b.in[1], a.in[2] + b.in[2]}};
  }
  friend Offsets operator*(const Offsets& a, Index times) {
    return {a.out * times, {a.in[0] * times, a.in[1] * times, a.in[2] * times}};
  }
  friend bool operator==(const Offsets&, const Offsets&) = default;
};

inline Offsets strides_of(const Loop& loop) { return {loop.out, {loop.in[0], loop.in[1], loop.in[2]}}; }

/// For the references: calls `visit(offsets)` at each point of the loops that `chosen(loop)` accepts, in
/// row-major order.
template <class Chosen, class Visit>
void for_each_point(const Nest& nest, const Chosen& chosen, const Offsets& at, const Visit& visit,
                    int level = 0) {
  if (level == nest.loops.size()) return visit(at);
  const Loop& loop = nest.loops[level];
  const Index size = chosen(loop) ? loop.range.size : 1;
  for (Index i = 0; i < size; ++i) for_each_point(nest, chosen, at + strides_of(loop) * i, visit, level + 1);
}

/// Makes the row-major global index the offset of in[0], and returns that of the nest's first point.
inline Index number_globally(Nest& nest) {
  Index first = 0;
  Index stride = 1;
  for (int i = nest.loops.size() - 1; i >= 0; --i) {
    Loop& loop = nest.loops[i];
    loop.in[0] = stride;
    first += loop.range.offset * stride;
    stride *= loop.range.global;
  }
  return first;
}

inline bool any_loop(const Loop&) { return true; }
inline bool is_reduced(const Loop& loop) { return loop.out == 0; }
inline bool is_kept(const Loop& loop) { return loop.out != 0; }

/// Sorts a stride among others: the shortest first, and 0, which says nothing of the layout, last.
inline Index distance(Index stride) {
  return stride == 0 ? std::numeric_limits<Index>::max() : std::abs(stride);
}

struct Axis {
  Index size;
  Offsets stride;
};

class Axes {
 public:
  /// The loops that `chosen(loop)` accepts, ordered by `key(strides)`; among equals, later loops lie further
  /// in. There is always at least one axis.
  template <class Chosen, class Key>
  Axes(const Nest& nest, const Chosen& chosen, const Key& key) {
    for (const Loop& loop : nest.loops) {
      if (loop.range.size == 1 || !chosen(loop)) continue;
      const Offsets stride = strides_of(loop);
      int place = count_++;
      for (; place > 0 && key(stride) <= key(axes_[place - 1].stride); --place) {
        axes_[place] = axes_[place - 1];
      }
      axes_[place] = {loop.range.size, stride};
      points_ *= loop.range.size;
    }
    merge();
  }

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] Index points() const { return points_; }
  const Axis& operator[](int i) const { return axes_[i]; }

  /// Removes an axis, which must not be empty, and returns it.
  Axis take(int position) {
    const Axis taken = axes_[position];
    for (int i = position + 1; i < count_; ++i) axes_[i - 1] = axes_[i];
    if (--count_ == 0) axes_[count_++] = {1, {}};
    points_ /= taken.size;
    return taken;
  }

  void make_innermost(int position) {
    for (int i = position; i > 0; --i) std::swap(axes_[i], axes_[i - 1]);
  }

  /// Changes the size of an axis that is not empty.
  void resize(int position, Index size) {
    points_ = points_ / axes_[position].size * size;
    axes_[position].size = size;
  }

  /// Covers points [begin, end) in order, with a call of `visit(offsets, length)` for each run along axis 0.
  template <class Visit>
  void for_each_run(Index begin, Index end, const Visit& visit) const {
    if (begin >= end) return;
    Index position[max_factors] = {};
    Offsets line{};  // of the start of axis 0
    Index first = 0;
    if (begin > 0) {
      first = begin % axes_[0].size;
      Index rest = begin / axes_[0].size;
      for (int i = 1; rest > 0; rest /= axes_[i++].size) {
        position[i] = rest % axes_[i].size;
        line = line + axes_[i].stride * position[i];
      }
    }
    Offsets at = line + axes_[0].stride * first;
    for (Index left = end - begin;; first = 0, at = line) {
      const Index length = std::min(left, axes_[0].size - first);
      visit(at, length);
      left -= length;
      if (left == 0) return;
      int i = 1;
      for (; ++position[i] == axes_[i].size; position[i++] = 0) {
        line = line + axes_[i].stride * (1 - axes_[i].size);
      }
      line = line + axes_[i].stride;
    }
  }

 private:
  void merge() {
    if (count_ == 0) axes_[count_++] = {1, {}};
    int last = 0;
    for (int i = 1; i < count_; ++i) {
      if (axes_[i].stride == axes_[last].stride * axes_[last].size) {
        axes_[last].size *= axes_[i].size;
      } else {
        axes_[++last] = axes_[i];
      }
    }
    count_ = last + 1;
  }

  // Not an InlineVector: clearing one would be a good part of a small call.
  Axis axes_[max_factors];
  int count_ = 0;
  Index points_ = 1;
};

/// The order of the output's memory.
inline Index by_output(const Offsets& stride) { return distance(stride.out); }

/// Up to this many elements, waking other threads costs more than it saves.
inline constexpr Index small_work = Index{1} << 15;

/// Elements for each task, in whole cache lines, for kernels whose results do not depend on the cuts.
inline Index task_size(Index elements, const Executor& executor) {
  if (elements <= small_work) return small_work;
  const Index workers = executor.workers();
  if (workers == 1) return elements;
  return std::clamp(round_up(elements / (4 * workers), alignment), small_work / 2, 8 * small_work);
}

/// Covers every point, with calls of `visit(offsets, length)` from any worker.
template <class Visit>
void share_runs(const Axes& axes, Executor& executor, const Visit& visit) {
  const Index size = task_size(axes.points(), executor);
  executor.for_each(ceil_div(axes.points(), size), [&](Index task, int) {
    axes.for_each_run(task * size, std::min(axes.points(), (task + 1) * size), visit);
  });
}

}  // namespace tgraph::detail::cpu::strided
