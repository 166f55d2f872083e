// A list of token ids of any length. All but its last few lie in a temporary file.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

#include "base.hpp"

namespace gpt {

class IdList {
 public:
  /// Each must fit in 32 bits.
  void append(std::span<const i64> ids);

  [[nodiscard]] Index size() const { return stored_ + std::ssize(last_); }
  [[nodiscard]] bool empty() const { return size() == 0; }

  /// Threads may read at once.
  [[nodiscard]] std::vector<i64> read(Index first, Index count) const;

  /// XXH3 of them all, as 64-bit integers.
  [[nodiscard]] std::uint64_t hash() const;

 private:
  static constexpr Index most_in_memory = Index{1} << 18;

  void store_last();

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
  Index stored_ = 0;
  std::vector<std::int32_t> last_;
};

}  // namespace gpt
