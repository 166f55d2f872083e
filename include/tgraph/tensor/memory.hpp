// An aligned block of bytes.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <new>
#include <tgraph/plan/budget.hpp>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tgraph::detail {

class Memory {
 public:
  Memory() = default;

  /// Not initialized. `purpose` names it in an error.
  Memory(Index bytes, std::string_view purpose, std::pmr::memory_resource* source = nullptr) : size_(bytes) {
    if (source != nullptr) {
      borrow(*source, purpose);
      return;
    }
    const auto align = static_cast<std::align_val_t>(alignment_for(bytes));
    adopt({::operator new(static_cast<std::size_t>(bytes), align, std::nothrow), Release{align}}, 0, purpose);
  }

  /// From calloc, whose large blocks cost nothing until they are used.
  static Memory zeros(Index bytes, std::string_view purpose, std::pmr::memory_resource* source = nullptr) {
    if (source != nullptr) {
      Memory borrowed(bytes, purpose, source);
      std::memset(borrowed.data_, 0, static_cast<std::size_t>(bytes));
      return borrowed;
    }
    Memory memory;
    memory.size_ = bytes;
    const std::size_t spare = alignment_for(bytes);
    memory.adopt({std::calloc(static_cast<std::size_t>(bytes) + spare, 1), Release{}}, spare, purpose);
    return memory;
  }

  /// Takes over a block that is not the host's own.
  Memory(std::shared_ptr<void> block, Index bytes)
      : other_(std::move(block)), data_(static_cast<std::byte*>(other_.get())), size_(bytes) {}

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] Index size() const { return size_; }

 private:
  struct Release {
    std::align_val_t align;  // 0 for calloc's
    void operator()(void* block) const {
      align == std::align_val_t{} ? std::free(block) : ::operator delete(block, align);
    }
  };
  using Block = std::unique_ptr<void, Release>;

  // Matrix products walk across rows that are pages apart, so large blocks ask for huge pages.
  static constexpr std::size_t huge_page = std::size_t{2} << 20U;
  static std::size_t alignment_for(Index bytes) {
    return bytes >= Index{2 * huge_page} ? huge_page : std::size_t{alignment};
  }

  void borrow(std::pmr::memory_resource& source, std::string_view purpose) {
    const auto size = static_cast<std::size_t>(size_);
    try {
      data_ = static_cast<std::byte*>(source.allocate(size, alignment));
    } catch (const std::bad_alloc&) {
      fail("tgraph: the options' memory has no room for ", purpose, ", which take ", bytes_text(size_), ".");
    }
    other_ = {data_, [&source, size](void* block) { source.deallocate(block, size, alignment); }};
  }

  void adopt(Block block, std::size_t spare, std::string_view purpose) {
    if (block == nullptr) fail("tgraph: could not allocate ", bytes_text(size_), " for ", purpose, ".");
    block_ = std::move(block);
    const auto size = static_cast<std::size_t>(size_);
    void* start = block_.get();
    std::size_t room = size + spare;
    data_ = static_cast<std::byte*>(std::align(alignment_for(size_), size, start, room));
#ifdef __linux__
    if (alignment_for(size_) == huge_page) madvise(data_, size, MADV_HUGEPAGE);
#endif
  }

  Block block_{nullptr, Release{}};
  std::shared_ptr<void> other_;
  std::byte* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace tgraph::detail
