// Loads and stores of a vector's first `count` lanes, for the end of a row. Spare lanes repeat the first
// element, so that they cannot divide by zero or take a slow path of their own.
#pragma once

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

  template <class Item>
  static void store(Item* to, Vector x, Index count) {
#ifdef __AVX512F__
    if constexpr (std::same_as<Item, f32> && sizeof(Vector) == 64)
      return _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), x);
#endif
#ifdef __AVX__
    if constexpr (std::same_as<Item, f32> && sizeof(Vector) == 32) return _mm256_maskstore_ps(to, mask(count), x);
#endif
    Item items[Vector::size];
    store_all(items, x);
    for (Index i = 0; i < lanes; ++i) {
      if (i < count) to[i] = items[i];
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
