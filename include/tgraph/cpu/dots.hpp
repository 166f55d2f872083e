// The dot instructions for bf16 and for bytes, which xsimd lacks, and the conversions that feed them.
#pragma once

#include <cstring>
#include <tgraph/core/dtype.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

/// g++ would otherwise load a vector again for each use, or regroup a chain of integer sums until they spill.
template <class Vector>
[[gnu::always_inline]] inline Vector in_register(Vector x) {
#if defined(__x86_64__) && !defined(__clang__)
  asm("" : "+v"(x.data));
#endif
  return x;
}

/// The low bytes of 32 words.
template <class Arch>
[[gnu::always_inline]] inline void store_bytes(std::int8_t* to, const i32* words) {
#ifdef __AVX512F__
  if constexpr (sizeof(xsimd::batch<i32, Arch>) == 64) {
    for (Index i = 0; i < 32; i += 16)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm512_cvtepi32_epi8(_mm512_loadu_si512(words + i)));
    return;
  }
#endif
  for (Index i = 0; i < 32; ++i) to[i] = static_cast<std::int8_t>(words[i]);
}

/// A vector of f32 from as many bf16.
template <class Arch>
[[gnu::always_inline]] inline xsimd::batch<f32, Arch> load_wide(const bf16* from) {
  using Words = xsimd::batch<i32, Arch>;
  const auto words = [from]() __attribute__((always_inline)) -> Words {
#ifdef __AVX512F__
    if constexpr (Words::size == 16)
      return _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#endif
#ifdef __AVX2__
    if constexpr (Words::size == 8)
      return _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#endif
#ifdef __SSE2__
    if constexpr (Words::size == 4)
      return _mm_unpacklo_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)), _mm_setzero_si128());
#endif
    i32 lanes[Words::size];
    for (std::size_t i = 0; i < Words::size; ++i) lanes[i] = from[i].bits;
    return Words::load_unaligned(lanes);
  };
  return xsimd::bitwise_cast<f32>(words() << 16);
}

template <class Arch, std::floating_point T>
[[gnu::always_inline]] inline xsimd::batch<T, Arch> load_wide(const T* from) {
  return xsimd::batch<T, Arch>::load_unaligned(from);
}

/// A *pair* is two bf16 that are neighbours along a product's depth. It moves as one f32 does, so a kernel
/// for f32 serves pairs with another multiply-add. The instructions take subnormal values for zero.
template <class Arch>
struct PairDot {
  static constexpr bool exists = false;
};

// On the processors that have AMX, this instruction is slower than two multiply-adds.
#if defined(__AVX512BF16__) && defined(__AVX512BW__) && !defined(__AMX_BF16__)
template <class Arch>
  requires(sizeof(xsimd::batch<f32, Arch>) == 64)
struct PairDot<Arch> {
  using Vector = xsimd::batch<f32, Arch>;
  static constexpr bool exists = true;

  [[gnu::always_inline]] static Vector add(Vector a, Vector b, Vector sum) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a.data), reinterpret_cast<__m512bh>(b.data));
  }
  /// The lanes of `first` and then those of `second`, rounded.
  [[gnu::always_inline]] static Vector joined(Vector first, Vector second) {
    return reinterpret_cast<__m512>(_mm512_cvtne2ps_pbh(second, first));
  }
  /// In each lane, those of `even` and `odd`.
  [[gnu::always_inline]] static Vector paired(Vector even, Vector odd) {
    const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i order =
        _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(16 << 16));
    return _mm512_castsi512_ps(_mm512_permutexvar_epi16(order, _mm512_castps_si512(joined(even, odd))));
  }
};
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
template <>
struct PairDot<xsimd::default_arch> {
  using Vector = xsimd::batch<f32>;
  static constexpr bool exists = true;

  [[gnu::always_inline]] static Vector add(Vector a, Vector b, Vector sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
  }
  [[gnu::always_inline]] static Vector joined(Vector first, Vector second) {
    return vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
  }
  [[gnu::always_inline]] static Vector paired(Vector even, Vector odd) {
    return joined(vzip1q_f32(even, odd), vzip2q_f32(even, odd));
  }
};
#endif

template <class T, class Arch>
inline constexpr bool has_pairs = std::same_as<T, f32> && PairDot<Arch>::exists;

template <bool Pairs, class T, class Arch>
[[gnu::always_inline]] inline xsimd::batch<T, Arch> multiply_add(xsimd::batch<T, Arch> a,
                                                                 xsimd::batch<T, Arch> b,
                                                                 xsimd::batch<T, Arch> sum) {
  if constexpr (Pairs) {
    return PairDot<Arch>::add(a, b, sum);
  } else {
    return xsimd::fma(a, b, sum);
  }
}

/// Rounds `count` values to bf16, which may take their place.
template <class Arch>
void round_run(void* to, const f32* from, Index count) {
  using Vector = xsimd::batch<f32, Arch>;
  constexpr Index lanes = Vector::size;
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const Vector pairs =
        PairDot<Arch>::joined(Vector::load_unaligned(from + i), Vector::load_unaligned(from + i + lanes));
    pairs.store_unaligned(static_cast<f32*>(to) + i / 2);
  }
  for (; i < count; ++i) {
    const bf16 value(from[i]);
    std::memcpy(static_cast<std::byte*>(to) + 2 * i, &value, sizeof value);
  }
}

