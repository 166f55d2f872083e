// Reads a loop nest as a batch of matrix products, c = a b. Each of the four dimensions is a group
// of loops, numbered as one; nothing later needs a group to collapse into a single stride.
#pragma once

#include <algorithm>
#include <optional>
#include <tgraph/core/nest.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/quantize.hpp>
#include <type_traits>
#include <utility>

namespace tgraph::detail::cpu::gemm {

/// A stride or an offset in each of the three matrices, in elements.
struct Steps {
  Index a, b, c;

  friend Steps operator+(Steps x, Steps y) { return {x.a + y.a, x.b + y.b, x.c + y.c}; }
  friend Steps operator*(Steps x, Index times) { return {x.a * times, x.b * times, x.c * times}; }
  friend bool operator==(Steps, Steps) = default;
};

/// Names one of the three matrices.
using Matrix = Index Steps::*;

/// Loops that play one role, innermost first.
class Group {
 public:
  [[nodiscard]] Index size() const { return size_; }
  /// The strides of the innermost loop.
  [[nodiscard]] Steps stride() const { return rank_ == 0 ? Steps{} : axes_[0].stride; }

  void add(Index size, Steps stride) {
    size_ *= size;
    if (size != 1) axes_[rank_++] = {size, stride};
  }

  /// Puts the loops with the least `key(stride)` innermost, and merges those that step as one.
  template <class Key>
  void arrange(Key key) {
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && key(axes_[j].stride) < key(axes_[j - 1].stride); --j) {
        std::swap(axes_[j], axes_[j - 1]);
      }
    }
    int last = 0;
    for (int i = 1; i < rank_; ++i) {
      if (axes_[i].stride == axes_[last].stride * axes_[last].size) {
        axes_[last].size *= axes_[i].size;
      } else {
        axes_[++last] = axes_[i];
      }
    }
    rank_ = std::min(rank_, last + 1);
  }

  [[nodiscard]] Steps offset(Index position) const {
    if (position == 0) return {};
    Steps total{};
    for (int i = 0; i + 1 < rank_; ++i) {
      total = total + axes_[i].stride * (position % axes_[i].size);
      position /= axes_[i].size;
    }
    return rank_ == 0 ? total : total + axes_[rank_ - 1].stride * position;
  }

  /// How many of the `count` positions from `position` lie `stride()` apart, without a jump.
  [[nodiscard]] Index run(Index position, Index count) const {
    return rank_ < 2 ? count : std::min(count, axes_[0].size - position % axes_[0].size);
  }

  /// Whether all of it is one such run, of `least` positions or more.
  [[nodiscard]] bool is_run(Index least) const { return size_ >= least && rank_ < 2; }

  /// Whether its positions are adjacent in `matrix`, in their order.
  [[nodiscard]] bool is_dense(Matrix matrix) const {
    for (Index i = 0, size = 1; i < rank_; size *= axes_[i++].size) {
      if (axes_[i].stride.*matrix != size) return false;
    }
    return true;
  }

  /// The strides from each run of those positions to the next, if all are equally long and equally far apart.
  [[nodiscard]] std::optional<Steps> jump(Index position, Index count) const {
    if (run(position, count) == count) return Steps{};
    const Index each = axes_[0].size;
    if (position % each != 0 || count % each != 0 ||
        position / each % axes_[1].size + count / each > axes_[1].size)
      return {};
    return axes_[1].stride;
  }

  /// Lists the offsets in `matrix` of the `count` positions from `first`.
  void list(Matrix matrix, Index first, Index count, Index* offsets) const {
    const Index step = stride().*matrix;
    for (Index done = 0; done < count;) {
      const Index end = done + run(first + done, count - done);
      for (Index at = offset(first + done).*matrix; done < end; at += step) offsets[done++] = at;
    }
  }

 private:
  struct Axis {
    Index size;
    Steps stride;
  };

  Axis axes_[max_factors];  // unset past rank_: clearing them would show in a tiny product
  int rank_ = 0;
  Index size_ = 1;
};

enum class Role { batch, rows, columns, depth };

/// An output loop that neither operand has repeats a row.
constexpr Role role_of(Steps stride) {
  if (stride.c == 0) return Role::depth;
  if (stride.b == 0) return Role::rows;
  return stride.a == 0 ? Role::columns : Role::batch;
}

struct Sizes {
  Index batch = 1, rows = 1, columns = 1, depth = 1;

  [[nodiscard]] Index outputs() const { return batch * rows * columns; }
  [[nodiscard]] Index multiplies() const { return outputs() * depth; }
};

/// The member of a Sizes or a Product that has `role`.
template <class Dimensions>
auto& select(Dimensions& dimensions, Role role) {
  if (role == Role::batch) return dimensions.batch;
  if (role == Role::rows) return dimensions.rows;
  return role == Role::columns ? dimensions.columns : dimensions.depth;
}

inline Steps strides_of(const Loop& loop) { return {loop.in[0], loop.in[1], loop.out}; }

inline Sizes sizes_of(const Nest& nest) {
  Sizes sizes;
  for (const Loop& loop : nest.loops) select(sizes, role_of(strides_of(loop))) *= loop.range.size;
  return sizes;
}

