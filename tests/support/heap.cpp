// Replaces the global allocation functions.
#include "heap.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

thread_local support::HeapUse use;

void* take(std::size_t size, std::align_val_t align = {}) noexcept {
  ++use.calls;
  if (align != std::align_val_t{}) use.aligned_bytes += static_cast<std::int64_t>(size);
  void* block = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(align), alignof(std::max_align_t));
  return posix_memalign(&block, boundary, std::max<std::size_t>(size, 1)) == 0 ? block : nullptr;
}

void* or_throw(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

support::HeapUse support::heap_use() { return use; }

void* operator new(std::size_t size) { return or_throw(take(size)); }
void* operator new(std::size_t size, std::align_val_t align) { return or_throw(take(size, align)); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return take(size); }
void* operator new(std::size_t size, std::align_val_t align, const std::nothrow_t& /*tag*/) noexcept {
  return take(size, align);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*align*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*align*/) noexcept {
  std::free(block);
}
