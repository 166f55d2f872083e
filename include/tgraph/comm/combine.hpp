// The arithmetic of a reduction across ranks, and who does which part of it. Every communicator uses
// these, which is why they agree bit for bit.
#pragma once

#include <algorithm>
#include <tgraph/core/dtype.hpp>
#include <type_traits>

namespace tgraph::detail::comm {

struct Slice {
  Index begin;
  Index end;
};

/// The bytes that the member at `position` reduces: whole cache lines, the last slices short or empty.
constexpr Slice slice_of(Index bytes, int members, int position) {
  const Index each = round_up(ceil_div(bytes, members), alignment);
  return {std::min(each * position, bytes), std::min(each * (position + 1), bytes)};
}

template <Reduction R, class T>
constexpr T combined(T total, T share) {
  if constexpr (std::same_as<T, bool>) {
    return R == Reduction::min || R == Reduction::product ? total && share : total || share;
  } else if constexpr (R == Reduction::max) {
    return share > total || share != share ? share : total;
  } else if constexpr (R == Reduction::min) {
    return share < total || share != share ? share : total;
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    const auto a = static_cast<Unsigned>(total);
    const auto b = static_cast<Unsigned>(share);
    return static_cast<T>(R == Reduction::product ? a * b : a + b);
  } else {
    return R == Reduction::product ? total * share : total + share;
  }
}

template <Reduction R, class T>
void combine_as(void* total_bytes, const void* share_bytes, Index bytes) {
  constexpr Index lanes = 32 / Index{sizeof(T)};
  T* total = static_cast<T*>(total_bytes);
  const T* share = static_cast<const T*>(share_bytes);
  const Index count = bytes / Index{sizeof(T)};
  Index i = 0;
  // A fixed trip count and a local result, which cannot alias, let compilers vectorize this at -O2.
  for (; i + lanes <= count; i += lanes) {
    T line[lanes];
    for (Index k = 0; k < lanes; ++k) line[k] = combined<R>(total[i + k], share[i + k]);
    for (Index k = 0; k < lanes; ++k) total[i + k] = line[k];
  }
  for (; i < count; ++i) total[i] = combined<R>(total[i], share[i]);
}

/// Folds `share` into `total`, element by element.
using Combine = void (*)(void* total, const void* share, Index bytes);

inline Combine combiner(DType dtype, Reduction reduction) {
  return with_element(dtype, [reduction]<class T>(T) -> Combine {
    if (reduction == Reduction::max || reduction == Reduction::any) return combine_as<Reduction::max, T>;
    if (reduction == Reduction::product) return combine_as<Reduction::product, T>;
    if (reduction == Reduction::min || reduction == Reduction::all) return combine_as<Reduction::min, T>;
    return combine_as<Reduction::sum, T>;
  });
}

}  // namespace tgraph::detail::comm
