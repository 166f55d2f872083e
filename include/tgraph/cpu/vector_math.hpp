// Functions of f32 vectors that are faster than xsimd's.
#pragma once

#include <tgraph/cpu/simd.hpp>
#include <tgraph/ops/math.hpp>

namespace tgraph::detail {

template <class Arch>
struct VectorMath<xsimd::batch<f32, Arch>> {
  using V = xsimd::batch<f32, Arch>;

  /// Within 1.5 units in the last place. A result below 2^-125.5 is 0, since subnormals slow all that reads
  /// them.
  [[gnu::always_inline]] static V exp(V x) {
    constexpr f32 shifter = 0x1.8p23F;  // adding it rounds to an integer, which the low bits then hold
    const V bounded = xsimd::select(x > 89.0F, V(89.0F), x);
    const V shifted = xsimd::fma(bounded, V(std::numbers::log2e_v<f32>), V(shifter));
    const V n = shifted - shifter;
    // The first part of ln 2 has few bits, so its product with n is exact.
    const V r = xsimd::fnma(n, V(-2.12194440e-4F), xsimd::fnma(n, V(0.693359375F), bounded));
    // Twice e^r, fitted on |r| <= ln 2 / 2. Halving the power of two instead keeps that finite at n = 128.
    V sum(0.00276289295F);
#pragma GCC unroll 6
    for (const f32 coefficient : {0.0167375612F, 0.0833367885F, 0.333330402F, 0.999999868F, 2.0F, 2.0F})
      sum = xsimd::fma(sum, r, V(coefficient));
    const V half_power = xsimd::bitwise_cast<f32>((xsimd::bitwise_cast<i32>(shifted) + 126) << 23);
    return xsimd::select(x < -86.98F, V(0.0F), sum * half_power);
  }
};

}  // namespace tgraph::detail
