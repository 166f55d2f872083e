// An optimizer's state in 8 bits. Each value is an f32 with three bits of its mantissa, so it lies on a grid
// that no block changes. A block only says which stretch of the grid its codes cover: the 32 octaves below
// its largest value, or 16 where a bit goes to the sign. So how a mesh cuts the blocks hardly matters.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

/// Of the 32-bit words that decide a rounding. Neighbouring counters give unrelated bits.
constexpr std::uint32_t rounding_bits(std::uint32_t counter) {
  counter = (counter ^ counter >> 16U) * 0x85ebca6bU;
  counter = (counter ^ counter >> 13U) * 0xc2b2ae35U;
  return counter ^ counter >> 16U;
}

/// A view. All zeros stand for zeros.
struct SmallState {
  static constexpr Index length = 32;
  /// The bits of an f32 that are lost.
  static constexpr unsigned dropped = 20;

  std::uint8_t* codes = nullptr;
  std::uint8_t* exponents = nullptr;  // of each block's largest value

  static constexpr Index bytes_for(Index count) { return count + count / length; }
  /// In `bytes_for(count)` bytes. `count` has whole blocks.
  static SmallState in(std::byte* memory, Index count) {
    auto* const start = reinterpret_cast<std::uint8_t*>(memory);
    return {start, start + count};
  }

  [[nodiscard]] Index index_of(const std::byte* code) const {
    return reinterpret_cast<const std::uint8_t*>(code) - codes;
  }

  void read(Index first, Index count, bool is_signed, f32* values) const {
    for_each_block(first, count, [&](Index block, Index skipped, Index done, Index size) {
      std::uint32_t bits[length];
      decode(block, is_signed, bits);
      for (Index i = 0; i < size; ++i) values[done + i] = std::bit_cast<f32>(bits[skipped + i]);
    });
  }

  /// A value rounds away from 0 if `nudge(i)`, which is below 2^dropped, carries into the bits that stay.
  void write(Index first, Index count, bool is_signed, const f32* values, const auto& nudge) const {
    for_each_block(first, count, [&](Index block, Index skipped, Index done, Index size) {
      std::uint32_t bits[length];
      const auto nudged = [&](Index i) {
        const auto own = std::bit_cast<std::uint32_t>(values[done + i]);
        return (own & sign) | std::min((own & ~sign) + nudge(done + i), largest);
      };
      if (size == length) {
        for (Index i = 0; i < length; ++i) bits[i] = nudged(i);
      } else {
        decode(block, is_signed, bits);
        for (Index i = 0; i < size; ++i) bits[skipped + i] = nudged(i);
      }
      encode(block, is_signed, bits);
    });
  }

 private:
  static constexpr std::uint32_t sign = 0x80000000U, largest = 0x7f7fffffU;

  static void for_each_block(Index first, Index count, const auto& visit) {
    for (Index done = 0; done < count;) {
      const Index skipped = (first + done) % length, size = std::min(length - skipped, count - done);
      visit((first + done) / length, skipped, done, size);
      done += size;
    }
  }

  /// The place on the grid just below that of the code 1.
  static constexpr std::int32_t floor_for(std::int32_t exponent, bool is_signed) {
    return 8 * exponent + 7 - (is_signed ? 127 : 255);
  }

  void decode(Index block, bool is_signed, std::uint32_t (&bits)[length]) const {
    const std::int32_t floor = floor_for(exponents[block], is_signed), mask = is_signed ? 0x7f : 0xff;
    std::uint8_t own[length];
    std::copy_n(codes + block * length, length, own);
    for (Index i = 0; i < length; ++i) {
      const std::int32_t code = own[i] & mask;
      bits[i] = code == 0 ? 0
                          : static_cast<std::uint32_t>(own[i] & ~mask) << 24U |
                                static_cast<std::uint32_t>(code + floor) << dropped;
    }
  }

  // What is too small for the block becomes 0 if it is signed. Otherwise it becomes the least above 0, since
  // a rule divides by it.
  void encode(Index block, bool is_signed, const std::uint32_t (&bits)[length]) const {
    std::int32_t top = 0;
    for (const std::uint32_t each : bits) top = std::max(top, static_cast<std::int32_t>(each & ~sign));
    const std::int32_t exponent = top >> 23, floor = floor_for(exponent, is_signed),
                       least = is_signed ? 0 : 1;
    const std::uint32_t kept_sign = is_signed ? sign : 0;
    std::uint8_t own[length];
    for (Index i = 0; i < length; ++i) {
      const auto place = static_cast<std::int32_t>((bits[i] & ~sign) >> dropped);
      const auto code = static_cast<std::uint32_t>(place == 0 ? 0 : std::max(place - floor, least));
      own[i] = static_cast<std::uint8_t>(code | (bits[i] & kept_sign) >> 24U);
    }
    std::copy_n(own, length, codes + block * length);
    exponents[block] = static_cast<std::uint8_t>(exponent);
  }
};

}  // namespace tgraph::detail
