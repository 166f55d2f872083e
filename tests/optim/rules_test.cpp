// The update rules, against PyTorch, their papers, and faults that other libraries shipped.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <tgraph/optimizer.hpp>
#include <type_traits>

namespace {

using namespace tgraph;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

static_assert(UpdateRule<Sgd> && UpdateRule<Momentum> && UpdateRule<Adam> && UpdateRule<AdamW>);
static_assert(!UpdateRule<double>);
static_assert(std::is_aggregate_v<Sgd> && std::is_aggregate_v<AdamW>);
static_assert(Sgd::state.empty() && Momentum::state.size() == 1 && AdamW::state.size() == 2 &&
              AmsGrad::state.size() == 3);
static_assert(LayerwiseRule<Lamb> && !LayerwiseRule<Lion>);

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The weight after one step for each gradient.
template <class T = f64, class Rule>
double after(const Rule& rule, double start, std::initializer_list<double> gradients, bool decay = true) {
  T weight = static_cast<T>(start);
  T state[3] = {};
  Index step = 0;
  for (const double gradient : gradients) {
    rule.template at_step<T>(++step, decay)(weight, static_cast<T>(gradient), state);
  }
  return weight;
}

using Three = std::array<double, 3>;
constexpr Three first_weights = {1, -0.5, 0.25};
constexpr int steps = 100;

/// It changes in sign and size, and the last element's is small enough for an epsilon to matter.
double gradient_at(int step, std::size_t i, double weight) {
  return (std::sin(0.7 * step + static_cast<double>(i)) * 4 / (1 + step % 7) + 0.1 * weight) *
         (i == 2 ? 1e-3 : 1);
}

template <class T>
void check_history(const Optimizer& rule, const Three& expected) {
  StandaloneOptimizer optimizer(rule, {.threads = 1});
  std::array<T, 3> weights{}, gradients{};
  std::ranges::transform(first_weights, weights.begin(),
                         [](double weight) { return static_cast<T>(weight); });
  for (int step = 1; step <= steps; ++step) {
    for (std::size_t i = 0; i < 3; ++i) gradients[i] = static_cast<T>(gradient_at(step, i, weights[i]));
    optimizer.step(weights, gradients);
  }
  // Each step may round a weight below 1 by a quarter of an epsilon.
  for (std::size_t i = 0; i < 3; ++i)
    CHECK_THAT(weights[i], WithinAbs(expected[i], steps * std::numeric_limits<T>::epsilon() / 4));
}

void check_history(const Optimizer& rule, const Three& expected) {
  check_history<f64>(rule, expected);
  check_history<f32>(rule, expected);
}

template <class Rule>
void check_refused(const Rule& rule, const char* words) {
  CHECK_THROWS_AS(rule.validate(), Error);
  CHECK_THROWS_WITH(rule.validate(), ContainsSubstring(words));
}

}  // namespace

// The expected values are from torch.optim 2.13 in float64.
TEST_CASE("rules agree with PyTorch at its defaults") {
  check_history(Sgd{}, {0.988923332387956, -0.4982355548071023, 0.24999515733354874});
  check_history(Momentum{}, {0.909535116678849, -0.4502624884169418, 0.2499863707066356});
  check_history(Momentum{.nesterov = true}, {0.9078737959190757, -0.45373973209109153, 0.2499828910747687});
  check_history(Adam{}, {0.9896008225029387, -0.498146739041731, 0.24792131148046434});
  check_history(AdamW{}, {0.9886104340551172, -0.4976484316102583, 0.24767405317574132});
  check_history(AmsGrad{}, {0.9896012182422937, -0.4981464352419184, 0.24792067002029547});
  check_history(RmsProp{}, {0.7710121735904675, -0.49515938312659386, 0.1949749994692944});
  check_history(Adagrad{}, {0.976529966281455, -0.49958550683415615, 0.24477320166129374});
}

TEST_CASE("rules agree with PyTorch with every setting changed") {
  check_history(Sgd{.lr = 0.01, .weight_decay = 0.05},
                {0.8486174533515749, -0.46323931518338035, 0.23775711223580737});
  check_history(Momentum{.lr = 0.01, .momentum = 0.7, .weight_decay = 0.05},
                {0.5694476626485374, -0.3437220096519732, 0.21221621323830722});
  check_history(Momentum{.lr = 0.01, .momentum = 0.7, .weight_decay = 0.05, .nesterov = true},
                {0.5669140001757084, -0.3662794014118091, 0.2119833335934143});
  check_history(Adam{.lr = 0.01, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05},
                {0.8687897768442432, -0.4648497797271362, -0.004247478538172426});
  check_history(AdamW{.lr = 0.01, .beta1 = 0.3, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05},
                {0.8711927411541801, -0.46157084697096695, 0.21996434247017022});
  check_history(AmsGrad{.lr = 0.01, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05},
                {0.8742249816318342, -0.46842112129827274, 0.00030640355772499337});
  check_history(RmsProp{.lr = 0.02, .alpha = 0.8, .eps = 1e-3, .weight_decay = 0.05},
                {0.7634183249104398, -0.45414678527177854, -0.021136257941335605});
  check_history(Adagrad{.lr = 0.1, .lr_decay = 0.03, .eps = 1e-3, .weight_decay = 0.05},
                {0.805423178591644, -0.4933551793286234, -0.003377681587146286});
}

