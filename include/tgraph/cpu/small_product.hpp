// Products of blocks that are already in cache. Nothing is packed: the left operand is read an element at a
// time through any strides, and the right one and the result are rows of whole vectors.
#pragma once

#include <algorithm>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

template <class T, class Arch>
class SmallProduct {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  /// Columns come in multiples of this: two vectors, but no more than a cache line, so that padding stays
  /// small.
  static constexpr Index width = std::min<Index>(2 * lanes, alignment / sizeof(T));

  struct Left {
    const T* data;
    Index row, depth;  // strides
  };

  /// c[rows, columns] (+)= a[rows, depth] b[depth, columns]. `columns` is a multiple of `width`, and is also
  /// the pitch of b and c.
  [[gnu::noinline]] static void multiply(Left a, const T* b, T* c, Index rows, Index columns, Index depth,
                                         bool add) {
    constexpr Index block = 128;  // of b, which then stays in the first-level cache
    for (Index k = 0; k == 0 || k < depth; k += block) {
      const Index length = std::min(block, depth - k);
      for (Index i = 0; i < rows;) {
        const Index height = rows - i == 8 || rows - i < 6 ? (rows - i < 4 ? 1 : 4) : 6;
        for (Index j = 0; j < columns; j += 2 * lanes) {
          auto* tile = tile_of<2>(height);
          if constexpr (width == lanes) tile = j + lanes == columns ? tile_of<1>(height) : tile;
          tile({a.data + i * a.row + k * a.depth, a.row, a.depth}, b + k * columns + j, c + i * columns + j,
               columns, length, add || k > 0);
        }
        i += height;
      }
    }
  }

 private:
  template <Index Vectors>
  static constexpr auto* tile_of(Index height) {
    return height == 6 ? tile<6, Vectors> : height == 4 ? tile<4, Vectors> : tile<1, Vectors>;
  }

  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <Index Rows, Index Vectors>
  static void tile(Left a, const T* b, T* c, Index pitch, Index depth, bool add) {
    Vector sum[std::size_t{Rows * Vectors}];
#pragma GCC unroll 12
    for (Index i = 0; i < Rows * Vectors; ++i) sum[i] = Vector(T{0});
#pragma GCC unroll 4
    for (Index k = 0; k < depth; ++k, a.data += a.depth, b += pitch) {
      const Vector right[] = {Vector::load_aligned(b), Vector::load_aligned(b + (Vectors - 1) * lanes)};
#pragma GCC unroll 12
      for (Index i = 0; i < Rows * Vectors; ++i)
        sum[i] = xsimd::fma(Vector(a.data[i / Vectors * a.row]), right[i % Vectors], sum[i]);
    }
#pragma GCC unroll 12
    for (Index i = 0; i < Rows * Vectors; ++i) {
      T* const to = c + i / Vectors * pitch + i % Vectors * lanes;
      (add ? sum[i] + Vector::load_aligned(to) : sum[i]).store_aligned(to);
    }
  }
};

}  // namespace tgraph::detail::cpu
