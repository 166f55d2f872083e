// The keys and values of one head of one sequence, in pages, and attention over them. A page holds its keys
// transposed, so that both products run along whole vectors for one query as for many. In bf16 it holds
// pairs, if the processor multiplies those. Other pages of 16 bits are widened as they are read.
#pragma once

#include <cmath>
#include <limits>
#include <span>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/gemm_prefetch.hpp>
#include <tgraph/cpu/small_product.hpp>
#include <tgraph/cpu/vector_math.hpp>
#include <vector>

namespace tgraph::detail::cpu {

template <class Arch = xsimd::default_arch>
class KeyValues {
  using Vector = xsimd::batch<f32, Arch>;
  using Product = SmallProduct<f32, Arch>;
  static constexpr Index lanes = Vector::size;

 public:
  static constexpr Index page = 64;

  /// The first and the last position that a query sees.
  struct Sight {
    Index first = 0, last = 0;
  };

  KeyValues(Index features, DType stored)
      : features_(features),
        width_(width_of(features)),
        stored_(stored),
        has_pairs_(has_pairs<f32, Arch> && stored == DType::bf16 && features % 2 == 0) {}

  /// The pitch of the sums that `attend` writes.
  static Index width_of(Index features) { return round_up(features, Product::width); }

  [[nodiscard]] Index size() const { return size_; }

  /// It then ends at `position`, which must be at most its size.
  void put(Index position, const f32* key, Index key_step, const f32* value, Index value_step) {
    if (position / page == std::ssize(pages_)) pages_.emplace_back(static_cast<std::size_t>(2 * half()));
    f32* const keys = pages_[static_cast<std::size_t>(position / page)].data();
    const auto way = stored_ == DType::f32   ? &KeyValues::store<f32, 1>
                     : stored_ == DType::f16 ? &KeyValues::store<f16, 1>
                     : has_pairs_            ? &KeyValues::store<bf16, 2>
                                             : &KeyValues::store<bf16, 1>;
    (this->*way)(keys, position % page, {key, 0, key_step}, {value, 0, value_step});
    size_ = position + 1;
  }

  /// Of the `work` that `attend` needs for each query.
  static constexpr Index work_floats = page + 2 * Index{alignment / sizeof(f32)};

  /// And for all together.
  static Index page_floats(Index features, DType stored) {
    return is_narrow(stored) ? page * width_of(features) : 0;
  }

  /// `queries` are dense, and their sights ascend. It may change them. `sums` gets the weighted values. No
  /// bit of a query's result depends on the others.
  void attend(f32* queries, std::span<const Sight> sights, f32* sums, f32* work) const {
    const Index rows = std::ssize(sights), end = sights.back().last + 1;
    if constexpr (has_pairs<f32, Arch>) {
      if (has_pairs_) round_run<Arch>(queries, queries, rows * features_);
    }
    f32 *const scores = work + page_floats(features_, stored_), *const totals = scores + rows * page,
               *const tops = totals + rows * lanes;
    std::fill_n(sums, rows * width_, 0.0F);
    std::fill_n(totals, rows * lanes, 0.0F);
    std::fill_n(tops, rows, std::numeric_limits<f32>::lowest());
    for (Index start = sights[0].first / page * page; start < end; start += page) {
      const f32* const keys = pages_[static_cast<std::size_t>(start / page)].data();
      // Products go down a page's columns, an order that no processor foresees. With few queries they would
      // wait.
      for (Index at = 0; rows <= 8 && at < half() + half() * std::min(page, end - start) / page;
           at += alignment / Index{sizeof(f32)})
        gemm::prefetch(keys, at);
      multiply({queries, features_, 1}, keys, scores, {rows, page, features_}, false, work);
      for (Index row = 0; const Sight sight : sights) {
        weigh(scores + row * page, {sight.first - start, sight.last - start}, tops[row], totals + row * lanes,
              sums + row * width_);
        ++row;
      }
      if constexpr (has_pairs<f32, Arch>) {
        if (has_pairs_) round_run<Arch>(scores, scores, rows * page);
      }
      multiply({scores, page, 1}, keys + half(), sums, {rows, width_, std::min(page, end - start)}, true,
               work);
    }
    for (Index row = 0; row < rows; ++row)
      rescale(sums + row * width_, 1 / xsimd::reduce_add(Vector::load_aligned(totals + row * lanes)));
  }

