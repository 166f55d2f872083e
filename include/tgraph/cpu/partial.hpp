// Loads and stores of a vector's first `count` lanes, for the end of a row. Spare lanes repeat the first
// element, so that they cannot divide by zero or take a slow path of their own.
#pragma once

#include <cstring>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

/// Of elements of type `T`, or of bools, which a vector holds as 0 and 1.
template <class T, class Arch>
struct Partial {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

  [[gnu::always_inline]] static Vector load_all(const T* from) { return Vector::load_unaligned(from); }
  [[gnu::always_inline]] static Vector load_all(const bool* from) {
    return xsimd::select(xsimd::batch_bool<T, Arch>::load_unaligned(from), Vector(1), Vector(0));
  }

  [[gnu::always_inline]] static void store_all(T* to, Vector x) { x.store_unaligned(to); }
  [[gnu::always_inline]] static void store_all(bool* to, Vector x) { (x != Vector(0)).store_unaligned(to); }

  template <class Item>
  static Vector load(const Item* from, Index count) {
#ifdef __AVX512F__
    if constexpr (std::same_as<Item, f32> && sizeof(Vector) == 64)
      return _mm512_mask_loadu_ps(Vector(*from), static_cast<__mmask16>((1U << count) - 1), from);
#endif
#ifdef __AVX__
    if constexpr (std::same_as<Item, f32> && sizeof(Vector) == 32)
      return _mm256_blendv_ps(Vector(*from), _mm256_maskload_ps(from, mask(count)),
                              _mm256_castsi256_ps(mask(count)));
#endif
    Item items[Vector::size];
    for (Index i = 0; i < lanes; ++i) items[i] = from[i < count ? i : 0];
    return load_all(items);
  }

  /// In pieces, since a masked store would hold up the load of the next row, which it overlaps.
  template <class Item>
  static void store(Item* to, Vector x, Index count) {
    Item items[Vector::size];
    store_all(items, x);
    Index done = 0;
#pragma GCC unroll 4
    for (Index piece = lanes / 2; piece > 0; piece /= 2) {
      if ((count & piece) == 0) continue;
      std::memcpy(to + done, items + done, static_cast<std::size_t>(piece) * sizeof(Item));
      done += piece;
    }
  }

 private:
#ifdef __AVX__
  static __m256i mask(Index count) {
    static constexpr i32 bits[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bits + 8 - count));
  }
#endif
};

}  // namespace tgraph::detail::cpu
