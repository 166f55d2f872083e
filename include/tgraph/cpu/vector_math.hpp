// Functions of vectors: for f32, some that are faster than xsimd's, and for f64, xsimd's with their edges
// mended.
#pragma once

#include <limits>
#include <numbers>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/math.hpp>
#include <tgraph/cpu/simd.hpp>

#ifndef XSIMD_NO_SUPPORTED_ARCHITECTURE

namespace tgraph::detail {

/// The functions that take long to compile, and gain nothing from being inlined.
template <class V>
struct LongMath : StandardMath<V> {
  static V sin(V x);
  static V cos(V x);
  static V pow(V x, V y);
  static V log1p(V x);
  static V expm1(V x);
};
template <class V>
V LongMath<V>::sin(V x) {
  return xsimd::sin(x);
}
template <class V>
V LongMath<V>::cos(V x) {
  return xsimd::cos(x);
}
/// xsimd's is e^(y log x), which loses a bit for each one of that exponent, and is wrong at the edges.
template <class V>
V LongMath<V>::pow(V x, V y) {
  typename V::value_type bases[V::size], exponents[V::size];
  x.store_unaligned(bases);
  y.store_unaligned(exponents);
  for (std::size_t i = 0; i < V::size; ++i) bases[i] = std::pow(bases[i], exponents[i]);
  return V::load_unaligned(bases);
}
template <class V>
V LongMath<V>::log1p(V x) {
  return xsimd::copysign(xsimd::log1p(x), x);
}
/// xsimd's overflows too soon. Both drop the sign of a zero.
template <class V>
V LongMath<V>::expm1(V x) {
  return xsimd::select(x > V(40), VectorMath<V>::exp(x), xsimd::copysign(xsimd::expm1(x), x));
}
#ifdef TGRAPH_RUNTIME
extern template struct LongMath<xsimd::batch<f32>>;
#endif

template <class Arch>
struct VectorMath<xsimd::batch<f32, Arch>> : LongMath<xsimd::batch<f32, Arch>> {
  using V = xsimd::batch<f32, Arch>;

#if XSIMD_WITH_NEON64
  /// xsimd refines an estimate, which is wrong at the edges.
  static V sqrt(V x) { return vsqrtq_f32(x); }
#endif

  /// Within 1.5 units in the last place.
  [[gnu::always_inline]] static V exp(V x) {
    if (xsimd::all(xsimd::abs(x) <= plain_limit)) [[likely]]
      return scaled_exp(x, V(0.0F));
    // A subnormal result is made larger, and rounded by the last product. Lanes that end as 0 are kept from
    // underflowing on the way, which is slow on many processors, and common under a mask.
    const auto vanishes = x < -104.0F;
    const V bounded = xsimd::select(vanishes, V(0.0F), xsimd::select(x > 89.0F, V(89.0F), x));
    const auto is_tiny = bounded < -plain_limit;
    return scaled_exp(bounded, xsimd::select(is_tiny, V(64.0F), V(0.0F))) *
           xsimd::select(vanishes, V(0.0F), xsimd::select(is_tiny, V(0x1p-64F), V(1.0F)));
  }

  /// The same, but a result below 2^-125.5 is 0. It has no branch, and makes no subnormals, which slow all
  /// that reads them.
  [[gnu::always_inline]] static V exp_or_zero(V x) {
    return xsimd::select(x < -plain_limit, V(0.0F),
                         scaled_exp(xsimd::select(x > 89.0F, V(89.0F), x), V(0.0F)));
  }

  /// Within 2 units in the last place.
  [[gnu::always_inline]] static V tanh(V x) {
    const V size = xsimd::abs(x), square = x * x;
    const V bend =
        polynomial(square, -0.00570493378F, 0.0206390414F, -0.0537397005F, 0.133314416F, -0.333332807F);
    const V near = xsimd::fma(size * square, bend, size);
    const V far = 1.0F - 2.0F / (exp_or_zero(size + size) + 1.0F);
    return xsimd::copysign(xsimd::select(size < 0.625F, near, far), x);
  }