/// Whether to compute the transpose, bᵀ aᵀ. Vectors run along columns, so columns should come in
/// multiples of `unit` and be adjacent in the output, which is stored once for each `block_depth`.
inline bool prefers_transpose(const Nest& nest, const Sizes& sizes, Index unit, Index block_depth) {
  // Storing an element on its own costs about as much as this many multiply-adds in vectors.
  constexpr Index scatter_cost = 32;
  const auto cost = [&](Index rows, Index columns, Role across) {
    Index store = scatter_cost * ceil_div(sizes.depth, block_depth);
    for (const Loop& loop : nest.loops) {
      if (loop.out == 1 && loop.range.size > 1 && role_of(strides_of(loop)) == across) store = 0;
    }
    return rows * (round_up(columns, unit) * sizes.depth + columns * store);
  };
  return cost(sizes.columns, sizes.rows, Role::rows) < cost(sizes.rows, sizes.columns, Role::columns);
}

/// An operand: `T`s, or fewer bits that stand for them.
template <class T>
struct Source {
  const void* data;
  DType stored;
  const Blocks* blocks = nullptr;

  [[nodiscard]] Index bytes() const { return is_plain() ? Index{sizeof(T)} : size_of(stored); }
  [[nodiscard]] bool is_plain() const { return !std::same_as<T, f32> || !is_encoded(stored); }
  /// Only if it is stored so.
  template <class Stored = T>
  [[nodiscard]] const Stored* values() const {
    return static_cast<const Stored*>(data);
  }
  friend Source operator+(Source at, Index offset) {
    return {static_cast<const std::byte*>(at.data) + offset * at.bytes(), at.stored, at.blocks};
  }

  /// Unless it is quantized.
  T operator[](Index at) const {
    return is_plain() ? values()[at] : stored == DType::bf16 ? T{values<bf16>()[at]} : T{values<f16>()[at]};
  }

  /// Copies `count` of them that lie `step` apart.
  template <class Arch>
  void read(Index step, Index count, T* to) const {
    if constexpr (std::same_as<T, f32>) {
      if (is_quantized(stored))
        return Quantizer<Arch>::decode(*blocks, blocks->offset_of(data), step, count, to);
      if (is_narrow(stored))
        return strided::converter<Arch>(DType::f32, stored)(to, {0, 1}, data, {0, step}, 1, count);
    }
    for (Index i = 0; i < count; ++i) to[i] = values()[i * step];
  }
};

template <class T>
struct Product {
  Product(const Nest& nest, bool transpose)
      : a{nest.in[transpose ? 1 : 0], nest.stored[transpose ? 1 : 0], nest.blocks},
        b{nest.in[transpose ? 0 : 1], nest.stored[transpose ? 0 : 1], nest.blocks},
        c(static_cast<T*>(nest.out)),
        bias{nest.in[2], nest.stored[2]},
        accumulate(nest.accumulate) {
    for (const Loop& loop : nest.loops) {
      Steps stride = strides_of(loop);
      if (transpose) std::swap(stride.a, stride.b);
      select(*this, role_of(stride)).add(loop.range.size, stride);
      if (loop.range.size > 1 && loop.in[2] != (role_of(stride) == Role::columns ? stride.c : 0))
        bias.data = nullptr;
    }
    // A broadcast loop goes outermost, where it breaks no run of adjacent elements.
    const auto gap = [](Index step) { return strided::distance(step); };
    batch.arrange([&](Steps stride) { return gap(stride.c); });
    rows.arrange([&](Steps stride) { return gap(stride.a); });
    columns.arrange([&](Steps stride) { return gap(stride.c); });
    depth.arrange(
        [&](Steps stride) { return std::pair(std::min(gap(stride.a), gap(stride.b)), gap(stride.b)); });
    if (!bias.is_plain() && !(columns.is_run(1) && columns.stride().c == 1)) bias.data = nullptr;
  }

  [[nodiscard]] Sizes sizes() const { return {batch.size(), rows.size(), columns.size(), depth.size()}; }

  Source<T> a, b;
  T* c;
  Source<T> bias;  // the nest's addend, if it is one row that lies as those of c do
  bool accumulate;
  Group batch, rows, columns, depth;
};

/// The positions from `first` to `first + count` of a group.
struct Span {
  Index first, count;

  [[nodiscard]] Index end() const { return first + count; }
  /// At most `limit` of the positions from `position` on.
  [[nodiscard]] Span from(Index position, Index limit) const {
    return {position, std::min(limit, end() - position)};
  }
};

inline bool adjacent(const Index* offsets, Index count) {
  Index gaps = 0;
  for (Index i = 1; i < count; ++i) gaps |= offsets[i] - offsets[i - 1] - 1;
  return gaps == 0;
}

/// Covers the `count` offsets with pieces of adjacent ones, and calls `visit(first, length)` for each. The
/// length is a compile-time power of two up to `Longest`, so that a piece moves as one vector.
template <Index Longest, class Visit>
void for_each_adjacent(const Index* offsets, Index count, const Visit& visit) {
  for (Index first = 0, end = 1; end <= count; ++end) {
    if (end < count && offsets[end] == offsets[end - 1] + 1) continue;
    const auto take = [&]<Index Length>(std::integral_constant<Index, Length> length) {
      if constexpr (Length <= Longest) {
        for (; end - first >= Length; first += Length) visit(first, length);
      }
    };
    take(std::integral_constant<Index, 8>{});
    take(std::integral_constant<Index, 4>{});
    take(std::integral_constant<Index, 2>{});
    take(std::integral_constant<Index, 1>{});
  }
}

}  // namespace tgraph::detail::cpu::gemm
