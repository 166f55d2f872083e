// A few rows times a matrix. Each element of the matrix is used so seldom that packing it cannot pay: these
// loops read it where it lies, as a few long streams, which is how a core reads memory fastest. The matrix is
// `Stored` as `T` or as bf16, which widens in registers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/gemm_vector.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu::gemm {

/// The offsets of a task's rows.
struct RowOffsets {
  const Index *a, *c;
  Index count;
};

template <class T>
bool is_large(const Product<T>& product) {
  return product.depth.size() * product.columns.size() > 1 << 16;
}

/// For a matrix whose depth is adjacent. Vectors run along the depth, so each output is a dot product.
template <class T, class Arch, class Stored = T>
class SkinnyDots {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;
  static constexpr Index streams = 4;

 public:
  static constexpr Index most_rows = 16;

  /// Each output ends with a sum across lanes, which a shallow product would feel.
  static bool suits(Index rows, Index depth) { return rows <= most_rows && depth >= 16 * rows; }

  static bool suits(const Product<T>& product) {
    return suits(product.rows.size(), product.depth.size()) && product.depth.is_run(4 * lanes) &&
           product.depth.stride().b == 1 && (product.depth.stride().a == 1 || product.columns.size() >= 32);
  }

  /// Rows whose elements lie apart or have 16 bits are copied first, a part at a time.
  [[gnu::noinline]] static void multiply(const Product<T>& product, Steps at, RowOffsets rows, Span columns) {
    constexpr Index room = (32 << 10) / sizeof(T);
    alignas(alignment) T copies[room];
    const Index depth = product.depth.size(), step = product.depth.stride().a;
    const bool copies_rows = step != 1 || !product.a.is_plain();
    const Index parts = !copies_rows ? 1 : ceil_div(depth, room / product.rows.size());
    for (Index part = 0; part < parts; ++part) {
      const Index first = depth * part / parts, length = depth * (part + 1) / parts - first;
      const T* left[most_rows];
      for (Index i = 0; i < rows.count; ++i) {
        const Source<T> row = product.a + (at.a + rows.a[i] + first * step);
        if (copies_rows) row.template read<Arch>(step, length, copies + i * length);
        left[i] = copies_rows ? copies + i * length : row.values();
      }
      Columns four{.depth = length,
                   .ahead = length <= 4096 ? product.columns.stride().b : 256,
                   .add = product.accumulate || part > 0};
      const Index each = ceil_div(columns.count, streams);
      for (Index j = 0; j < each; ++j) {
        four.count = ceil_div(columns.count - j, each);
        for (Index s = 0; s < four.count; ++s) {
          const Steps column = at + product.columns.offset(columns.first + j + s * each);
          four.b[s] = product.b.template values<Stored>() + column.b + first;
          four.c[s] = product.c + column.c;
        }
        constexpr decltype(&tiles<1, 4>) by_height[] = {tiles<1, 4>, tiles<2, 4>, tiles<3, 2>, tiles<4, 2>};
        for (Index i = 0; i < rows.count; i += 4)
          by_height[std::min<Index>(rows.count - i, 4) - 1](left + i, rows.c + i, four);
      }
    }
  }

 private:
  /// One from each stream.
  struct Columns {
    const Stored* b[streams] = {};
    T* c[streams] = {};
    Index count = 0, depth = 0;
    Index ahead = 0;  // from an element of b to one that is worth fetching
    bool add = false;
  };

  static void store(T sum, T& to, bool add) { to = add ? to + sum : sum; }

  /// The last column stands in for absent ones. No bit of an output depends on the tile's shape.
  template <Index Height, Index Width>
  static void tiles(const T* const* left, const Index* c_rows, const Columns& columns) {
    constexpr Index line = alignment / sizeof(Stored);
    // With one row the loads run far enough ahead by themselves, and a prefetch only competes with them.
    constexpr Index fetched = Height == 1 ? 0 : Width;
    const Index depth = columns.depth;
    for (Index first = 0; first < columns.count; first += Width) {
      Vector sum[std::size_t{Height * Width}];
      const Stored* right[std::size_t{Width}];
#pragma GCC unroll 8
      for (Index i = 0; i < Height * Width; ++i) sum[i] = Vector(T{0});
#pragma GCC unroll 4
      for (Index j = 0; j < Width; ++j) right[j] = columns.b[std::min(first + j, columns.count - 1)];
      const auto add_products = [&](Index k, const auto& kept) __attribute__((always_inline)) {
        Vector column[std::size_t{Width}];
#pragma GCC unroll 4
        for (Index j = 0; j < Width; ++j) column[j] = in_register(kept(load_wide<Arch>(right[j] + k)));
#pragma GCC unroll 4
        for (Index i = 0; i < Height; ++i) {
          const Vector row = in_register(kept(Vector::load_unaligned(left[i] + k)));
#pragma GCC unroll 4
          for (Index j = 0; j < Width; ++j)
            sum[i * Width + j] = xsimd::fma(row, column[j], sum[i * Width + j]);
        }
      };
      Index k = 0;
      for (; k + line <= depth; k += line) {
#pragma GCC unroll 4
        for (Index j = 0; j < fetched; ++j) prefetch(right[j] + k, columns.ahead);
#pragma GCC unroll 4
        for (Index v = 0; v < line; v += lanes) add_products(k + v, [](Vector x) { return x; });
      }
      for (; k < depth; k += lanes) {
        // The last vector overlaps the one before it.
        const Index start = std::min(k, depth - lanes);
        const auto is_old = Vector::batch_bool_type::from_mask((std::uint64_t{1} << (k - start)) - 1);
        add_products(start, [&](Vector x) { return xsimd::select(is_old, Vector(T{0}), x); });
      }
#pragma GCC unroll 8
      for (Index i = 0; i < Height * Width; ++i) {
        if (first + i % Width < columns.count)
          store(xsimd::reduce_add(sum[i]), columns.c[first + i % Width][c_rows[i / Width]], columns.add);
      }
    }
  }
};

