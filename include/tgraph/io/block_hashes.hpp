// Checksums of a stream of bytes, one for each block, so that ranks can share the work of making and checking
// them.
#pragma once

// Before xxHash, which includes the intrinsics too.
#include <tgraph/cpu/simd.hpp>

#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#include <span>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

inline constexpr Index hashed_block = Index{1} << 22;

inline i64 hash_of(std::span<const std::byte> bytes) {
  return static_cast<i64>(XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace tgraph::detail
