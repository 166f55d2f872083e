// The growing array that graphs are made of.
#pragma once

#include <memory>
#include <utility>

namespace tgraph::detail {

/// An index into one of a graph's tables.
using Id = int;
inline constexpr Id none = -1;

/// Not a std::vector: every file that includes the library would instantiate a hundred of its functions for
/// each type of item, and in constant evaluation each access would cost several calls.
template <class T>
class Table {
 public:
  constexpr Table() = default;
  constexpr explicit Table(int size, const T& item = T{}) : Table() {
    reserve(size);
    while (size_ < size) append(item);
  }
  constexpr Table(const Table& other) : Table() {
    reserve(other.size_);
    while (size_ < other.size_) append(other.data_[size_]);
  }
  constexpr Table(Table&& other) noexcept { swap(other); }
  constexpr Table& operator=(Table other) noexcept {
    swap(other);
    return *this;
  }
  constexpr ~Table() {
    while (size_ > 0) drop_last();
    if (data_ != nullptr) std::allocator<T>().deallocate(data_, static_cast<std::size_t>(room_));
  }

  constexpr T& operator[](Id id) { return data_[id]; }
  constexpr const T& operator[](Id id) const { return data_[id]; }
  [[nodiscard]] constexpr int size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  constexpr T* begin() { return data_; }
  constexpr T* end() { return size_ == 0 ? data_ : data_ + size_; }
  [[nodiscard]] constexpr const T* begin() const { return data_; }
  [[nodiscard]] constexpr const T* end() const { return size_ == 0 ? data_ : data_ + size_; }

  /// `item` may be one of its own.
  constexpr Id add(const T& item) {
    if (size_ < room_) {
      append(item);
    } else {
      const T copy = item;  // NOLINT(performance-unnecessary-copy-initialization)
      reserve(size_ == 0 ? 1 : 2 * size_);
      append(copy);
    }
    return size_ - 1;
  }
  /// The index of `item`, which is added unless it is there.
  constexpr Id intern(const T& item) {
    for (Id id = 0; id < size_; ++id) {
      if (data_[id] == item) return id;
    }
    return add(item);
  }
  constexpr void drop_last() { std::destroy_at(data_ + --size_); }

  /// It allocates only if it has to grow.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): it may be one of the items that are dropped
  constexpr void assign(int size, T item) {
    while (size_ > 0) drop_last();
    reserve(size);
    while (size_ < size) append(item);
  }

  constexpr void reserve(int room) {
    if (room <= room_) return;
    Table larger;
    larger.data_ = std::allocator<T>().allocate(static_cast<std::size_t>(room));
    larger.room_ = room;
    for (; larger.size_ < size_; ++larger.size_)
      std::construct_at(larger.data_ + larger.size_, std::move(data_[larger.size_]));
    swap(larger);
  }

 private:
  constexpr void append(const T& item) {
    std::construct_at(data_ + size_, item);
    ++size_;
  }

  constexpr void swap(Table& other) noexcept {
    T* const data = data_;
    data_ = other.data_;
    other.data_ = data;
    std::swap(size_, other.size_);
    std::swap(room_, other.room_);
  }

  T* data_ = nullptr;
  int size_ = 0, room_ = 0;
};

}  // namespace tgraph::detail
