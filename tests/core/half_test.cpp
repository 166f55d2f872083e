// The 16-bit types at every value, and on both sides of every tie.
#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <limits>
#include <tgraph/core/half.hpp>

namespace {

using tgraph::bf16, tgraph::f16;

static_assert(sizeof(bf16) == 2 && sizeof(f16) == 2);
static_assert(bf16(1.0F).bits == 0x3F80 && f16(1.0F).bits == 0x3C00 && f16(65504.0F).bits == 0x7BFF);

template <class Half>
constexpr int fraction_bits = std::same_as<Half, bf16> ? 7 : 10;
template <class Half>
constexpr int infinity_bits = 0x8000 - (1 << fraction_bits<Half>);

/// By IEEE 754's definition. Infinity's bits give the power of two after the largest value.
template <class Half>
double magnitude(int bits) {
  constexpr int one = 1 << fraction_bits<Half>;
  constexpr int bias = infinity_bits<Half> / one / 2;
  const int exponent = bits / one;
  return std::ldexp(bits % one + (exponent == 0 ? 0 : one),
                    std::max(exponent, 1) - bias - fraction_bits<Half>);
}

template <class Half>
float widened(int bits) {
  return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
}

}  // namespace

TEMPLATE_TEST_CASE("every 16-bit value widens exactly and comes back", "", bf16, f16) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const float wide = widened<TestType>(bits);
    const int size = bits & 0x7FFF;
    CAPTURE(bits);
    if (size > infinity_bits<TestType>) {
      REQUIRE((std::isnan(wide) && std::isnan(float{TestType(wide)})));
      continue;
    }
    const bool exact =
        size == infinity_bits<TestType> ? std::isinf(wide) : std::abs(wide) == magnitude<TestType>(size);
    REQUIRE((exact && std::signbit(wide) == (bits != size) && TestType(wide).bits == bits));
  }
}

TEMPLATE_TEST_CASE("narrowing rounds to the nearest, and ties to even", "", bf16, f16) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (int low = 0; low < infinity_bits<TestType>; ++low) {
    const auto tie = static_cast<float>((magnitude<TestType>(low) + magnitude<TestType>(low + 1)) / 2);
    const auto rounds_to = [](float value, int bits) {
      return TestType(value).bits == bits && TestType(-value).bits == (bits | 0x8000);
    };
    CAPTURE(low);
    REQUIRE((rounds_to(std::nextafter(tie, 0.0F), low) && rounds_to(tie, low + low % 2) &&
             rounds_to(std::nextafter(tie, infinity), low + 1)));
  }
  CHECK(TestType(std::numeric_limits<float>::max()).bits == infinity_bits<TestType>);
  CHECK(TestType(std::numeric_limits<float>::denorm_min()).bits == 0);
}

TEMPLATE_TEST_CASE("a NaN stays one whichever bits it has", "", bf16, f16) {
  for (const std::uint32_t bits : {0x7F800001U, 0x7F80FFFFU, 0x7FFFFFFFU, 0xFF800001U, 0xFFFFFFFFU})
    CHECK(std::isnan(float{TestType(std::bit_cast<float>(bits))}));
}
