// The arithmetic of sliding windows: how a window ties two dimensions, and which indices of one a piece of
// the other needs.
#pragma once

#include <algorithm>
#include <numeric>
#include <tgraph/core/fold.hpp>

namespace tgraph::detail {

/// Ties a *wide* tensor to a *narrow* one, which has a tap dimension for each window in front of the others:
/// wide = stride * narrow + dilation * tap + shift. That always lies within the wide dimension.
struct Sliding {
  int wide = 0, narrow = 0;  // positions
  int tap = -1;              // its position in the narrow tensor, if there is one
  Index taps = 1, stride = 1, dilation = 1, shift = 0;

  /// What the taps add, at least and at most.
  [[nodiscard]] constexpr Index least() const { return std::min<Index>(0, dilation * (taps - 1)); }
  [[nodiscard]] constexpr Index most() const { return std::max<Index>(0, dilation * (taps - 1)); }
  friend constexpr bool operator==(const Sliding&, const Sliding&) = default;
};

struct Slides {
  InlineVector<Sliding, max_slides> along;
  bool folds = false;  // the result is the wide tensor, and the operand the narrow one

  [[nodiscard]] constexpr int in_result(const Sliding& slide) const {
    return folds ? slide.wide : slide.narrow;
  }
  [[nodiscard]] constexpr int in_operand(const Sliding& slide) const {
    return folds ? slide.narrow : slide.wide;
  }
  friend constexpr bool operator==(const Slides&, const Slides&) = default;
};

/// The indices that those from `first` to `last` of another dimension need: all from
/// (scale * first + low) / divisor to (scale * last + high) / divisor. The default is the same indices.
struct Reach {
  // In this order, since with AVX-512 g++ 12.2 stores the constant {1, 1, 0, 0} as four ones.
  Index low = 0, high = 0, scale = 1, divisor = 1;

  /// What a piece of a node's result needs of its operand.
  static constexpr Reach of(const Sliding& slide, bool folds) {
    const Index low = slide.shift + slide.least(), high = slide.shift + slide.most();
    return folds ? Reach{-high, -low, 1, slide.stride} : Reach{low, high, slide.stride, 1};
  }

  /// What `next` needs in turn of the indices that this one reaches.
  [[nodiscard]] constexpr Reach then(const Reach& next) const {
    const Index common = std::gcd(next.scale * scale, next.divisor * divisor);
    return {-floor_div(-(next.scale * low + next.low * divisor), common),
            floor_div(next.scale * high + next.high * divisor, common), next.scale * scale / common,
            next.divisor * divisor / common};
  }

  [[nodiscard]] constexpr bool has_pace_of(const Reach& other) const {
    return scale == other.scale && divisor == other.divisor;
  }

  /// All that either of two with one pace reaches.
  [[nodiscard]] constexpr Reach with(const Reach& other) const {
    return {std::min(low, other.low), std::max(high, other.high), scale, divisor};
  }

  /// The part of `within` that `piece` needs.
  [[nodiscard]] constexpr Range from(Range piece, Range within) const {
    const Index end = within.offset + within.size;
    const Index first = std::clamp(-floor_div(-(scale * piece.offset + low), divisor), within.offset, end);
    const Index last = floor_div(scale * (piece.offset + piece.size - 1) + high, divisor);
    return {piece.size == 0 ? 0 : std::clamp(last + 1, first, end) - first, first, within.global};
  }

  /// The most indices that a piece of `size` needs, wherever it lies.
  [[nodiscard]] constexpr Index most(Index size) const {
    return size == 0 ? 0 : std::max<Index>(0, floor_div(scale * (size - 1) + high - low, divisor) + 1);
  }

  friend constexpr bool operator==(const Reach&, const Reach&) = default;
};

}  // namespace tgraph::detail
