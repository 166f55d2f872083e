// The error bounds and the special values of the vector functions.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/vector_math.hpp>

namespace {

using V = xsimd::batch<float>;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// In units of the last place.
double error_of(float found, double exact) {
  return std::abs(found - exact) / std::ldexp(1.0, std::ilogb(exact) - 23);
}

/// For an odd function that tends to 1.
template <class Op>
void check_sigmoid_shape() {
  const auto at = [](float x) { return Op::template apply<float>(V(x)).first(); };
  double worst = 0;
  // NOLINTNEXTLINE(bugprone-float-loop-counter): the steps are geometric
  for (float x = 1e-30F; x < 20; x *= x < 0.01F ? 1.001F : 1.00001F)
    worst = std::max(
        {worst, error_of(at(x), Op::template apply<double>(double{x})), at(-x) == -at(x) ? 0.0 : infinity});
  CHECK(worst <= 2);
  CHECK((at(0) == 0 && std::signbit(at(-0.0F))));
  for (const float x : {10.0F, 50.0F, 1e30F, infinity}) CHECK((at(x) == 1 && at(-x) == -1));
  CHECK(std::isnan(at(std::numeric_limits<float>::quiet_NaN())));
}

}  // namespace

TEST_CASE("the vector tanh keeps its bound and its special values") {
  check_sigmoid_shape<tgraph::detail::Tanh>();
}

TEST_CASE("the vector erf keeps its bound and its special values") {
  check_sigmoid_shape<tgraph::detail::Erf>();
}

TEST_CASE("the vector exponential keeps its bound and its special values") {
  const auto exp = [](float x) { return tgraph::detail::Exp::apply<float>(V(x)).first(); };
  double worst = 0;
  for (int i = -869'000; i < 887'200; ++i) {
    const float x = static_cast<float>(i) / 10'000;
    worst = std::max(worst, error_of(exp(x), std::exp(double{x})));
  }
  CHECK(worst <= 1.5);
  CHECK(exp(0) == 1);
  for (const float x : {-87.0F, -200.0F, -1e30F, -infinity}) CHECK(exp(x) == 0);
  for (const float x : {88.73F, 89.0F, 200.0F, 1e30F, infinity}) CHECK(exp(x) == infinity);
  CHECK(std::isnan(exp(std::numeric_limits<float>::quiet_NaN())));
}
