// A list of any length, which is stored in place for as long as it is short.
#pragma once

#include <initializer_list>

namespace tgraph::detail {

/// `T` is trivially copyable.
template <class T, int Room>
class SmallVector {
 public:
  static constexpr int room = Room;

  constexpr SmallVector() = default;
  constexpr SmallVector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }
  [[gnu::always_inline]] constexpr SmallVector(const SmallVector& other) : near_(other.near_) {
    if (other.far_ != nullptr) far_ = other.copied(other.near_.size);
  }
  constexpr SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    T* const moved = other.far_ == nullptr ? nullptr : other.copied(other.near_.size);
    delete[] far_;
    far_ = moved;
    near_ = other.near_;
    return *this;
  }
  constexpr ~SmallVector() {
    if (far_ != nullptr)
      delete[] far_;  // NOLINT(readability-delete-null-pointer): cheaper in constant evaluation
  }

  [[nodiscard]] constexpr int size() const { return near_.size; }
  [[nodiscard]] constexpr bool empty() const { return near_.size == 0; }
  constexpr T& operator[](int i) { return far_ == nullptr ? near_.items[i] : far_[i]; }
  constexpr const T& operator[](int i) const { return far_ == nullptr ? near_.items[i] : far_[i]; }
  constexpr T* begin() { return far_ == nullptr ? near_.items : far_; }
  constexpr T* end() { return begin() + near_.size; }
  [[nodiscard]] constexpr const T* begin() const { return far_ == nullptr ? near_.items : far_; }
  [[nodiscard]] constexpr const T* end() const { return begin() + near_.size; }

  constexpr void push_back(T item) {
    if (near_.size >= Room && near_.size == room_for(near_.size)) {
      T* const moved = copied(near_.size + 1);
      delete[] far_;
      far_ = moved;
    }
    (*this)[near_.size++] = item;
  }

  [[nodiscard]] constexpr bool contains(const T& item) const {
    for (const T& own : *this) {
      if (own == item) return true;
    }
    return false;
  }

  friend constexpr bool operator==(const SmallVector& a, const SmallVector& b) {
    for (int i = 0; i < a.size() && i < b.size(); ++i) {
      if (a[i] != b[i]) return false;
    }
    return a.size() == b.size();
  }

 private:
  static constexpr int room_for(int count) {
    int enough = Room;
    while (enough < count) enough *= 2;
    return enough;
  }

  /// The items, with room for `count`.
  [[nodiscard, gnu::noinline]] constexpr T* copied(int count) const {
    T* const items = new T[static_cast<unsigned>(room_for(count))]{};
    for (int i = 0; i < size(); ++i) items[i] = (*this)[i];
    return items;
  }

  struct Near {
    T items[static_cast<unsigned>(Room)]{};
    int size = 0;
  } near_;
  T* far_ = nullptr;
};

}  // namespace tgraph::detail