/// For a matrix whose columns are adjacent. Vectors run along them, and its rows are added to the output's.
template <class T, class Arch, class Stored = T>
class SkinnySums {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;
  static constexpr Index streams = 6;  // with two vectors of each, they fill 16 registers

 public:
  static constexpr Index most_rows = 8;

  /// A matrix that stays in cache is better served by tiles, which keep their sums in registers.
  static bool suits(const Product<T>& product) {
    return product.rows.size() <= most_rows && is_large(product) && product.columns.is_run(256) &&
           product.columns.stride() == Steps{0, 1, 1};
  }

  static void multiply(const Product<T>& product, Steps at, RowOffsets rows, Span columns) {
    at = at + product.columns.offset(columns.first);
    const Index depth = product.depth.size();
    Index k = 0;
    for (; k + streams <= depth; k += streams) add_rows<streams>(product, at, rows, k, columns.count);
    for (; k < depth; ++k) add_rows<1>(product, at, rows, k, columns.count);
  }

 private:
  /// Adds the share of `Streams` rows of b from `first` on.
  template <Index Streams>
  [[gnu::noinline]] static void add_rows(const Product<T>& product, Steps at, RowOffsets rows, Index first,
                                         Index width) {
    constexpr Index lead =
        8 * sizeof(Vector) / sizeof(Stored);  // of what is fetched; past a row's end, it is in the next rows
    T weights[most_rows][std::size_t{Streams}];
    const Stored* stream[std::size_t{Streams}];
    for (Index k = 0; k < Streams; ++k) {
      const Steps offset = at + product.depth.offset(first + k);
      stream[k] = product.b.template values<Stored>() + offset.b;
      for (Index i = 0; i < rows.count; ++i) weights[i][k] = product.a[offset.a + rows.a[i]];
    }
    T* const c = product.c + at.c;
    const bool add = product.accumulate || first > 0;
    const Index next_rows = Streams * product.depth.stride().b - width;
    Index j = 0;
    for (; j + 2 * lanes <= width; j += 2 * lanes) {
      Vector low[std::size_t{Streams}], high[std::size_t{Streams}];
#pragma GCC unroll 8
      for (Index k = 0; k < Streams; ++k) {
        low[k] = load_wide<Arch>(stream[k] + j);
        high[k] = load_wide<Arch>(stream[k] + j + lanes);
        prefetch<3>(stream[k] + j, j + lead < width ? lead : lead + next_rows);
      }
      for (Index i = 0; i < rows.count; ++i) {
        T* const to = c + rows.c[i] + j;
        Vector sum[] = {T{0}, T{0}};
#pragma GCC unroll 8
        for (Index k = 0; k < Streams; ++k) {
          sum[0] = xsimd::fma(Vector(weights[i][k]), low[k], sum[0]);
          sum[1] = xsimd::fma(Vector(weights[i][k]), high[k], sum[1]);
        }
        if (add) {
          sum[0] += Vector::load_unaligned(to);
          sum[1] += Vector::load_unaligned(to + lanes);
        }
        sum[0].store_unaligned(to);
        sum[1].store_unaligned(to + lanes);
      }
    }
    for (Index i = 0; i < rows.count; ++i) {
      T* const to = c + rows.c[i];
      for (Index last = j; last < width; ++last) {
        T sum{0};
        for (Index k = 0; k < Streams; ++k) sum += weights[i][k] * T{stream[k][last]};
        to[last] = add ? sum + to[last] : sum;
      }
    }
  }
};

template <class T, class Arch>
struct Skinny {
  using Dots = SkinnyDots<T, Arch>;
  using Sums = SkinnySums<T, Arch>;
  using One = VectorProduct<T, Arch>;

  static bool suits(const Product<T>& product) {
    return product.rows.size() <= Dots::most_rows && !is_quantized(product.a.stored) &&
           (product.b.is_plain() || product.b.stored == DType::bf16) &&
           (One::suits(product) || Dots::suits(product) || Sums::suits(product));
  }

  /// Whether the columns are so few that a tile would idle, and had better be the rows here.
  static bool suits_transpose(const Nest& nest, const Sizes& sizes) {
    return sizes.columns <= std::max<Index>(xsimd::batch<T, Arch>::size, 4) && sizes.columns < sizes.rows &&
           Dots::suits(sizes.columns, sizes.depth) && suits(Product<T>(nest, true));
  }

  /// Computes `columns` of the batch entry at offsets `at`.
  static void multiply(const Product<T>& product, Steps at, RowOffsets rows, Span columns) {
    if constexpr (std::same_as<T, f32>) {
      if (product.b.stored == DType::bf16) {
        return Dots::suits(product) ? SkinnyDots<T, Arch, bf16>::multiply(product, at, rows, columns)
                                    : SkinnySums<T, Arch, bf16>::multiply(product, at, rows, columns);
      }
    }
    // With one row, streams gain only if there are several, and they come from memory.
    const bool is_plain = One::suits(product) && !(is_large(product) && product.columns.size() >= 128);
    if (!is_plain && Dots::suits(product)) return Dots::multiply(product, at, rows, columns);
    if (!is_plain && Sums::suits(product)) return Sums::multiply(product, at, rows, columns);
    One::multiply(product, at, columns);
  }
};

}  // namespace tgraph::detail::cpu::gemm
