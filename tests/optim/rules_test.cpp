// The update rules on scalars, against PyTorch and against faults that other libraries shipped.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <tgraph/optim/rules.hpp>
#include <type_traits>

namespace {

using namespace tgraph;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

static_assert(UpdateRule<Sgd> && UpdateRule<Momentum> && UpdateRule<Adam> && UpdateRule<AdamW>);
static_assert(!UpdateRule<double>);
static_assert(std::is_aggregate_v<Sgd> && std::is_aggregate_v<AdamW>);
static_assert(Sgd::slots == 0 && Momentum::slots == 1 && Adam::slots == 2 && AdamW::slots == 2);

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The weight after one step for each gradient.
template <class T = f64, class Rule>
double after(const Rule& rule, double start, std::initializer_list<double> gradients, bool decay = true) {
  T weight = static_cast<T>(start);
  T state[2] = {};
  Index step = 0;
  for (const double gradient : gradients) {
    rule.template at_step<T>(++step, decay)(weight, static_cast<T>(gradient), state);
  }
  return weight;
}

template <class T, class Rule>
void check_history(const Rule& rule, const std::array<double, 3>& expected, double tolerance) {
  CHECK_THAT(after<T>(rule, 1, {0.5, -0.25, 3, 0}), WithinAbs(expected[0], tolerance));
  CHECK_THAT(after<T>(rule, -0.5, {-2, 1, 0.125, -1}), WithinAbs(expected[1], tolerance));
  CHECK_THAT(after<T>(rule, 0.25, {1e-3, 0, -1e-6, 4}), WithinAbs(expected[2], tolerance));
}

template <class Rule>
void check_history(const Rule& rule, const std::array<double, 3>& expected) {
  check_history<f64>(rule, expected, 1e-15);
  check_history<f32>(rule, expected, 3e-7);
}

template <class Rule>
void check_refused(const Rule& rule, const char* words) {
  CHECK_THROWS_AS(rule.validate(), Error);
  CHECK_THROWS_WITH(rule.validate(), ContainsSubstring(words));
}

}  // namespace

// The expected values are from torch.optim 2.13 in float64.
TEST_CASE("rules agree with PyTorch at its defaults") {
  check_history(Sgd{}, {0.99675, -0.498125, 0.245999001});
  check_history(Momentum{}, {0.9932580000000001, -0.49506949999999994, 0.24599656290000002});
  check_history(Adam{}, {0.9975226545766944, -0.49819955236090896, 0.24723141880725297});
  check_history(AdamW{}, {0.9974826971601451, -0.49817958968602777, 0.2472214675306435});
}

TEST_CASE("rules agree with PyTorch with every setting changed") {
  check_history(Sgd{.lr = 0.1, .weight_decay = 0.05}, {0.657146381875, -0.3044997753125, -0.15506103283125});
  check_history(Momentum{.lr = 0.1, .momentum = 0.7, .weight_decay = 0.05},
                {0.3841627443749999, -0.12072251906250006, -0.1594555112062501});
  check_history(Adam{.lr = 0.1, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05},
                {0.7395022862098225, -0.32690679738428835, -0.0700181190529182});
  check_history(AdamW{.lr = 0.1, .beta1 = 0.3, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05},
                {0.7426797903643654, -0.37043810181031067, 0.04238726661358891});
}

TEST_CASE("Adam's decay is not AdamW's") {
  CHECK_THAT(after(Adam{.lr = 0.1, .weight_decay = 0.5}, 1, {0}), WithinAbs(0.9, 1e-8));
  CHECK_THAT(after(AdamW{.lr = 0.1, .weight_decay = 0.5}, 1, {0}), WithinAbs(0.95, 1e-15));
}

TEST_CASE("epsilon is added after the root and the bias correction") {
  CHECK_THAT(after(Adam{.lr = 0.1}, 0, {1e-8}), WithinAbs(-0.05, 1e-15));
  CHECK_THAT(after<f32>(AdamW{.lr = 0.1}, 0, {1e-8}), WithinAbs(-0.05, 1e-7));
}

TEST_CASE("decay can be left out") {
  CHECK(after(Sgd{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(Momentum{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(Adam{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(AdamW{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(Adam{}, -infinity, {1}) == -infinity);
}

TEST_CASE("with betas of zero Adam follows the sign of each gradient") {
  const Adam rule{.lr = 0.1, .beta1 = 0, .beta2 = 0, .eps = 0};
  CHECK_THAT(after<f32>(rule, 1, {1e6, 1e-6}), WithinAbs(0.8, 1e-6));
}

TEST_CASE("bias corrections take step counts past 32 bits") {
  f64 weight = 1;
  f64 state[2] = {1, 1};
  Adam{.lr = 0.1}.at_step<f64>((Index{1} << 32) + 1, true)(weight, 0.0, state);
  CHECK_THAT(weight, WithinAbs(1 - 0.09 / std::sqrt(0.999), 1e-8));
}

TEST_CASE("a setting out of range is named") {
  CHECK_NOTHROW(Sgd{.lr = 0}.validate());
  CHECK_NOTHROW(Momentum{.momentum = 0}.validate());
  CHECK_NOTHROW(AdamW{.beta1 = 0, .beta2 = 0, .eps = 0}.validate());
  check_refused(Sgd{.lr = -0.5}, "tgraph::Sgd: lr is -0.5");
  for (const double bad : {-1e-9, infinity, std::numeric_limits<double>::quiet_NaN()}) {
    check_refused(Sgd{.lr = bad}, "Sgd: lr");
    check_refused(Sgd{.weight_decay = bad}, "Sgd: weight_decay");
    check_refused(Momentum{.lr = bad}, "Momentum: lr");
    check_refused(Momentum{.momentum = bad}, "Momentum: momentum");
    check_refused(Momentum{.weight_decay = bad}, "Momentum: weight_decay");
    check_refused(Adam{.lr = bad}, "Adam: lr");
    check_refused(Adam{.beta1 = bad}, "Adam: beta1");
    check_refused(Adam{.eps = bad}, "Adam: eps");
    check_refused(AdamW{.beta2 = bad}, "AdamW: beta2");
    check_refused(AdamW{.weight_decay = bad}, "AdamW: weight_decay");
  }
  check_refused(Adam{.beta1 = 1}, "beta1 is 1");
  check_refused(AdamW{.beta2 = 1}, "beta2 is 1");
}
