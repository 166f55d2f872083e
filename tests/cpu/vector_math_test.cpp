// The error bound and the special values of the vector exponential.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/vector_math.hpp>

TEST_CASE("the vector exponential keeps its bound and its special values") {
  using V = xsimd::batch<float>;
  const auto exp = [](float x) { return tgraph::detail::Exp::apply<float>(V(x)).first(); };
  double worst = 0;
  for (int i = -869'000; i < 887'200; ++i) {
    const float x = static_cast<float>(i) / 10'000;
    const double exact = std::exp(double{x});
    worst = std::max(worst, std::abs(exp(x) - exact) / std::ldexp(1.0, std::ilogb(exact) - 23));
  }
  CHECK(worst <= 1.5);
  constexpr float infinity = std::numeric_limits<float>::infinity();
  CHECK(exp(0) == 1);
  for (const float x : {-87.0F, -200.0F, -1e30F, -infinity}) CHECK(exp(x) == 0);
  for (const float x : {88.73F, 89.0F, 200.0F, 1e30F, infinity}) CHECK(exp(x) == infinity);
  CHECK(std::isnan(exp(std::numeric_limits<float>::quiet_NaN())));
}
