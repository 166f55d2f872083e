// Element types, as C++ types and as run-time tags.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <tgraph/core/half.hpp>
#include <type_traits>

namespace tgraph {

/// Sizes, offsets and strides.
using Index = std::int64_t;

using f32 = float;
using f64 = double;
using i32 = std::int32_t;
using i64 = std::int64_t;

/// The last four only store values: no Value has them. int8 and int4 are for `Options::weights`.
enum class DType : std::uint8_t { f32, f64, i32, i64, boolean, bf16, f16, int8, int4 };

/// How the shares of a value combine: along a reduced factor, across ranks or over a loop.
enum class Reduction : std::uint8_t { none, sum, max, min, product, mean, any, all };

template <class T>
concept Element = std::same_as<T, f32> || std::same_as<T, f64> || std::same_as<T, i32> ||
                  std::same_as<T, i64> || std::same_as<T, bool>;

template <class T>
  requires Element<T> || std::same_as<T, bf16> || std::same_as<T, f16>
inline constexpr DType dtype_of = std::same_as<T, f32>    ? DType::f32
                                  : std::same_as<T, bf16> ? DType::bf16
                                  : std::same_as<T, f16>  ? DType::f16
                                  : std::same_as<T, f64>  ? DType::f64
                                  : std::same_as<T, i32>  ? DType::i32
                                  : std::same_as<T, i64>  ? DType::i64
                                                          : DType::boolean;

namespace detail {

inline constexpr int dtype_count = static_cast<int>(DType::int4) + 1;

constexpr bool is_narrow(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
constexpr bool is_quantized(DType dtype) { return dtype == DType::int8 || dtype == DType::int4; }
/// Whether it stands for f32, in fewer bits.
constexpr bool is_encoded(DType dtype) { return is_narrow(dtype) || is_quantized(dtype); }
constexpr DType compute_type(DType stored) { return is_encoded(stored) ? DType::f32 : stored; }

/// Calls `visit(T{})` with the C++ type in which `dtype` is computed.
template <class Visit>
constexpr decltype(auto) with_element(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::f32:
    case DType::bf16:
    case DType::f16:
    case DType::int8:
    case DType::int4:
      return visit(f32{});
    case DType::f64:
      return visit(f64{});
    case DType::i32:
      return visit(i32{});
    case DType::i64:
      return visit(i64{});
    case DType::boolean:
      break;
  }
  return visit(bool{});
}

template <DType D>
using ElementOf = std::conditional_t<
    D == DType::f32, f32,
    std::conditional_t<
        D == DType::f64, f64,
        std::conditional_t<D == DType::i32, i32, std::conditional_t<D == DType::i64, i64, bool>>>>;

/// A quantized element counts as 1, so that an address tells which it is: see `Blocks`.
constexpr Index size_of(DType dtype) {
  if (is_quantized(dtype)) return 1;
  return is_narrow(dtype) ? 2 : with_element(dtype, [](auto element) { return Index{sizeof(element)}; });
}

constexpr bool is_floating(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"f32", "f64", "i32", "i64", "bool", "bf16", "f16", "int8", "int4"};
  return names[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(Reduction reduction) {
  constexpr std::string_view names[] = {"none", "sum", "max", "min", "product", "mean", "any", "all"};
  return names[static_cast<int>(reduction)];
}

/// What it means to accumulate: integers wrap around, and booleans take "or".
template <class T>
constexpr T added(T a, T b) {
  if constexpr (std::same_as<T, bool>) {
    return a || b;
  } else if constexpr (std::integral<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return a + b;
  }
}

constexpr Index ceil_div(Index count, Index divisor) { return (count + divisor - 1) / divisor; }
constexpr Index round_up(Index count, Index multiple) { return ceil_div(count, multiple) * multiple; }

/// Every buffer starts on a cache line, which also suits the widest vectors.
inline constexpr Index alignment = 64;

}  // namespace detail
}  // namespace tgraph
