// Fetches the next block of an operand a few cache lines at a time, while tiles work on the present
// one. A block is many short pieces far apart, which the processor does not foresee.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tgraph/cpu/gemm_product.hpp>
#include <utility>

namespace tgraph::detail::cpu::gemm {

/// Fetches `at[ahead]`, which may lie outside the operand. A `Locality` of 3 asks for the first-level cache.
template <int Locality = 2, class T>
[[gnu::always_inline]] inline void prefetch(const T* at, Index ahead) {
  const std::intptr_t address = reinterpret_cast<std::intptr_t>(at) + ahead * Index{sizeof(T)};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
}

class Prefetcher {
 public:
  /// Fetches nothing.
  Prefetcher() = default;

  /// Covers the block `across` x `along` of `matrix` in `turns` calls of advance(). Only the part before
  /// a jump in either group is fetched, and nothing if neither has adjacent elements.
  template <class T>
  Prefetcher(Source<T> data, Matrix matrix, const Group& lines, Span across, const Group& depth, Span along,
             Index turns) {
    const Index element = data.bytes();
    Index pitch = lines.stride().*matrix, pieces = lines.run(across.first, across.count);
    Index step = depth.stride().*matrix, length = depth.run(along.first, along.count);
    if (step != 1) {
      std::swap(pitch, step);
      std::swap(pieces, length);
    }
    if (step != 1) return;
    start_ = static_cast<const char*>(
        (data + (lines.offset(across.first) + depth.offset(along.first)).*matrix).data);
    pitch_ = pitch * element;
    pieces_ = pieces;
    last_byte_ = length * element - 1;
    const bool aligned = (reinterpret_cast<std::intptr_t>(start_) | pitch_) % alignment == 0;
    piece_lines_ = ceil_div(length * element, alignment) + (aligned ? 0 : 1);
    quota_ = ceil_div(pieces * piece_lines_, turns);
  }

  // Goes across the pieces first, so that the walks of their page tables overlap.
  void advance() {
    for (Index i = 0; i < quota_; ++i) {
      __builtin_prefetch(start_ + piece_ * pitch_ + std::min(line_ * alignment, last_byte_), 0, 2);
      if (++piece_ < pieces_) continue;
      piece_ = 0;
      if (++line_ == piece_lines_) quota_ = 0;
    }
  }

 private:
  const char* start_ = nullptr;
  Index pitch_ = 0, last_byte_ = 0;
  Index pieces_ = 0, piece_lines_ = 0;
  Index piece_ = 0, line_ = 0;  // the next to fetch
  Index quota_ = 0;             // cache lines a turn
};

}  // namespace tgraph::detail::cpu::gemm