  /// Within 2 units in the last place.
  [[gnu::always_inline]] static V erf(V x) {
    const V size = xsimd::select(xsimd::abs(x) > 4.0F, V(4.0F), xsimd::abs(x));
    const V excess = polynomial(size * size, 7.85379889e-05F, -0.000801017566F, 0.00518832589F, -0.026853811F,
                                0.112835854F, -0.37612626F, 0.128379166F);
    const V log_of_rest = polynomial(size - 1.0F, 0.000154232141F, -0.0017136177F, 0.00974933896F,
                                     -0.0414245464F, -0.843135357F, -2.63896561F, -1.84960556F);
    return xsimd::copysign(
        xsimd::select(size < 1.0F, xsimd::fma(size, excess, size), 1.0F - exp_or_zero(log_of_rest)), x);
  }

 private:
  static constexpr f32 plain_limit = 86.98F;

  /// e^x * 2^`lift`, for a whole `lift`, if that lies between 2^-125.5 and 2^128.5.
  [[gnu::always_inline]] static V scaled_exp(V x, V lift) {
    // Adding this rounds to an integer, which the low bits then hold, with the bias of an exponent.
    const V shifter = lift + (0x1.8p23F + 126);
    const V shifted = xsimd::fma(x, V(std::numbers::log2e_v<f32>), shifter);
    const V n = shifted - shifter;
    // The first part of ln 2 has few bits, so its product with n is exact.
    const V r = xsimd::fnma(n, V(-2.12194440e-4F), xsimd::fnma(n, V(0.693359375F), x));
    // Twice e^r, fitted on |r| <= ln 2 / 2. Halving the power of two instead keeps that finite at n = 128.
    const V sum =
        polynomial(r, 0.00276289295F, 0.0167375612F, 0.0833367885F, 0.333330402F, 0.999999868F, 2.0F, 2.0F);
    return sum * xsimd::bitwise_cast<f32>(xsimd::bitwise_cast<i32>(shifted) << 23);
  }

  /// The highest power's coefficient comes first. Those here are minimax fits.
  [[gnu::always_inline]] static V polynomial(V x, f32 first, auto... rest) {
    V sum(first);
    ((sum = xsimd::fma(sum, x, V(rest))), ...);
    return sum;
  }
};

template <class Arch>
struct VectorMath<xsimd::batch<f64, Arch>> : LongMath<xsimd::batch<f64, Arch>> {
  using V = xsimd::batch<f64, Arch>;
  using Scalar = StandardMath<f64>;

  /// xsimd's flushes subnormal results, and overflows too soon.
  static V exp(V x) {
    return mended(xsimd::exp(x), xsimd::abs(x) > 708.0 && xsimd::abs(x) < 746.0, Scalar::exp, x);
  }
  static V exp_or_zero(V x) { return exp(x); }

  /// xsimd's is wrong for subnormals.
  static V log(V x) {
    return mended(xsimd::log(x), x > 0.0 && x < std::numeric_limits<f64>::min(), Scalar::log, x);
  }

  static V sin(V x) { return mended_near_roots(xsimd::sin(x), Scalar::sin, x); }
  static V cos(V x) { return mended_near_roots(xsimd::cos(x), Scalar::cos, x); }

  /// xsimd's is off by dozens of units in the last place.
  static V erf(V x) { return each_lane(Scalar::erf, x); }

 private:
  static V each_lane(f64 (*function)(f64), V x) {
    f64 lanes[V::size];
    x.store_unaligned(lanes);
    for (f64& lane : lanes) lane = function(lane);
    return V::load_unaligned(lanes);
  }

  /// `fast`, with the lanes that are `wrong` from the standard library.
  static V mended(V fast, xsimd::batch_bool<f64, Arch> wrong, f64 (*function)(f64), V x) {
    return xsimd::any(wrong) ? xsimd::select(wrong, each_lane(function, x), fast) : fast;
  }

  /// There, xsimd's reduction of the argument has too few bits of pi.
  static V mended_near_roots(V fast, f64 (*function)(f64), V x) {
    return mended(fast, xsimd::abs(fast) < 1e-6 && xsimd::abs(x) > 1.0, function, x);
  }
};

}  // namespace tgraph::detail

#endif
