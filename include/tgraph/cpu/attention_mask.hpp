// What a block of queries sees of the keys. Most masks give each query one run of them, which is found once
// and then applied to whole vectors of scores.
#pragma once

#include <algorithm>
#include <limits>
#include <string_view>
#include <tgraph/core/attention.hpp>
#include <tgraph/cpu/simd.hpp>
#include <utility>

namespace tgraph::detail::cpu {

template <class T, class Arch, Index Block>
class MaskWindow {
  using Vector = xsimd::batch<T, Arch>;
  using Key = xsimd::as_integer_t<T>;
  using Keys = xsimd::batch<Key, Arch>;
  static constexpr Index lanes = Vector::size;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

 public:
  /// `rows` is the first query's row of `mask`.
  void find(const char* rows, const AttentionTensor& mask, Index queries, Index keys) {
    if (rows == rows_ && queries == queries_) return;
    rows_ = rows;
    queries_ = queries;
    mask_ = &mask;
    low_ = keys;
    high_ = 0;
    shared_ = {0, keys, true};
    for (Index i = 0; i < queries; ++i) {
      const Seen seen = seen_[i] =
          i > 0 && mask.row == 0 ? seen_[0] : read(rows + i * mask.row, mask.column, keys);
      shared_ = {std::max(shared_.first, seen.first), std::min(shared_.end, seen.end),
                 shared_.is_all && seen.is_all};
      if (seen.first == seen.end && seen.is_all) continue;
      low_ = std::min(low_, seen.first);
      high_ = std::max(high_, seen.is_all ? seen.end : keys);
    }
    low_ = std::min(low_, high_);
    shared_.is_all = shared_.is_all && keys <= std::numeric_limits<Key>::max();
    for (Index i = 0; i < Block; ++i) {
      firsts_[i] = static_cast<Key>(i < queries ? seen_[i].first : 0);
      ends_[i] = static_cast<Key>(i < queries ? seen_[i].end : keys);
    }
  }

  /// No query sees a key before this, or from `high()` on.
  [[nodiscard]] Index low() const { return low_; }
  [[nodiscard]] Index high() const { return high_; }

  /// Sets the scores, [key - low, query], to minus infinity where the mask is false.
  void hide(T* scores) const {
    if (!shared_.is_all) return hide_each(scores);
    hide_runs(scores, low_, std::min(shared_.first, high_));
    hide_runs(scores, std::max({shared_.end, shared_.first, low_}), high_);
  }

 private:
  /// A run of keys that a query surely sees, with none before it.
  struct Seen {
    Index first, end;
    bool is_all;  // it sees no key after these
  };

  static Seen read(const char* row, Index step, Index keys) {
    if (step != 1) return {0, step == 0 && *row != 0 ? keys : 0, step == 0};
    if (keys <= 0) return {0, 0, true};
    const std::string_view bytes(row, static_cast<std::size_t>(keys));
    const auto next = [&](char value, Index from) {
      return static_cast<Index>(std::min(bytes.find(value, static_cast<std::size_t>(from)), bytes.size()));
    };
    const Index first = *row != 0 ? 0 : next(1, 0);
    const Index end = next(0, first);
    return {first, end, next(1, end) == keys};
  }

  void hide_runs(T* scores, Index from, Index to) const {
    for (Index key = from; key < to; ++key) {
      const Keys here(static_cast<Key>(key));
      for (Index i = 0; i < Block; i += lanes) {
        T* const at = scores + (key - low_) * Block + i;
        const auto hides =
            Keys::load_unaligned(firsts_ + i) > here || ~(Keys::load_unaligned(ends_ + i) > here);
        xsimd::select(xsimd::batch_bool_cast<T>(hides), Vector(hidden), Vector::load_aligned(at))
            .store_aligned(at);
      }
    }
  }

  void hide_each(T* scores) const {
    for (Index i = 0; i < queries_; ++i) {
      const Seen& seen = seen_[i];
      const char* const row = rows_ + i * mask_->row;
      for (Index key = low_; key < std::min(seen.first, high_); ++key)
        scores[(key - low_) * Block + i] = hidden;
      for (Index key = std::max(seen.end, low_); key < high_; ++key) {
        if (seen.is_all || row[key * mask_->column] == 0) scores[(key - low_) * Block + i] = hidden;
      }
    }
  }

  const AttentionTensor* mask_ = nullptr;
  const char* rows_ = nullptr;
  Index queries_ = 0, low_ = 0, high_ = 0;
  Seen shared_{};  // by all the queries, and whether each sees one run
  Seen seen_[std::size_t{Block}];
  Key firsts_[std::size_t{Block}], ends_[std::size_t{Block}];
};

}  // namespace tgraph::detail::cpu
