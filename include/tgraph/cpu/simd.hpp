// xsimd, as the CPU kernels include it.
#pragma once

// Many of g++ 12's AVX-512 intrinsics start from a deliberately undefined vector, and warn of it wherever
// they are inlined. This silences them, provided that it is the first to include them.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13 && defined(__AVX512F__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include <xsimd/xsimd.hpp>

#if XSIMD_WITH_NEON64
// xsimd multiplies by a refined estimate of the reciprocal, which is inexact, and infinite for a tiny
// divisor. Users' rules and ops divide too, so the operator itself is replaced.
template <>
inline xsimd::batch<float>& xsimd::batch<float>::operator/=(const batch& other) noexcept {
  return *this = vdivq_f32(*this, other);
}
#endif
