// The layout of a quantized matrix, which is the same in memory and in files, and on every processor.
//
// Each *line* of the matrix, the weights of one output, is cut into *blocks* of 32. A block has a code for
// each weight and a 16-bit header. Sixteen lines are interleaved as a *panel*, four codes of each at a time,
// so that a dot instruction finds one line in each lane.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

/// Views and nests address a quantized element as if it were the byte `origin + line * pitch + k`, so they
/// cut and stride as they do for any tensor. Only a kernel turns that into the element's real place.
class Blocks {
 public:
  static constexpr Index length = 32, lines = 16;
  /// Bytes of a word from each line of a panel.
  static constexpr Index row = 4 * lines;
  /// A header is a scale with 6 bits of exponent and 10 of fraction. In int4, the lowest 6 are instead four
  /// times the code that stands for zero.
  static constexpr i32 header_shift = 13, exponent_bias = (127 - 40) << 23, zero_bits = 63;
  /// No weight may reach the one. A block whose weights all lie below the other is stored as zeros.
  static constexpr f32 too_large = 1e8F, too_small = 2e-10F;

  Blocks(DType of, Index depth) : format(of), pitch(round_up(std::max<Index>(depth, 1), length)) {}

  [[nodiscard]] Index block_bytes() const { return (format == DType::int8 ? 8 : 4) * row; }
  [[nodiscard]] Index panel_bytes() const {
    return ceil_div(pitch / length, 2) * row + pitch / length * block_bytes();
  }

  /// The row that has the headers of an even block in the low halves of its words, and of the next in the
  /// high ones. The codes of both follow it.
  [[nodiscard]] std::byte* headers(Index line, Index block) const {
    return data + line / lines * panel_bytes() + block / 2 * (row + 2 * block_bytes()) + line % lines * 4;
  }
  /// The word with the first four codes. In int4 those are low nibbles, and the high ones are of 16 further
  /// on.
  [[nodiscard]] std::byte* codes(Index line, Index block) const {
    return headers(line, block) + row + block % 2 * block_bytes();
  }

  [[nodiscard]] Index offset_of(const void* address) const {
    return reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(origin);
  }

  /// The value of an element is `scale * (code - zero)`.
  struct Header {
    f32 scale, zero;
  };

  [[nodiscard]] Header header(Index line, Index block) const {
    std::uint16_t bits = 0;
    std::memcpy(&bits, headers(line, block) + block % 2 * 2, sizeof bits);
    const i32 zero = format == DType::int8 ? 0 : bits & zero_bits;
    return {std::bit_cast<f32>(((bits - zero) << header_shift) + exponent_bias), static_cast<f32>(zero) / 4};
  }

  /// Number `k` of the block whose codes are there. It is signed in int8.
  [[nodiscard]] i32 code(const std::byte* block, Index k) const {
    if (format == DType::int8) return std::to_integer<std::int8_t>(block[k / 4 * row + k % 4]);
    return std::to_integer<i32>(block[k % 16 / 4 * row + k % 4]) >> (k / 16 * 4) & 15;
  }

  [[nodiscard]] f32 value(Index offset) const {
    const Index line = offset / pitch, k = offset % pitch;
    const auto [scale, zero] = header(line, k / length);
    return scale * (static_cast<f32>(code(codes(line, k / length), k % length)) - zero);
  }

  DType format;
  Index pitch;
  std::byte* origin = nullptr;
  std::byte* data = nullptr;
};

}  // namespace tgraph::detail
