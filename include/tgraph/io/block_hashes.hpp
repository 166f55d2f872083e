// Checksums of a stream of bytes, one for each block, so that ranks can share the work of checking them.
#pragma once

// Before xxHash, which includes the intrinsics too.
#include <tgraph/cpu/simd.hpp>

#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#include <algorithm>
#include <span>
#include <tgraph/core/dtype.hpp>
#include <vector>

namespace tgraph::detail {

inline constexpr Index hashed_block = Index{1} << 22;

inline i64 hash_of(std::span<const std::byte> bytes) {
  return static_cast<i64>(XXH3_64bits(bytes.data(), bytes.size()));
}

class BlockHashes {
 public:
  void add(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const std::size_t taken = std::min(bytes.size(), std::size_t{hashed_block} - block_.size());
      block_.insert(block_.end(), bytes.begin(), bytes.begin() + static_cast<Index>(taken));
      bytes = bytes.subspan(taken);
      if (std::ssize(block_) == hashed_block) end_block();
    }
  }

  void end_block() {
    if (!block_.empty()) hashes_.push_back(hash_of(block_));
    block_.clear();
  }

  [[nodiscard]] std::span<const i64> hashes() const { return hashes_; }

 private:
  std::vector<std::byte> block_;
  std::vector<i64> hashes_;
};

}  // namespace tgraph::detail