TEST_CASE("Lion follows its paper") {
  for (const Lion rule : {Lion{}, Lion{.lr = 0.01, .beta1 = 0.3, .beta2 = 0.8, .weight_decay = 0.05}}) {
    Three w = first_weights, m{};
    for (int step = 1; step <= steps; ++step) {
      for (std::size_t i = 0; i < 3; ++i) {
        const double g = gradient_at(step, i, w[i]);
        const double c = rule.beta1 * m[i] + (1 - rule.beta1) * g;
        w[i] -= rule.lr * (std::copysign(1.0, c) + rule.weight_decay * w[i]);
        m[i] = rule.beta2 * m[i] + (1 - rule.beta2) * g;
      }
    }
    check_history(rule, w);
  }
  CHECK(after(Lion{.lr = 0.1}, 1, {0}) == 1);
}

TEST_CASE("LAMB follows its paper") {
  for (const Lamb rule :
       {Lamb{}, Lamb{.lr = 0.01, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.05}}) {
    Three w = first_weights, m{}, v{}, r{};
    for (int step = 1; step <= steps; ++step) {
      for (std::size_t i = 0; i < 3; ++i) {
        const double g = gradient_at(step, i, w[i]);
        m[i] = rule.beta1 * m[i] + (1 - rule.beta1) * g;
        v[i] = rule.beta2 * v[i] + (1 - rule.beta2) * g * g;
        r[i] = m[i] / (1 - std::pow(rule.beta1, step)) /
                   (std::sqrt(v[i] / (1 - std::pow(rule.beta2, step))) + rule.eps) +
               rule.weight_decay * w[i];
      }
      const double trust = std::hypot(w[0], w[1], w[2]) / std::hypot(r[0], r[1], r[2]);
      for (std::size_t i = 0; i < 3; ++i) w[i] -= rule.lr * trust * r[i];
    }
    check_history(rule, w);
  }
  CHECK(Lamb{.lr = 0.1}.rate(0, 2) == 0.1);
  CHECK(Lamb{.lr = 0.1}.rate(2, 0) == 0.1);
}

TEST_CASE("AMSGrad keeps its largest second moment") {
  CHECK_THAT(after(AmsGrad{.lr = 0.1, .beta2 = 0.5}, 1, {1, 0}), WithinAbs(0.8419858, 5e-8));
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
  CHECK(after(AmsGrad{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(RmsProp{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(Adagrad{.weight_decay = 0.5}, 1, {0}, false) == 1);
  CHECK(after(Lion{.weight_decay = 0.5}, 1, {0}, false) == 1);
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
    check_refused(AmsGrad{.beta2 = bad}, "AmsGrad: beta2");
    check_refused(RmsProp{.alpha = bad}, "RmsProp: alpha");
    check_refused(Adagrad{.lr_decay = bad}, "Adagrad: lr_decay");
    check_refused(Lion{.beta1 = bad}, "Lion: beta1");
    check_refused(Lamb{.eps = bad}, "Lamb: eps");
  }
  check_refused(Adam{.beta1 = 1}, "beta1 is 1");
  check_refused(AdamW{.beta2 = 1}, "beta2 is 1");
}

TEST_CASE("a warm-up rises evenly and stays") {
  CHECK(warmup_schedule(1, 4) == 0.25);
  CHECK(warmup_schedule(3, 4) == 0.75);
  CHECK(warmup_schedule(4, 4) == 1);
  CHECK(warmup_schedule(9, 4) == 1);
  CHECK(warmup_schedule(1, 0) == 1);
}

TEST_CASE("a cosine schedule wastes neither its first step nor its last") {
  CHECK(cosine_schedule(1, 2, 6) == 0.5);
  CHECK(cosine_schedule(3, 2, 6) == 1);
  CHECK_THAT(cosine_schedule(5, 2, 6), WithinAbs(0.5, 1e-15));
  CHECK_THAT(cosine_schedule(6, 2, 6), WithinAbs((1 - std::sqrt(0.5)) / 2, 1e-15));
  CHECK(cosine_schedule(7, 2, 6) == 0);
  CHECK(cosine_schedule(1, 0, 1) == 1);
  CHECK(cosine_schedule(4, 4, 4) == 1);
}
