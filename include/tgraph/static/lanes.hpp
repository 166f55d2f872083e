// Vectors of each width that the processor has, down to a scalar, and their loads and stores at a constant
// stride.
#pragma once

#include <bit>
#include <limits>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/static/nest.hpp>
#include <utility>

namespace tgraph::detail::fixed {

#ifdef XSIMD_NO_SUPPORTED_ARCHITECTURE
template <class T, Offset Width>
using Batch = std::conditional_t<Width == 1, T, void>;
#else
template <class T, Offset Width>
using Batch = xsimd::make_sized_batch_t<T, std::size_t{Width}>;
#endif

/// The most lanes that a vector of `T` has, up to `Most`. Only floating types have several.
template <class T, Offset Most = 16>
inline constexpr Offset widest = [] {
  if constexpr (Most <= 1 || !std::floating_point<T>) {
    return Offset{1};
  } else {
    constexpr auto width = static_cast<Offset>(std::bit_floor(std::size_t{std::min<Offset>(Most, 16)}));
    return std::is_void_v<Batch<T, width>> ? widest<T, width / 2> : width;
  }
}();

template <class T>
inline constexpr Offset narrowest =
    widest<T, 4 * 4 / sizeof(T)> > 1 ? widest<T, 4 * 4 / sizeof(T)> : widest<T>;

/// Buffers start on a multiple of this, so that no vector straddles two cache lines.
inline constexpr Index vector_bytes = std::max<Index>(8, 4 * widest<f32>);

/// The arena holds values of several types in turn.
template <class T>
struct [[gnu::may_alias]] Cell {
  T value;
};

/// xsimd's functions are found by argument-dependent lookup, since it has none on a processor without
/// vectors.
template <class T, Offset Width>
struct Lanes {
  using Vector = Batch<T, Width>;

  /// Lanes past the first `Used` repeat the last of those, so that they raise no flag of their own.
  template <Offset Stride, Offset Used = Width>
  [[gnu::always_inline]] static Vector load(const T* from) {
    if constexpr (Stride == 0) {
      return Vector(Lanes<T, 1>::template load<0>(from));
    } else if constexpr (Stride == 1 && Used == Width) {
      return Vector::load_unaligned(from);
    } else {
      return picked<Stride, Used>(from, std::make_integer_sequence<Offset, Width>{});
    }
  }

  template <Offset Stride, Offset Used = Width>
  [[gnu::always_inline]] static void store(T* to, Vector x) {
    if constexpr (Stride == 1 && Used == Width) {
      x.store_unaligned(to);
    } else {
      T lanes[Vector::size];
      x.store_unaligned(lanes);
#pragma GCC unroll 16
      for (Offset i = 0; i < Used; ++i) Lanes<T, 1>::template store<0>(to + i * Stride, lanes[i]);
    }
  }

  /// Not `adds ? old + x : x`, which g++ 12 miscompiles for AVX-512.
  [[gnu::always_inline]] static Vector added_if(bool adds, Vector old, Vector x) {
    return x + select(Vector(adds ? T{1} : T{0}) > T{0}, old, Vector(-T{0}));
  }
  [[gnu::always_inline]] static Vector multiply_add(Vector a, Vector b, Vector sum) { return fma(a, b, sum); }
  /// Lane `i` has the sum of the lanes of `rows[i]`.
  [[gnu::always_inline]] static Vector totals(const Vector* rows) {
    if constexpr (sizeof(Vector) < 64) {
      return haddp(rows);
    } else {
      // By halves, since xsimd 14 puts the sums of 16 lanes in another order.
      using Half = typename Lanes<T, Width / 2>::Vector;
      T lanes[Vector::size];
      Half folded[Vector::size];
#pragma GCC unroll 16
      for (Offset i = 0; i < Width; ++i) {
        rows[i].store_unaligned(lanes);
        folded[i] = Half::load_unaligned(lanes) + Half::load_unaligned(lanes + Width / 2);
      }
      haddp(folded).store_unaligned(lanes);
      haddp(folded + Width / 2).store_unaligned(lanes + Width / 2);
      return Vector::load_unaligned(lanes);
    }
  }
  /// A maximum and a minimum propagate NaN.
  template <Reduction R>
  [[gnu::always_inline]] static T across(Vector x) {
    if constexpr (R == Reduction::sum) {
      return reduce_add(x);
    } else if constexpr (R == Reduction::product) {
      return reduce_mul(x);
    } else {
      if (any(isnan(x))) return std::numeric_limits<T>::quiet_NaN();
      return R == Reduction::max ? reduce_max(x) : reduce_min(x);
    }
  }

 private:
  template <Offset Stride, Offset Used, Offset... Lane>
  [[gnu::always_inline]] static Vector picked(const T* from, std::integer_sequence<Offset, Lane...> /*all*/) {
    return Vector(Lanes<T, 1>::template load<0>(from + std::min(Lane, Used - 1) * Stride)...);
  }
};

template <class T>
struct Lanes<T, 1> {
  using Vector = T;

  template <Offset Stride, Offset Used = 1>
  [[gnu::always_inline]] static T load(const T* from) {
    return reinterpret_cast<const Cell<T>*>(from)->value;
  }
  template <Offset Stride, Offset Used = 1>
  [[gnu::always_inline]] static void store(T* to, T x) {
    reinterpret_cast<Cell<T>*>(to)->value = x;
  }
  [[gnu::always_inline]] static T multiply_add(T a, T b, T sum) { return a * b + sum; }
};

/// Writes `x`, or adds it.
template <class T, Offset Width, Offset Stride, Adds Mode, Offset Used = Width>
[[gnu::always_inline]] inline void put(T* to, typename Lanes<T, Width>::Vector x,
                                       [[maybe_unused]] bool adds) {
  using L = Lanes<T, Width>;
  if constexpr (Mode == Adds::always) {
    x = added(L::template load<Stride, Used>(to), x);
  } else if constexpr (Mode == Adds::if_told && Width == 1) {
    // What is there may be of another type, and so be no bool.
    if (adds) x = added(L::template load<Stride>(to), x);
  } else if constexpr (Mode == Adds::if_told) {
    x = L::added_if(adds, L::template load<Stride, Used>(to), x);
  }
  L::template store<Stride, Used>(to, x);
}

}  // namespace tgraph::detail::fixed
