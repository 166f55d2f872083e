// Element types, as C++ types and as run-time tags.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tgraph {

/// Sizes, offsets and strides.
using Index = std::int64_t;

using f32 = float;
using f64 = double;
using i32 = std::int32_t;
using i64 = std::int64_t;

enum class DType : std::uint8_t { f32, f64, i32, i64, boolean };

/// How the shares of a value combine: along a reduced factor, across ranks or over a loop.
enum class Reduction : std::uint8_t { none, sum, max, min, product, mean, any, all };

template <class T>
concept Element = std::same_as<T, f32> || std::same_as<T, f64> || std::same_as<T, i32> ||
                  std::same_as<T, i64> || std::same_as<T, bool>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, f32>   ? DType::f32
                                  : std::same_as<T, f64> ? DType::f64
                                  : std::same_as<T, i32> ? DType::i32
                                  : std::same_as<T, i64> ? DType::i64
                                                         : DType::boolean;

namespace detail {

/// Calls `visit(T{})` with the C++ type of `dtype`.
template <class Visit>
constexpr decltype(auto) with_element(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::f32:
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

constexpr Index size_of(DType dtype) {
  return with_element(dtype, [](auto element) { return static_cast<Index>(sizeof(element)); });
}

constexpr bool is_floating(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"f32", "f64", "i32", "i64", "bool"};
  return names[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(Reduction reduction) {
  constexpr std::string_view names[] = {"none", "sum", "max", "min", "product", "mean", "any", "all"};
  return names[static_cast<int>(reduction)];
}

using tgraph::Reduction;

constexpr Index ceil_div(Index count, Index divisor) { return (count + divisor - 1) / divisor; }
constexpr Index round_up(Index count, Index multiple) { return ceil_div(count, multiple) * multiple; }

/// Every buffer starts on a cache line, which also suits the widest vectors.
inline constexpr Index alignment = 64;

}  // namespace detail
}  // namespace tgraph