/// Makes pairs of each two rows of a dense matrix, which may take their place. With a `lead` of 1, zeros come
/// before the first row. `columns` are whole vectors.
template <class Arch>
void pair_rows(f32* to, const f32* from, Index rows, Index columns, Index lead = 0) {
  using Vector = xsimd::batch<f32, Arch>;
  for (Index row = -lead; row < rows; row += 2, to += columns) {
    for (Index j = 0; j < columns; j += Index{Vector::size}) {
      PairDot<Arch>::paired(
          row < 0 ? Vector(0) : Vector::load_aligned(from + row * columns + j),
          row + 1 == rows ? Vector(0) : Vector::load_aligned(from + (row + 1) * columns + j))
          .store_aligned(to + j);
    }
  }
}

/// Sums of a block's codes times activations, four bytes in each lane at a time. Activations lie within ±127,
/// and codes are as `Blocks` has them: signed with 8 bits, and from 0 with 4.
template <class Arch, int Bits>
class ByteDot {
  using Words = xsimd::batch<i32, Arch>;
  using Shorts = xsimd::batch<std::int16_t, Arch>;
  static constexpr std::size_t bytes = sizeof(Words);
  enum class Way : std::uint8_t { vnni, bytes, shorts, neon };

  static constexpr Way way = [] {
#ifdef __AVX512VNNI__
    if (bytes == 64) return Way::vnni;
#endif
#ifdef __AVXVNNI__
    if (bytes == 32) return Way::vnni;
#endif
#ifdef __AVX512BW__
    if (bytes == 64 && Bits == 4) return Way::bytes;
#endif
#ifdef __AVX2__
    if (bytes == 32) return Way::bytes;
#endif
    return XSIMD_WITH_NEON64 ? Way::neon : Way::shorts;
  }();

 public:
  /// A sum has to start at this, times that of the activations. The instruction takes one side unsigned.
  static constexpr i32 start = way == Way::vnni && Bits == 8 ? -128 : 0;

  [[gnu::always_inline]] static Words add(Words sum, Words codes, Words four) {
    if constexpr (way == Way::vnni) {
      return vnni(sum, Bits == 8 ? codes ^ Words(static_cast<i32>(0x80808080U)) : codes, four);
    } else if constexpr (way == Way::bytes && Bits == 4) {
      // All of a block's products fit in 16 bits.
      return as_words(as_shorts(sum) + as_shorts(of_bytes(codes, four)));
    } else if constexpr (way == Way::bytes) {
      return sum + of_shorts(of_signed_bytes(codes, four), ones());
    } else if constexpr (way == Way::shorts) {
      return sum + of_shorts(byte<0>(codes), byte<0>(four)) + of_shorts(byte<1>(codes), byte<1>(four));
    } else {
      return neon(sum, codes, four);
    }
  }

  /// After a block's last `add`.
  [[gnu::always_inline]] static Words total(Words sum) {
    if constexpr (way == Way::bytes && Bits == 4) return of_shorts(sum, ones());
    return sum;
  }

 private:
  [[gnu::always_inline]] static Shorts as_shorts(Words x) { return xsimd::bitwise_cast<std::int16_t>(x); }
  [[gnu::always_inline]] static Words as_words(Shorts x) { return xsimd::bitwise_cast<i32>(x); }
  [[gnu::always_inline]] static Words ones() { return Words(0x10001); }
  /// Of each 16 bits, with its sign.
  template <int Number>
  [[gnu::always_inline]] static Words byte(Words x) {
    return as_words((Number == 0 ? as_shorts(x) << 8 : as_shorts(x)) >> 8);
  }

#ifdef __SSE2__
  [[gnu::always_inline]] static Words vnni(Words sum, Words codes, Words four) {
    if constexpr (bytes == 64) return _mm512_dpbusd_epi32(sum, codes, four);
    if constexpr (bytes == 32) return _mm256_dpbusd_avx_epi32(sum, codes, four);
  }
  [[gnu::always_inline]] static Words of_bytes(Words codes, Words four) {
    if constexpr (bytes == 64) return _mm512_maddubs_epi16(codes, four);
    if constexpr (bytes == 32) return _mm256_maddubs_epi16(codes, four);
  }
  [[gnu::always_inline]] static Words of_signed_bytes(Words codes, Words four) {
    return of_bytes(_mm256_abs_epi8(codes), _mm256_sign_epi8(four, codes));
  }
#else
  static Words vnni(Words, Words, Words);
  static Words of_bytes(Words, Words);
  static Words of_signed_bytes(Words, Words);
#endif

  [[gnu::always_inline]] static Words of_shorts(Words a, Words b) {
#ifdef __AVX512BW__
    if constexpr (bytes == 64) return _mm512_madd_epi16(a, b);
#endif
#ifdef __AVX2__
    if constexpr (bytes == 32) return _mm256_madd_epi16(a, b);
#endif
#ifdef __SSE2__
    if constexpr (bytes == 16) return _mm_madd_epi16(a, b);
#endif
    return ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16);
  }

#if XSIMD_WITH_NEON64
  [[gnu::always_inline]] static Words neon(Words sum, Words codes, Words four) {
    const int8x16_t a = vreinterpretq_s8_s32(codes), b = vreinterpretq_s8_s32(four);
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, a, b);
#else
    return sum + vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                            vpaddlq_s16(vmull_high_s8(a, b)));
#endif
  }
#else
  static Words neon(Words, Words, Words);
#endif
};

}  // namespace tgraph::detail::cpu
