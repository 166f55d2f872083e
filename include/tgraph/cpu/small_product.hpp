// Products of blocks that are already in cache. Nothing is packed: the left operand is read an element at a
// time through any strides, and the right one and the result are rows of whole vectors.
#pragma once

#include <algorithm>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

/// A matrix by its strides.
template <class T>
struct Strided {
  const T* data;
  Index row, depth;
};

/// With `Pairs`, the operands' elements are pairs of bf16.
template <class T, class Arch, bool Pairs = false>
class SmallProduct {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  /// Columns come in multiples of this: two vectors, but no more than a cache line, so that padding stays
  /// small.
  static constexpr Index width = std::min<Index>(2 * lanes, alignment / sizeof(T));

  using Left = Strided<T>;

  /// c[rows, columns] (+)= a[rows, depth] b[depth, columns]. `columns` is a multiple of `width`, and is also
  /// the pitch of b and c.
  [[gnu::noinline]] static void multiply(Left a, const T* b, T* c, Index rows, Index columns, Index depth,
                                         bool add) {
    constexpr Index block = 128;  // of b, which then stays in the first-level cache
    const Index whole = columns / (2 * lanes) * 2 * lanes;
    for (Index k = 0; k == 0 || k < depth; k += block) {
      for (Index i = 0; i < rows;) {
        // A tile of few rows waits on its own sums, so tiles of 4 take what those of 6 would leave.
        const Index left = rows - i, fours = left < 4 ? 0 : (3 - left / 2 % 3) % 3;
        const Index sixes = (left - 4 * fours) / 6;
        const Index height = sixes > 0   ? 6
                             : fours > 0 ? 4
                                         : left,
                    count = sixes > 0 ? 6 * sixes : left / height * height;
        Strip strip{{a.data + i * a.row + k * a.depth, a.row, a.depth},
                    b + k * columns,
                    c + i * columns,
                    count,
                    whole,
                    columns,
                    std::min(block, depth - k),
                    add || k > 0};
        kernel<2>(height)(strip);
        if constexpr (width == lanes) {
          strip.b += whole;
          strip.c += whole;
          strip.columns = columns - whole;
          if (whole < columns) kernel<1>(height)(strip);
        }
        i += count;
      }
    }
  }

 private:
  /// Whole tiles of one shape.
  struct Strip {
    Left a;
    const T* b;
    T* c;
    Index rows, columns, pitch, depth;
    bool add;
  };

  template <Index Vectors>
  static constexpr auto* kernel(Index height) {
    constexpr decltype(&tiles<1, Vectors>) by_height[] = {tiles<1, Vectors>, tiles<2, Vectors>,
                                                          tiles<3, Vectors>, tiles<4, Vectors>};
    return height == 6 ? tiles<6, Vectors> : by_height[height - 1];
  }

  template <Index Rows, Index Vectors>
  static void tiles(const Strip& given) {
    const Strip s = given;  // which no store can then alias
    for (Index i = 0; i < s.rows; i += Rows) {
      for (Index j = 0; j < s.columns; j += Vectors * lanes) {
        tile<Rows, Vectors>({s.a.data + i * s.a.row, s.a.row, s.a.depth}, s.b + j, s.c + i * s.pitch + j,
                            s.pitch, s.depth, s.add);
      }
    }
  }

  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <Index Rows, Index Vectors>
  [[gnu::always_inline]] static void tile(Left a, const T* b, T* c, Index pitch, Index depth, bool add) {
    Vector sum[std::size_t{Rows * Vectors}];
#pragma GCC unroll 12
    for (Index i = 0; i < Rows * Vectors; ++i) sum[i] = Vector(T{0});
#pragma GCC unroll 4
    for (Index k = 0; k < depth; ++k, a.data += a.depth, b += pitch) {
      const Vector right[] = {Vector::load_aligned(b), Vector::load_aligned(b + (Vectors - 1) * lanes)};
#pragma GCC unroll 12
      for (Index i = 0; i < Rows * Vectors; ++i)
        sum[i] = multiply_add<Pairs>(Vector(a.data[i / Vectors * a.row]), right[i % Vectors], sum[i]);
    }
    if (add) {
#pragma GCC unroll 12
      for (Index i = 0; i < Rows * Vectors; ++i)
        sum[i] += Vector::load_aligned(c + i / Vectors * pitch + i % Vectors * lanes);
    }
#pragma GCC unroll 12
    for (Index i = 0; i < Rows * Vectors; ++i)
      sum[i].store_aligned(c + i / Vectors * pitch + i % Vectors * lanes);
  }
};

}  // namespace tgraph::detail::cpu
