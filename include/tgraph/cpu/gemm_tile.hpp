// The innermost step of a matrix product: one tile of the output, summed in registers from a packed
// panel of each operand.
#pragma once

#include <cstddef>
#include <cstring>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/simd.hpp>
#include <type_traits>

namespace tgraph::detail::cpu::gemm {

template <class T, class Arch>
class Tile {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr bool has_32_registers = sizeof(Vector) == 64 || std::is_base_of_v<xsimd::neon64, Arch>;

 public:
  // The sums take three quarters of the registers; the rest hold a row of b and an element of a.
  static constexpr Index lanes = Vector::size;
  static constexpr Index vectors = has_32_registers ? 4 : 2;
  static constexpr Index rows = 6;
  static constexpr Index columns = vectors * lanes;

  /// The part of the output that a tile covers: element (i, j) is `data[row[i] + column[j]]`.
  struct Target {
    T* data;
    const Index* row;
    const Index* column;
    Index height, width;
    bool adjacent;  // whether the columns are
    bool add;       // to what the output holds; otherwise it is not read
  };

  /// `a` and `b` are panels of `rows` and `columns` lines, whatever the height and width of `c`.
  [[gnu::always_inline]] static void multiply(const T* a, const T* b, Index depth, const Target& c) {
    const bool half = c.width <= columns / 2;
    const Kernel kernel = half ? kernels<vectors / 2>[c.height - 1] : kernels<vectors>[c.height - 1];
    if (c.adjacent && c.width == (half ? columns / 2 : columns)) {
      kernel(a, b, depth, c.data + c.column[0], c.row, c.add);
    } else {
      multiply_scattered(kernel, a, b, depth, c);
    }
  }

 private:
  using Kernel = void (*)(const T* a, const T* b, Index depth, T* c, const Index* row, bool add);

  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <std::size_t Rows, std::size_t Vectors>
  static void sum_in_registers(const T* a, const T* b, Index depth, T* c, const Index* row, bool add) {
    Vector sum[Rows][Vectors];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) {
        sum[i][j] = Vector(T{0});
        if (j * sizeof(Vector) % alignment == 0) __builtin_prefetch(c + row[i] + j * lanes, 1);
      }
      __builtin_prefetch(c + row[i] + Vectors * lanes - 1, 1);
    }
#pragma GCC unroll 8
    for (const T* end = b + depth * columns; b != end; a += rows, b += columns) {
      Vector right[Vectors];
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) right[j] = Vector::load_aligned(b + j * lanes);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < Rows; ++i) {
        const Vector left(a[i]);
#pragma GCC unroll 8
        for (std::size_t j = 0; j < Vectors; ++j) sum[i][j] = xsimd::fma(left, right[j], sum[i][j]);
      }
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
      T* to = c + row[i];
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) {
        if (add) sum[i][j] += Vector::load_unaligned(to + j * lanes);
        sum[i][j].store_unaligned(to + j * lanes);
      }
    }
  }

  template <std::size_t Vectors>
  static constexpr Kernel kernels[rows] = {sum_in_registers<1, Vectors>, sum_in_registers<2, Vectors>,
                                           sum_in_registers<3, Vectors>, sum_in_registers<4, Vectors>,
                                           sum_in_registers<5, Vectors>, sum_in_registers<6, Vectors>};

  /// For a tile that is cut short, or whose columns lie apart.
  [[gnu::noinline]] static void multiply_scattered(Kernel kernel, const T* a, const T* b, Index depth,
                                                   Target c) {
    static constexpr Index row[rows] = {0, columns, 2 * columns, 3 * columns, 4 * columns, 5 * columns};
    alignas(alignment) T sums[rows * columns];
    kernel(a, b, depth, sums, row, false);
    for_each_adjacent<lanes>(c.column, c.width, [&](Index first, auto length) {
      T* const top = c.data + c.column[first];
      for (Index i = 0; i < c.height; ++i) {
        const T* from = sums + i * columns + first;
        T piece[static_cast<std::size_t>(length.value)];
        if (c.add) {
          std::memcpy(piece, top + c.row[i], sizeof piece);
          for (Index j = 0; j < length; ++j) piece[j] = from[j] + piece[j];
          std::memcpy(top + c.row[i], piece, sizeof piece);
        } else {
          std::memcpy(top + c.row[i], from, sizeof piece);
        }
      }
    });
  }
};

}  // namespace tgraph::detail::cpu::gemm
