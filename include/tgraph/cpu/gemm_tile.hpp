// The innermost step of a matrix product: one tile of the output, summed in registers from a packed
// panel of each operand.
#pragma once

#include <cstddef>
#include <cstring>
#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/simd.hpp>
#include <type_traits>

namespace tgraph::detail::cpu::gemm {

/// The left operand, packed or where it lies: element (i, k) is
/// `data[row[i] + k % run * step + k / run * jump]`.
template <class T>
struct Left {
  const T* data;
  const Index* row;
  Index step, run, jump;
  bool is_packed;
};

/// Panels of as many lines as a tile has columns, whatever the width of the output.
template <class T>
struct Right {
  T* data;
  Index pitch;
  Index depth;
  // If set, the panels are whole but still empty. The first row of tiles reads element (k, j) at
  // `source[k * step + j]`, and fills them on its way, which takes no time beside its multiply-adds.
  const T* source;
  Index step;
};

/// With `Pairs`, the operands' elements are pairs of bf16.
template <class T, class Arch, bool Pairs = false>
class Tile {
  using Vector = xsimd::batch<T, Arch>;
  using Left = gemm::Left<T>;
  using Right = gemm::Right<T>;
  static constexpr bool has_32_registers = sizeof(Vector) == 64 || std::is_base_of_v<xsimd::neon64, Arch>;

 public:
  // The sums take three quarters of the registers; the rest hold a row of b and an element of a.
  static constexpr Index lanes = Vector::size;
  static constexpr Index vectors = has_32_registers ? 4 : 2;
  static constexpr Index rows = 6;
  static constexpr Index columns = vectors * lanes;

  /// The part of the output that a call covers: element (i, j) is `data[row[i] + column[j]]`.
  struct Target {
    T* data;
    const Index* row;
    const Index* column;
    Index height, width;
    bool add;       // to what the output holds; otherwise it is not read
    const T* bias;  // if set, `bias[column[j]]` is added last
  };

  /// A block of any size. `next` advances once for each tile.
  static void multiply(Left a, Right b, Target c, Prefetcher& next) {
    for (Index left = c.width; left > 0; left -= c.width) {
      c.width = std::min(left, columns);
      while (c.width + columns <= left && adjacent(c.column + c.width - 1, columns + 1) &&
             (c.width > columns || adjacent(c.column, columns)))
        c.width += columns;
      multiply_panels(a, b, c, next);
      b.data += c.width / columns * b.pitch;
      if (b.source != nullptr) b.source += c.width;
      c.column += c.width;
    }
  }

 private:
  /// Whole tiles, whose columns are adjacent.
  struct Sums {
    T* data;
    const Index* row;
    Index height, width;
    bool add;
    const T* bias;
  };
  enum class Reads { any, packed_a, unpacked_b };
  using Kernel = void (*)(const Left& a, const Right& b, const Sums& c, Prefetcher& next);

  /// One panel, or several whole ones whose columns are adjacent.
  static void multiply_panels(Left a, Right b, Target c, Prefetcher& next) {
    const bool half = c.width <= columns / 2;
    const bool direct =
        c.width > columns || (c.width == (half ? columns / 2 : columns) && adjacent(c.column, c.width));
    while (c.height > 0) {
      // A tile of few rows waits on its own sums, so the last two tiles share their rows.
      const Index whole = c.height / rows - (c.height % rows == 0 || c.height % rows >= 4 ? 0 : 1);
      const Index height = whole > 0 ? rows : c.height > rows ? 4 : c.height;
      const Index done = direct && whole > 0 && b.source == nullptr ? whole * rows : height;
      Kernel kernel = half ? kernels<vectors / 2>[height - 1] : kernels<vectors>[height - 1];
      if constexpr (!Pairs) {
        if (!half && whole > 0 && a.is_packed) kernel = sum_in_registers<rows, vectors, Reads::packed_a>;
        if (b.source != nullptr) kernel = kernels<vectors, Reads::unpacked_b>[height - 1];
      }
      if (direct) {
        kernel(a, b,
               {c.data + c.column[0], c.row, done, c.width, c.add,
                c.bias == nullptr ? nullptr : c.bias + c.column[0]},
               next);
      } else {
        multiply_scattered(kernel, a, b, c, height, next);
      }
      b.source = nullptr;
      a.row += done;
      c.row += done;
      c.height -= done;
    }
  }

