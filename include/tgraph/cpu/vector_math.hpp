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
    const V sum =
        polynomial(r, 0.00276289295F, 0.0167375612F, 0.0833367885F, 0.333330402F, 0.999999868F, 2.0F, 2.0F);
    const V half_power = xsimd::bitwise_cast<f32>((xsimd::bitwise_cast<i32>(shifted) + 126) << 23);
    return xsimd::select(x < -86.98F, V(0.0F), sum * half_power);
  }

  /// Within 2 units in the last place.
  [[gnu::always_inline]] static V tanh(V x) {
    const V size = xsimd::abs(x), square = x * x;
    const V bend =
        polynomial(square, -0.00570493378F, 0.0206390414F, -0.0537397005F, 0.133314416F, -0.333332807F);
    const V near = xsimd::fma(size * square, bend, size);
    const V far = 1.0F - 2.0F / (exp(size + size) + 1.0F);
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
        xsimd::select(size < 1.0F, xsimd::fma(size, excess, size), 1.0F - exp(log_of_rest)), x);
  }

 private:
  /// The highest power's coefficient comes first. Those here are minimax fits.
  [[gnu::always_inline]] static V polynomial(V x, f32 first, auto... rest) {
    V sum(first);
    ((sum = xsimd::fma(sum, x, V(rest))), ...);
    return sum;
  }
};

}  // namespace tgraph::detail
