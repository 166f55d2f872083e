// A short list stored in place, so that shapes and rules are literal types and never allocate.
#pragma once

#include <initializer_list>
#include <tgraph/core/error.hpp>

namespace tgraph::detail {

template <class T, int Capacity>
class InlineVector {
 public:
  constexpr InlineVector() = default;
  constexpr InlineVector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  [[nodiscard]] constexpr int size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  constexpr T& operator[](int i) { return items_[i]; }
  constexpr const T& operator[](int i) const { return items_[i]; }
  constexpr T* begin() { return items_; }
  constexpr T* end() { return items_ + size_; }
  [[nodiscard]] constexpr const T* begin() const { return items_; }
  [[nodiscard]] constexpr const T* end() const { return items_ + size_; }
  constexpr T& back() { return items_[size_ - 1]; }
  [[nodiscard]] constexpr const T& back() const { return items_[size_ - 1]; }

  constexpr void push_back(const T& item) {
    if (size_ == Capacity) fail("tgraph: more than ", Capacity, " dimensions in one tensor or operation.");
    items_[size_++] = item;
  }
  constexpr void pop_back() { --size_; }
  constexpr void clear() { size_ = 0; }

  constexpr void insert(int position, const T& item) {
    push_back(item);
    for (int i = size_ - 1; i > position; --i) items_[i] = items_[i - 1];
    items_[position] = item;
  }

  constexpr void erase(int position) {
    for (int i = position + 1; i < size_; ++i) items_[i - 1] = items_[i];
    --size_;
  }

  /// The position of `item`, or -1.
  [[nodiscard]] constexpr int find(const T& item) const {
    for (int i = 0; i < size_; ++i) {
      if (items_[i] == item) return i;
    }
    return -1;
  }
  [[nodiscard]] constexpr bool contains(const T& item) const { return find(item) >= 0; }

  friend constexpr bool operator==(const InlineVector& a, const InlineVector& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (!(a.items_[i] == b.items_[i])) return false;
    }
    return true;
  }

 private:
  // A built-in array: std::array costs a call for each access in constant evaluation.
  T items_[static_cast<unsigned>(Capacity)]{};
  int size_ = 0;
};

}  // namespace tgraph::detail
