// Movements of lanes that xsimd lacks, or takes several instructions for.
#pragma once

#include <cstddef>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/simd.hpp>
#include <type_traits>
#include <utility>

namespace tgraph::detail::cpu {

/// The floating type of T's size. Integer registers do not say how wide their lanes are, so they are
/// shuffled as these.
template <class T>
using FloatLike = std::conditional_t<sizeof(T) == sizeof(f32), f32, f64>;

/// Elements of x and y in turn, from lane `First` on. One instruction, where xsimd::zip_lo takes several.
template <std::size_t First, class Vector, std::size_t... Lane>
Vector zip_lanes(Vector x, Vector y, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(x.data, y.data, (First + Lane / 2 + Lane % 2 * Vector::size)...);
}

/// Swaps each run of `Width` lanes with its neighbour.
template <std::size_t Width, class T, class Arch, std::size_t... Lane>
xsimd::batch<T, Arch> swap_lanes(xsimd::batch<T, Arch> x, std::index_sequence<Lane...>) {
  const auto bits = xsimd::bitwise_cast<FloatLike<T>>(x);
  return xsimd::bitwise_cast<T>(
      decltype(bits)(__builtin_shufflevector(bits.data, bits.data, (Lane ^ Width)...)));
}

/// Transposes as many floating vectors as one has lanes.
template <class Vector>
[[gnu::always_inline]] inline void transpose_square(Vector* square) {
  constexpr Index lanes = Vector::size;
  if constexpr (sizeof(Vector) < 64) {
    xsimd::transpose(square, square + lanes);
  } else {
    // xsimd moves single elements at this width. log2(lanes) perfect shuffles are a transpose too.
    for (Index round = 1; round < lanes; round *= 2) {
      Vector mixed[Vector::size];
#pragma GCC unroll 8
      for (Index i = 0; i < lanes / 2; ++i) {
        constexpr auto each_lane = std::make_index_sequence<Vector::size>{};
        mixed[2 * i] = zip_lanes<0>(square[i], square[i + lanes / 2], each_lane);
        mixed[2 * i + 1] = zip_lanes<Vector::size / 2>(square[i], square[i + lanes / 2], each_lane);
      }
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) square[i] = mixed[i];
    }
  }
}

}  // namespace tgraph::detail::cpu
