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
  /// The columns of a tile.
  static constexpr Index width = 2 * lanes;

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
        for (Index j = 0; j < columns; j += width) {
          (height == 6   ? tile<6>
           : height == 4 ? tile<4>
                         : tile<1>)({a.data + i * a.row + k * a.depth, a.row, a.depth}, b + k * columns + j,
                                    c + i * columns + j, columns, length, add || k > 0);
        }
        i += height;
      }
    }
  }

 private:
  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <Index Rows>
  static void tile(Left a, const T* b, T* c, Index pitch, Index depth, bool add) {
    Vector sum[std::size_t{Rows}][2];
#pragma GCC unroll 6
    for (Index i = 0; i < Rows; ++i) sum[i][0] = sum[i][1] = Vector(T{0});
#pragma GCC unroll 4
    for (Index k = 0; k < depth; ++k, a.data += a.depth, b += pitch) {
      const Vector low = Vector::load_aligned(b), high = Vector::load_aligned(b + lanes);
#pragma GCC unroll 6
      for (Index i = 0; i < Rows; ++i) {
        const Vector left(a.data[i * a.row]);
        sum[i][0] = xsimd::fma(left, low, sum[i][0]);
        sum[i][1] = xsimd::fma(left, high, sum[i][1]);
      }
    }
#pragma GCC unroll 6
    for (Index i = 0; i < Rows; ++i, c += pitch) {
      (add ? sum[i][0] + Vector::load_aligned(c) : sum[i][0]).store_aligned(c);
      (add ? sum[i][1] + Vector::load_aligned(c + lanes) : sum[i][1]).store_aligned(c + lanes);
    }
  }
};

}  // namespace tgraph::detail::cpu