  template <std::size_t Rows, std::size_t Vectors, Reads How>
  static void sum_in_registers(const Left& a, const Right& b, const Sums& c, Prefetcher& next) {
    for (Index i = 0; i < c.height; i += Index{Rows}) {
      T* panel = b.data;
      for (Index j = 0; j < c.width; j += columns, panel += b.pitch) {
        next.advance();
        sum_tile<Rows, Vectors, How>(
            a, a.row + i, {panel, 0, b.depth, How == Reads::unpacked_b ? b.source + j : nullptr, b.step},
            c.data + j, c.row + i, c.add, c.bias == nullptr ? nullptr : c.bias + j);
      }
    }
  }

  // The loops over registers must unroll at any optimization level, or the sums live in memory. That over the
  // depth unrolls so that it is short enough for its end to be predicted.
  template <std::size_t Rows, std::size_t Vectors, Reads How>
  [[gnu::always_inline]] static void sum_tile(const Left& a, const Index* a_row, Right b, T* c,
                                              const Index* c_row, bool add, const T* bias) {
    constexpr bool packed = How == Reads::packed_a;
    Vector sum[Rows][Vectors];
    const T* line[Rows];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) {
        sum[i][j] = Vector(T{0});
        if (j * sizeof(Vector) % alignment == 0) __builtin_prefetch(c + c_row[i] + j * lanes, 1);
      }
      __builtin_prefetch(c + c_row[i] + Vectors * lanes - 1, 1);
      line[i] = a.data + (packed ? a_row[0] + static_cast<Index>(i) : a_row[i]);
    }
    const Index step = packed ? rows : a.step;
    const T* const end = b.data + b.depth * columns;
    Index start = 0;
    do {
      Index k = start;
      start += a.jump;
#pragma GCC unroll 8
      for (const T* stop = packed ? end : b.data + a.run * columns; b.data != stop; k += step)
        add_products<How>(sum, line, k, b);
    } while (b.data != end);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
      T* const to = c + c_row[i];
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) {
        if (add) sum[i][j] += Vector::load_unaligned(to + j * lanes);
        if (bias != nullptr) sum[i][j] += Vector::load_unaligned(bias + j * lanes);
        sum[i][j].store_unaligned(to + j * lanes);
      }
    }
  }

  /// One position of the depth, after which `b` moves on.
  template <Reads How, std::size_t Rows, std::size_t Vectors>
  [[gnu::always_inline]] static void add_products(Vector (&sum)[Rows][Vectors], const T* const* line, Index k,
                                                  Right& b) {
    Vector right[Vectors];
#pragma GCC unroll 8
    for (std::size_t j = 0; j < Vectors; ++j) {
      if constexpr (How == Reads::unpacked_b) {
        right[j] = Vector::load_unaligned(b.source + j * lanes);
        right[j].store_aligned(b.data + j * lanes);
      } else {
        right[j] = Vector::load_aligned(b.data + j * lanes);
      }
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
      const Vector left(line[i][k]);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Vectors; ++j) sum[i][j] = multiply_add<Pairs>(left, right[j], sum[i][j]);
    }
    b.data += columns;
    if constexpr (How == Reads::unpacked_b) b.source += b.step;
  }

  template <std::size_t Vectors, Reads How = Reads::any>
  static constexpr Kernel kernels[rows] = {
      sum_in_registers<1, Vectors, How>, sum_in_registers<2, Vectors, How>,
      sum_in_registers<3, Vectors, How>, sum_in_registers<4, Vectors, How>,
      sum_in_registers<5, Vectors, How>, sum_in_registers<6, Vectors, How>};

  /// For a tile that is cut short, or whose columns lie apart.
  [[gnu::noinline]] static void multiply_scattered(Kernel kernel, const Left& a, const Right& b,
                                                   const Target& c, Index height, Prefetcher& next) {
    static constexpr Index row[rows] = {0, columns, 2 * columns, 3 * columns, 4 * columns, 5 * columns};
    alignas(alignment) T sums[rows * columns];
    kernel(a, b, {sums, row, height, columns, false, nullptr}, next);
    for_each_adjacent<lanes>(c.column, c.width, [&](Index first, auto length) {
      T* const top = c.data + c.column[first];
      for (Index i = 0; i < height; ++i) {
        const T* from = sums + i * columns + first;
        T piece[static_cast<std::size_t>(length.value)];
        std::memcpy(piece, c.add ? top + c.row[i] : from, sizeof piece);
        for (Index j = 0; c.add && j < length; ++j) piece[j] = from[j] + piece[j];
        for (Index j = 0; c.bias != nullptr && j < length; ++j) piece[j] += c.bias[c.column[first] + j];
        std::memcpy(top + c.row[i], piece, sizeof piece);
      }
    });
  }
};

}  // namespace tgraph::detail::cpu::gemm
