// The transcendental functions that ops and update rules call, on scalars and SIMD batches alike.
#pragma once

#include <cmath>

namespace tgraph::detail {

/// The standard library's for a scalar, and for a batch those that argument-dependent lookup finds.
template <class V>
struct StandardMath {
  static constexpr V exp(V x) {
    using std::exp;
    return exp(x);
  }
  /// May give 0 for a result that is nearly subnormal, so it is for terms that are added to 1 or more.
  static constexpr V exp_or_zero(V x) { return exp(x); }
  static constexpr V sqrt(V x) {
    using std::sqrt;
    return sqrt(x);
  }
  static constexpr V log(V x) {
    using std::log;
    return log(x);
  }
  static constexpr V sin(V x) {
    using std::sin;
    return sin(x);
  }
  static constexpr V cos(V x) {
    using std::cos;
    return cos(x);
  }
  static constexpr V tanh(V x) {
    using std::tanh;
    return tanh(x);
  }
  static constexpr V erf(V x) {
    using std::erf;
    return erf(x);
  }
  static constexpr V pow(V x, V y) {
    using std::pow;
    return pow(x, y);
  }
  static constexpr V log1p(V x) {
    using std::log1p;
    return log1p(x);
  }
  static constexpr V expm1(V x) {
    using std::expm1;
    return expm1(x);
  }
  static constexpr V floor(V x) {
    using std::floor;
    return floor(x);
  }
  static constexpr V round(V x) {
    using std::nearbyint;
    return nearbyint(x);
  }
};

/// `cpu/vector_math.hpp` has its own for batches.
template <class V>
struct VectorMath : StandardMath<V> {};

}  // namespace tgraph::detail
