// Counter-based random numbers: each is a pure function of a key and an element's global index,
// so no result depends on the mesh, the chunk size or the thread count.
#pragma once

#include <cstdint>

namespace tgraph::detail {

/// The `counter`th output of the SplitMix64 generator seeded with `key`. Also derives keys from keys.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31U);
}

/// In [0, 1), with 24 bits, so that f32 and f64 draw the same values.
constexpr float random_unit(std::uint64_t key, std::uint64_t counter) {
  return static_cast<float>(static_cast<std::int32_t>(random_bits(key, counter) >> 40U)) * 0x1p-24F;
}

}  // namespace tgraph::detail
