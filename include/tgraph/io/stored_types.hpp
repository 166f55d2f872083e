// The element types of the safetensors format, and the values that their bits stand for.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

struct StoredBool {
  std::uint8_t bits;
};

constexpr f32 stored_value(f16 value) { return value; }
constexpr f32 stored_value(bf16 value) { return value; }
constexpr bool stored_value(StoredBool value) { return value.bits != 0; }
template <class Number>
constexpr Number stored_value(Number value) {
  return value;
}

template <class Stored>
using StoredValue = decltype(stored_value(Stored{}));

template <class T>
concept Storable = Element<T> || std::same_as<T, f16> || std::same_as<T, bf16>;

/// Calls `visit(Stored{})` with the type that the format calls `name`; false if there is none here.
template <class Visit>
constexpr bool with_stored_type(std::string_view name, const Visit& visit) {
  const auto is = [&](std::string_view candidate, auto stored) {
    if (name == candidate) visit(stored);
    return name == candidate;
  };
  return is("F32", f32{}) || is("F64", f64{}) || is("F16", f16{}) || is("BF16", bf16{}) || is("I64", i64{}) ||
         is("I32", i32{}) || is("I16", std::int16_t{}) || is("I8", std::int8_t{}) ||
         is("U64", std::uint64_t{}) || is("U32", std::uint32_t{}) || is("U16", std::uint16_t{}) ||
         is("U8", std::uint8_t{}) || is("BOOL", StoredBool{});
}

constexpr std::string_view stored_name_of(DType dtype) {
  constexpr std::string_view names[] = {"F32", "F64", "I32", "I64", "BOOL", "BF16", "F16", "U8", "U8"};
  return names[static_cast<int>(dtype)];
}

/// Values convert within their kind: floating, integer or boolean.
template <class Stored, class T, class Value = StoredValue<Stored>>
concept ReadableAs = std::floating_point<Value> == std::floating_point<T> &&
                     std::same_as<Value, bool> == std::same_as<T, bool>;

}  // namespace tgraph::detail