 private:
  /// The floats that the keys of a page take, and its values too.
  [[nodiscard]] Index half() const { return page * width_ * size_of(stored_) / Index{sizeof(f32)}; }

  /// `Each` neighbours along a product's depth lie together.
  template <class Stored, Index Each>
  void store(f32* keys, Index position, Strided<f32> key, Strided<f32> value) const {
    const auto write = [](f32* to, Index at, f32 x) {
      const auto stored = static_cast<Stored>(x);
      std::memcpy(reinterpret_cast<std::byte*>(to) + at * Index{sizeof stored}, &stored, sizeof stored);
    };
    const f32 scale = 1 / std::sqrt(static_cast<f32>(features_));
    for (Index f = 0; f < features_; ++f) {
      write(keys, (f / Each * page + position) * Each + f % Each, scale * key.data[f * key.depth]);
      const Index at = (position / Each * width_ + f) * Each + position % Each;
      write(keys + half(), at, value.data[f * value.depth]);
      if (Each == 2 && position % 2 == 0) write(keys + half(), at + 1, 0);
    }
  }

  struct Sizes {
    Index rows, columns, depth;
  };

  /// With the keys or the values of a page.
  void multiply(Strided<f32> left, const f32* right, f32* to, Sizes sizes, bool adds, f32* wide) const {
    const auto [rows, columns, depth] = sizes;
    if (has_pairs_) {
      return SmallProduct<f32, Arch, has_pairs<f32, Arch>>::multiply({left.data, left.row / 2, 1}, right, to,
                                                                     rows, columns, ceil_div(depth, 2), adds);
    }
    if (is_narrow(stored_)) strided::convert_run<Arch>(wide, DType::f32, right, stored_, depth * columns);
    Product::multiply(left, is_narrow(stored_) ? wide : right, to, rows, columns, depth, adds);
  }

  void rescale(f32* sum, f32 factor) const {
    for (Index f = 0; f < width_; f += lanes) (Vector::load_aligned(sum + f) * factor).store_aligned(sum + f);
  }

  /// Turns a page's scores into their exponentials, less the `top` score so far, and brings what the earlier
  /// pages gave into line with that.
  [[gnu::flatten]] void weigh(f32* scores, Sight sight, f32& top, f32* total, f32* sum) const {
    constexpr f32 hidden = -std::numeric_limits<f32>::infinity();
    std::fill(scores, scores + std::clamp<Index>(sight.first, 0, page), hidden);
    std::fill(scores + std::clamp<Index>(sight.last + 1, 0, page), scores + page, hidden);
    Vector tops(top), totals = Vector::load_aligned(total);
#pragma GCC unroll 8
    for (Index i = 0; i < page; i += lanes) tops = xsimd::max(tops, Vector::load_aligned(scores + i));
    if (xsimd::any(tops > Vector(top))) {
      const f32 higher = xsimd::reduce_max(tops);
      const Vector factor = VectorMath<Vector>::exp_or_zero(Vector(top - higher));
      totals *= factor;
      rescale(sum, factor.get(0));
      top = higher;
    }
    const Vector shift(top);
#pragma GCC unroll 4
    for (Index i = 0; i < page; i += lanes) {
      const Vector power = VectorMath<Vector>::exp_or_zero(Vector::load_aligned(scores + i) - shift);
      power.store_aligned(scores + i);
      totals += power;
    }
    totals.store_aligned(total);
  }

  Index features_, width_, size_ = 0;
  DType stored_;
  bool has_pairs_;
  // Keys, scaled for the scores, as [feature, position]; and then values as [position, width].
  std::vector<std::vector<f32, xsimd::aligned_allocator<f32, alignment>>> pages_;
};

}  // namespace tgraph::detail::cpu
