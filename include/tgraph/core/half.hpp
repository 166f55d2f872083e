// The two 16-bit floating types. They are for storage: arithmetic on them happens in f32.
#pragma once

#include <bit>
#include <cstdint>

namespace tgraph {

/// The upper half of an f32: its range, with 8 significant bits.
struct bf16 {
  std::uint16_t bits;

  bf16() = default;
  /// Rounds to the nearest, ties to even.
  constexpr explicit bf16(float value) : bits(rounded(std::bit_cast<std::uint32_t>(value))) {}
  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

 private:
  static constexpr std::uint16_t rounded(std::uint32_t wide) {
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    return static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7FFFU + (wide >> 16U & 1U)) >>
                                      16U);
  }
};

/// IEEE half precision: 11 significant bits, and finite up to 65504.
struct f16 {
  std::uint16_t bits;

  f16() = default;
  /// Rounds to the nearest, ties to even.
  constexpr explicit f16(float value) : bits(rounded(std::bit_cast<std::uint32_t>(value))) {}
  constexpr operator float() const {
    const std::uint32_t size = bits & 0x7FFFU;
    const std::uint32_t rebiased = (size << 13U) + (size >= 0x7C00U ? 2 * bias_gap : bias_gap);
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return std::bit_cast<float>((size < 0x400U ? subnormal : rebiased) | (bits & 0x8000U) << 16U);
  }

 private:
  static constexpr std::uint32_t bias_gap = (127U - 15U) << 23U;

  static constexpr std::uint16_t rounded(std::uint32_t wide) {
    const std::uint32_t size = wide & 0x7FFFFFFFU;
    std::uint32_t half = (size - bias_gap + 0xFFFU + (size >> 13U & 1U)) >> 13U;
    if (size >= std::bit_cast<std::uint32_t>(0x1p16F)) {
      half = size > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (size < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // Next to 0.5, floats lie as far apart as subnormal halves do, so this sum does the rounding.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7FFU;
    }
    return static_cast<std::uint16_t>(half | (wide >> 16U & 0x8000U));
  }
};

}  // namespace tgraph
