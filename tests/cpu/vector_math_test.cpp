// The error bounds and the special values of the vector functions, against the standard library's long
// double.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>
#include <tgraph/cpu/vector_math.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/powers.hpp>
#include <tgraph/optim/rule.hpp>
#include <vector>

namespace {

using namespace tgraph::detail;

/// In units of the last place, and infinite for a NaN, an infinity or a zero's sign that is out of place.
template <class T>
double error_of(T found, long double exact) {
  using Limits = std::numeric_limits<T>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(found)) return std::isnan(rounded) && std::isnan(found) ? 0 : wrong;
  if (std::isinf(rounded) || exact == 0)
    return found == rounded && std::signbit(found) == std::signbit(rounded) ? 0 : wrong;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(found - exact), Limits::digits - 1 - exponent));
}

/// Every binade, the special values, multiples of pi / 2 and the ends of exp's range, with both signs. They
/// are shuffled, so that a vector holds ordinary and extreme values together, and then come again in their
/// order.
template <class T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  std::mt19937 random(1);
  const auto fraction = [&] { return std::uniform_real_distribution<T>(0, 1)(random); };
  std::vector<T> all = {0, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::min(), 1};
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
    for (int k = std::abs(exponent) < 12 ? 2000 : 8; k > 0; --k)
      all.push_back(std::ldexp(1 + fraction(), exponent - 1));
  }
  for (int k = 1; k < 1000; ++k) {
    all.push_back(static_cast<T>(k * std::numbers::pi_v<long double> / 2));
    for (const T end : {Limits::max(), Limits::min(), Limits::denorm_min()})
      all.push_back(std::log(end) + 2 * fraction() - 1);
  }
  for (std::size_t i = 0, count = all.size(); i < count; ++i) all.push_back(-all[i]);
  std::vector<T> both = all;
  std::ranges::shuffle(both, random);
  both.insert(both.end(), all.begin(), all.end());
  return both;
}

template <class T>
void check_bound(const char* name, const std::vector<T>& inputs, double bound, const auto& function,
                 const auto& exact) {
  using V = xsimd::batch<T>;
  double worst = 0;
  T at = 0;
  for (std::size_t first = 0; first < inputs.size(); first += V::size) {
    const V x = V::load_unaligned(inputs.data() + std::min(first, inputs.size() - V::size));
    const V y = function(x);
    for (std::size_t lane = 0; lane < V::size; ++lane) {
      const double error = error_of(y.get(lane), exact(static_cast<long double>(x.get(lane))));
      if (error <= worst || std::isnan(worst)) continue;
      worst = error;
      at = x.get(lane);
    }
  }
  CAPTURE(name, at);
  CHECK(worst <= bound);
}

template <class Op, class T>
void check_op(const std::vector<T>& inputs, double bound, const auto& exact) {
  check_bound(
      std::string(Op::name).c_str(), inputs, bound, [](auto x) { return Op::template apply<T>(x); }, exact);
}

}  // namespace

TEST_CASE("a NaN, an infinity or a zero that is out of place is past every bound") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN(), inf = std::numeric_limits<float>::infinity();
  for (const auto& [found, exact] :
       {std::pair(nan, 1.0F), {1.0F, nan}, {inf, 1.0F}, {-inf, inf}, {-0.0F, 0.0F}})
    CHECK(error_of(found, exact) == inf);
  CHECK(error_of(1 + 0x1p-22F, 1) == 2);
}

TEMPLATE_TEST_CASE("each function keeps its bound over subnormals, huge values, infinities, NaN and zeros",
                   "", float, double) {
  using T = TestType;
  const std::vector<T> x = edges<T>();
  check_op<Exp>(x, 1.5, [](auto a) { return std::exp(a); });
  check_op<Log>(x, 1.5, [](auto a) { return std::log(a); });
  check_op<Log1p>(x, 2, [](auto a) { return std::log1p(a); });
  check_op<Expm1>(x, 2, [](auto a) { return std::expm1(a); });
  check_op<Sin>(x, 2.5, [](auto a) { return std::sin(a); });
  check_op<Cos>(x, 2.5, [](auto a) { return std::cos(a); });
  check_op<Tanh>(x, 2, [](auto a) { return std::tanh(a); });
  check_op<Erf>(x, 2, [](auto a) { return std::erf(a); });
  check_op<Sqrt>(x, 0.501, [](auto a) { return std::sqrt(a); });
  check_op<Rsqrt>(x, 1.5, [](auto a) { return 1 / std::sqrt(a); });
  const auto check_quotient = [&](const char* name, const auto& quotient) {
    check_bound(name, x, 0.501, quotient, quotient);
  };
  check_quotient("x / 3", [](auto a) { return a / T{3}; });
  check_quotient("3 / x", [](auto a) { return T{3} / a; });
  check_quotient("x / -x", [](auto a) { return a / -a; });
  check_op<Relu>(x, 0, [](auto a) { return a < 0 ? 0 : a; });
  check_op<Neg>(x, 0, [](auto a) { return -a; });
  // As in PyTorch, it is 0 once e^-x overflows.
  check_op<Sigmoid>(
      x, 3, [](auto a) { return std::isinf(static_cast<T>(std::exp(-a))) ? 0 : 1 / (1 + std::exp(-a)); });

  namespace math = tgraph::math;
  check_bound("math::exp", x, 1.5, [](auto a) { return math::exp(a); }, [](auto a) { return std::exp(a); });
  check_bound("math::log", x, 1.5, [](auto a) { return math::log(a); }, [](auto a) { return std::log(a); });
  check_bound("math::tanh", x, 2, [](auto a) { return math::tanh(a); }, [](auto a) { return std::tanh(a); });
  check_bound("math::abs", x, 0, [](auto a) { return math::abs(a); }, [](auto a) { return std::abs(a); });
}

TEST_CASE("the fitted functions of f32 keep their bounds on a fine grid") {
  std::vector<float> x;
  // NOLINTNEXTLINE(bugprone-float-loop-counter): the steps are geometric
  for (float a = 1e-30F; a < 20; a *= a < 0.01F ? 1.001F : 1.00001F) x.insert(x.end(), {a, -a});
  check_op<Tanh>(x, 2, [](auto a) { return std::tanh(a); });
  check_op<Erf>(x, 2, [](auto a) { return std::erf(a); });
  x.clear();
  for (int i = -1'050'000; i < 900'000; ++i) x.push_back(static_cast<float>(i) / 10'000);
  check_op<Exp>(x, 1.5, [](auto a) { return std::exp(a); });
  CHECK(Exp::apply<float>(xsimd::batch<float>(0)).get(0) == 1);
  for (const float a : {10.0F, 50.0F, 1e30F}) {
    CHECK(Tanh::apply<float>(xsimd::batch<float>(a)).get(0) == 1);
    CHECK(Erf::apply<float>(xsimd::batch<float>(-a)).get(0) == -1);
  }
}
