// An aligned block of bytes.
#pragma once

#include <cstring>
#include <memory>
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
  Memory(Index bytes, std::string_view purpose) : size_(bytes) {
    // Matrix products walk across rows that are pages apart, so large blocks ask for huge pages.
    constexpr Index huge_page = Index{2} << 20;
    const bool huge = bytes >= 2 * huge_page;
    const auto align = static_cast<std::align_val_t>(huge ? huge_page : alignment);
    const auto size = static_cast<std::size_t>(bytes);
    data_ = {static_cast<std::byte*>(::operator new(size, align, std::nothrow)), Release{align}};
    if (data_ == nullptr) fail("tgraph: could not allocate ", bytes_text(bytes), " for ", purpose, ".");
#ifdef __linux__
    if (huge) madvise(data_.get(), size, MADV_HUGEPAGE);
#endif
  }

  static Memory zeros(Index bytes, std::string_view purpose) {
    Memory memory(bytes, purpose);
    std::memset(memory.data(), 0, static_cast<std::size_t>(bytes));
    return memory;
  }

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] Index size() const { return size_; }

 private:
  struct Release {
    std::align_val_t align;
    void operator()(std::byte* data) const { ::operator delete(data, align); }
  };

  std::unique_ptr<std::byte, Release> data_{nullptr, Release{}};
  Index size_ = 0;
};

}  // namespace tgraph::detail
