// Dimensions, sample tensors and comparisons for the tests of the typed layer.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>
#include <vector>

#include "support/library.hpp"

namespace typed {

using Catch::Matchers::ContainsSubstring;
using tg::f32, tg::f64, tg::i32, tg::i64, tg::Index, tg::Tensor, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};
struct Depth : tg::Dim<"depth"> {};
struct Flat : tg::Dim<"flat"> {};
struct Layer : tg::Dim<"layer"> {};
struct OtherRow : tg::Alias<Row, "other_row"> {};

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<double>;

/// The elements of a Tensor or a view, in row-major order.
Numbers numbers(const auto& tensor) {
  const auto values = tensor.values();
  return {values.begin(), values.end()};
}

/// Irregular values in [-1, 1].
template <class T, class... Ds>
Tensor<T, Ds...> sample(const std::array<Index, sizeof...(Ds)>& sizes, double phase = 0) {
  Tensor<T, Ds...> tensor(sizes);
  for (T& value : tensor.values()) value = static_cast<T>(std::sin(phase += 2.4));
  return tensor;
}

/// Each element within `tolerance * (1 + |expected|)`. An infinity matches only its like. So does a NaN that
/// is written out in braces; one in computed values matches nothing, or two runs that both fail would agree.
struct Near : Catch::Matchers::MatcherBase<Numbers> {
  explicit Near(Numbers values, double within = 1e-13) : expected(std::move(values)), tolerance(within) {}
  explicit Near(std::initializer_list<double> values, double within = 1e-13)
      : expected(values), tolerance(within), is_written_out(true) {}

  bool match(const Numbers& actual) const override {
    return std::ranges::equal(actual, expected, [&](double a, double e) {
      if (std::isnan(e)) return is_written_out && std::isnan(a);
      return std::isinf(e) ? a == e : std::abs(a - e) <= tolerance * (1 + std::abs(e));
    });
  }
  std::string describe() const override {
    return tg::detail::text("is within ", tolerance, " of ", Catch::StringMaker<Numbers>::convert(expected));
  }

  Numbers expected;
  double tolerance;
  bool is_written_out = false;
};

/// A fixture: an eager context, with short ways in and out.
struct Eagerly {
  template <class T, class... Ds>
  Value<T, Ds...> make(const std::array<Index, sizeof...(Ds)>& sizes, std::initializer_list<T> values) {
    return eager(Tensor<T, Ds...>(sizes, values));
  }
  template <class T, class D = Row>
  Value<T, D> list(std::initializer_list<T> values) {
    return make<T, D>({std::ssize(values)}, values);
  }
  Numbers read(auto value) { return numbers(eager.read(value)); }

  tg::Eager eager;
};

template <class V, class Expected>
inline constexpr bool is = std::same_as<std::remove_const_t<V>, Expected>;

}  // namespace typed
