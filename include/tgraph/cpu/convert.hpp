// Moves between f32 and 16-bit storage. Kernels compute in f32 and pass tiles through these, so a storage
// type adds no instantiation of any kernel.
#pragma once

#include <algorithm>
#include <tgraph/cpu/dots.hpp>
#include <tgraph/cpu/move.hpp>

namespace tgraph::detail::cpu::strided {

/// Converts runs of adjacent elements.
template <class Narrow, class Arch>
struct Conversion {
  static constexpr Index lanes = 8;
#ifdef __F16C__
  static constexpr bool in_hardware = std::same_as<Narrow, f16> && sizeof(xsimd::batch<f32, Arch>) >= 32;
#endif

  [[gnu::always_inline]] static void widen(f32* to, const Narrow* from, Index count) {
    if (count < lanes) return static_cast<void>(std::copy_n(from, count, to));
    for (Index i = 0; i < count; i += lanes) {
      const Index at = std::min(i, count - lanes);
      widen_vector(to + at, from + at);
    }
  }

  [[gnu::always_inline]] static void narrow(Narrow* to, const f32* from, Index count) {
    Index i = 0;
    for (; i + 2 * lanes <= count; i += 2 * lanes) narrow_two_vectors(to + i, from + i);
    for (; i < count; ++i) to[i] = Narrow(from[i]);
  }

 private:
  // Fixed trip counts and local results, which cannot alias, let compilers vectorize these at -O2.

  [[gnu::always_inline]] static void widen_vector(f32* to, const Narrow* from) {
#ifdef __F16C__
    if constexpr (in_hardware)
      return _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
    if constexpr (std::same_as<Narrow, bf16> && xsimd::batch<f32, Arch>::size == lanes)
      return load_wide<Arch>(from).store_unaligned(to);
    f32 wide[lanes];
    for (Index k = 0; k < lanes; ++k) wide[k] = from[k];
    std::memcpy(to, wide, sizeof wide);
  }

  [[gnu::always_inline]] static void narrow_two_vectors(Narrow* to, const f32* from) {
#ifdef __F16C__
    if constexpr (in_hardware) {
      for (Index k = 0; k < 2 * lanes; k += lanes)
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + k), _mm256_cvtps_ph(_mm256_loadu_ps(from + k), 0));
      return;
    }
#endif
    std::uint16_t bits[2 * lanes];
    for (Index k = 0; k < 2 * lanes; ++k) bits[k] = Narrow(from[k]).bits;
    std::memcpy(static_cast<void*>(to), bits, sizeof bits);
  }
};

/// At least one of `To` and `From` is 16 bits wide, and the other is the same or f32.
template <class To, class From, class Arch, bool Add>
void convert_tile(void* to_bytes, Layout to_layout, const void* from_bytes, Layout from_layout, Index rows,
                  Index columns) {
  const bool adjacent = !Add && to_layout.step == 1 && from_layout.step == 1;
  for (Index row = 0; row < rows; ++row) {
    To* const to = static_cast<To*>(to_bytes) + row * to_layout.pitch;
    const From* const from = static_cast<const From*>(from_bytes) + row * from_layout.pitch;
    if (!adjacent) {
      for (Index i = 0; i < columns; ++i) {
        const f32 value = from[i * from_layout.step];
        to[i * to_layout.step] = To(Add ? to[i * to_layout.step] + value : value);
      }
    } else if constexpr (std::same_as<To, From>) {
      std::memmove(to, from, static_cast<std::size_t>(columns) * sizeof(To));
    } else if constexpr (std::same_as<To, f32>) {
      Conversion<From, Arch>::widen(to, from, columns);
    } else {
      Conversion<To, Arch>::narrow(to, from, columns);
    }
  }
}

/// Between two types that compute in f32, of which any that are 16 bits wide are the same.
template <class Arch, bool Add = false>
MoveTile converter(DType to, DType from) {
  const auto with = [&]<class Narrow>(Narrow /*type*/) -> MoveTile {
    if (to == from) return convert_tile<Narrow, Narrow, Arch, Add>;
    return to == DType::f32 ? convert_tile<f32, Narrow, Arch, Add> : convert_tile<Narrow, f32, Arch, Add>;
  };
  if (to == DType::bf16 || from == DType::bf16) return with(bf16{});
  return to == DType::f16 || from == DType::f16 ? with(f16{}) : Mover<f32, Arch, Add>::tile;
}

/// `count` adjacent elements.
template <class Arch = xsimd::default_arch>
void convert_run(void* to, DType to_type, const void* from, DType from_type, Index count) {
  converter<Arch>(to_type, from_type)(to, {0, 1}, from, {0, 1}, 1, count);
}

#ifdef TGRAPH_RUNTIME
extern template void convert_run<>(void*, DType, const void*, DType, Index);
#endif

}  // namespace tgraph::detail::cpu::strided
