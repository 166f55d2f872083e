// Counts what the calling thread takes from operator new.
#pragma once

#include <cstdint>

namespace support {

struct HeapUse {
  std::int64_t calls = 0;
  std::int64_t aligned_bytes = 0;  // arenas and kernel scratch are over-aligned; a graph's tables are not
};

/// Since the thread began.
HeapUse heap_use();

HeapUse heap_use_of(const auto& body) {
  const HeapUse before = heap_use();
  body();
  const HeapUse after = heap_use();
  return {after.calls - before.calls, after.aligned_bytes - before.aligned_bytes};
}

}  // namespace support
