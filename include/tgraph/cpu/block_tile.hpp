// The innermost step of a product with a quantized matrix: a few rows of activations, rounded to 8 bits a
// block at a time, times a few vectors of its lines. Each block is summed in integers, and then scaled.
#pragma once

#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/quantize.hpp>

namespace tgraph::detail::cpu {

/// One block of a row of activations.
struct RoundedBlock {
  std::int8_t codes[Blocks::length];
  f32 scale;
  i32 sum;  // what the tile needs of the codes' sum
};

template <class Arch, int Bits>
class BlockTile {
  using Vector = xsimd::batch<f32, Arch>;
  using Words = xsimd::batch<i32, Arch>;
  using Dot = ByteDot<Arch, Bits>;
  using Head = Headers<Arch, Bits>;
  static constexpr Index lanes = Vector::size;
  static constexpr bool has_32_registers = sizeof(Vector) == 64 || XSIMD_WITH_NEON64;

 public:
  static constexpr Index most_rows = has_32_registers ? 6 : 4, vectors = 4, columns = vectors * lanes;

  /// Of the next tile, with this many rows left.
  static constexpr Index height_for(Index left) {
    return left >= most_rows ? most_rows : left >= 4 ? 4 : std::min<Index>(left, 2);
  }

  /// A value that is not finite makes the scale so, and with it each output of the row.
  [[gnu::always_inline]] static void round(const f32* values, RoundedBlock& to) {
    constexpr Index count = Blocks::length / lanes;
    Words sizes(0), sum(0);
    for (Index i = 0; i < count; ++i)
      sizes = xsimd::max(sizes,
                         xsimd::bitwise_cast<i32>(Vector::load_unaligned(values + i * lanes)) & 0x7FFFFFFF);
    const f32 top = std::bit_cast<f32>(xsimd::reduce_max(sizes));
    const Vector inverse(top < 1e-36F ? 0 : 127 / top);
    i32 codes[Blocks::length];
    for (Index i = 0; i < count; ++i) {
      const Words code = xsimd::nearbyint_as_int(Vector::load_unaligned(values + i * lanes) * inverse);
      code.store_unaligned(codes + i * lanes);
      sum += code;
    }
    store_bytes<Arch>(to.codes, codes);
    to.scale = top * (1.0F / 127);
    if constexpr (Bits == 4) {
      to.sum = std::bit_cast<i32>(static_cast<f32>(xsimd::reduce_add(sum)));
    } else if constexpr (Dot::start != 0) {
      to.sum = xsimd::reduce_add(sum * Dot::start);
    }
  }

  /// Some blocks of each line.
  struct Part {
    Index first, count;
    Index ahead;  // bytes to what is fetched, for which a row or two would otherwise wait
  };

  /// `rows` are [block, height], and `lines` the headers of each vector at the part's first block. `sums`
  /// gets [height, columns], of which the first `used` vectors count. No bit of a sum depends on the height.
  static void multiply(const RoundedBlock* rows, Index height, const std::byte* const* lines, Index used,
                       Part part, f32* sums) {
    if (height == 1) return tile<1, vectors>(rows, lines, part, sums);
    const auto kernel = height == 2 ? tile<2, 2> : height == 4 ? tile<4, 2> : tile<most_rows, 2>;
    for (Index j = 0; j < used; j += 2) kernel(rows, lines + j, part, sums + j * lanes);
  }

 private:
  // The loops over registers must unroll at any optimization level, or the sums live in memory.
  template <Index Rows, Index Vectors>
  [[gnu::noinline]] static void tile(const RoundedBlock* rows, const std::byte* const* lines, Part part,
                                     f32* sums) {
    constexpr Index bytes = Bits * Blocks::row;
    Vector total[std::size_t{Rows * Vectors}];
#pragma GCC unroll 16
    for (Index i = 0; i < Rows * Vectors; ++i) total[i] = Vector(0);
    for (Index block = part.first, pair = 0; block < part.first + part.count; ++block, rows += Rows) {
      const Index codes = pair + Blocks::row + (block & 1) * bytes;
      Words dots[std::size_t{Rows * Vectors}];
#pragma GCC unroll 16
      for (Index i = 0; i < Rows * Vectors; ++i) dots[i] = Words(Dot::start == 0 ? 0 : rows[i / Vectors].sum);
#pragma GCC unroll 8
      for (Index step = 0; step < 8; ++step) {
        Words right[std::size_t{Vectors}];
#pragma GCC unroll 8
        for (Index j = 0; j < Vectors; ++j) {
          right[j] = Head::load(lines[j] + codes + step * Bits / 8 * Blocks::row);
          if (Rows <= 2 && j * lanes % Blocks::lines == 0 && step * Bits % 8 == 0)
            gemm::prefetch<3>(lines[j] + codes + step * Bits / 8 * Blocks::row, part.ahead);
          if constexpr (Bits == 4) right[j] = (right[j] >> static_cast<i32>(step % 2 * 4)) & 0x0F0F0F0F;
        }
#pragma GCC unroll 8
        for (Index i = 0; i < Rows; ++i) {
          i32 four = 0;
          std::memcpy(&four, rows[i].codes + (Bits == 8 ? 4 * step : step / 2 * 4 + step % 2 * 16),
                      sizeof four);
#pragma GCC unroll 8
          for (Index j = 0; j < Vectors; ++j)
            dots[i * Vectors + j] = in_register(Dot::add(dots[i * Vectors + j], right[j], Words(four)));
        }
      }
#pragma GCC unroll 8
      for (Index j = 0; j < Vectors; ++j) {
        const Head head = Head::at(lines[j] + pair, block);
#pragma GCC unroll 8
        for (Index i = 0; i < Rows; ++i) {
          Vector dot = xsimd::to_float(Dot::total(dots[i * Vectors + j]));
          if constexpr (Bits == 4) dot = xsimd::fnma(head.zero, Vector(std::bit_cast<f32>(rows[i].sum)), dot);
          total[i * Vectors + j] = xsimd::fma(dot, head.scale * rows[i].scale, total[i * Vectors + j]);
        }
      }
      pair += (block & 1) * (Blocks::row + 2 * bytes);
    }
#pragma GCC unroll 16
    for (Index i = 0; i < Rows * Vectors; ++i)
      total[i].store_aligned(sums + i / Vectors * columns + i % Vectors * lanes);
  }
};

}  // namespace tgraph::detail::cpu
