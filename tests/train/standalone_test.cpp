// The optimizer on a caller's own memory.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <tgraph/optimizer.hpp>

#include "support/files.hpp"
#include "support/heap.hpp"

namespace {

using namespace tgraph;
using Catch::Matchers::WithinAbs;
using Floats = std::vector<f32>;
using List = std::vector<Floats>;

struct Dense {
  BOOST_HANA_DEFINE_STRUCT(Dense, (Floats, weight), (f32, bias));
};
struct Network {
  BOOST_HANA_DEFINE_STRUCT(Network, (std::vector<Dense>, layers), (std::array<f64, 1>, scale));
};

const Network ones{{{{1}, 1}, {{1}, 1}}, {1}};

std::vector<double> numbers(const Network& w) {
  return {w.layers[0].weight[0], w.layers[0].bias, w.layers[1].weight[0], w.layers[1].bias, w.scale[0]};
}

/// Moves by the largest gradient so far, over the step's number.
struct Peak {
  double lr = 1;
  static constexpr auto state = state_names("peak");

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool /*decay*/) const {
    return [rate = T(lr / static_cast<double>(step))](auto& weight, auto gradient, auto* peak) {
      *peak = math::max(*peak, math::abs(gradient));
      weight -= rate * *peak * math::sign(gradient);
    };
  }
};

}  // namespace

TEST_CASE("standalone: a struct's members have names, for groups and for decay") {
  Network w = ones;
  const Optimizer groups =
      Optimizer(Sgd{.lr = 0.5, .weight_decay = 0.5}).with({"layers.1"}, Peak{.lr = 0.125});
  StandaloneOptimizer optimizer(groups, {.no_decay = {"layers.0.bias"}});
  CHECK(optimizer.step(w, ones).grad_norm == std::sqrt(5.0));
  CHECK(numbers(w) == std::vector{0.25, 0.5, 0.875, 0.875, 0.25});
  optimizer.optimizer().rule<Sgd>().weight_decay = 0;
  optimizer.optimizer().rule<Peak>(1).lr = 2;
  optimizer.optimizer().scale_rates(0.25);
  optimizer.step(w, ones);
  CHECK(numbers(w) == std::vector{0.125, 0.375, 0.625, 0.625, 0.125});
}

TEST_CASE("standalone: mistakes in groups and settings are refused") {
  Network w = ones;
  const Optimizer plain = Sgd{};
  CHECK_ERROR(StandaloneOptimizer(plain.with({"layer"}, Sgd{})).step(w, ones), "no parameter 'layer'");
  CHECK_ERROR(StandaloneOptimizer(plain.with({"layers"}, Sgd{}).with({"layers.1.bias"}, Sgd{})).step(w, ones),
              "layers.1.bias is in two groups");
  CHECK_ERROR(StandaloneOptimizer(plain, {.no_decay = {"bias"}}).step(w, ones), "no parameter 'bias'");
  CHECK_ERROR(StandaloneOptimizer(plain, {.clip = -1}), "clip is -1");
  StandaloneOptimizer optimizer(plain);
  CHECK_ERROR(optimizer.optimizer().rule<Peak>(), "no group 0 with a rule of this type");
  CHECK_ERROR(optimizer.optimizer().rule<Sgd>(1), "no group 1");
  CHECK_ERROR(optimizer.optimizer().scale_rates(-1), "the factor is -1");
  optimizer.optimizer().rule<Sgd>().lr = -1;
  CHECK_ERROR(optimizer.step(w, ones), "lr is -1");
  optimizer.optimizer() = Peak{};
  CHECK_ERROR(optimizer.step(w, ones), "not their types or groups");
  CHECK(numbers(w) == numbers(ones));
}

TEST_CASE("standalone: a user's rule keeps state, on threads too") {
  Floats w(200'003, 0);
  StandaloneOptimizer optimizer(Peak{}, {.threads = 3});
  optimizer.step(std::span(w), Floats(w.size(), -4));
  optimizer.step(std::span(w), Floats(w.size(), 1));
  CHECK(std::ranges::count(w, 2) == std::ssize(w));
}

TEST_CASE("standalone: f32 and f64 parameters step together") {
  Network w = ones;
  StandaloneOptimizer(Adam{.lr = 0.1}).step(w, ones);
  for (const double value : numbers(w)) CHECK_THAT(value, WithinAbs(0.9, 1e-7));
}

TEST_CASE("standalone: an empty tensor does not corrupt its neighbours") {
  for (std::size_t empty = 0; empty < 60; ++empty) {
    List w;
    for (std::size_t i = 0; i < 60; ++i) w.emplace_back(i == empty ? 0 : i + 1, 1);
    StandaloneOptimizer(Adam{.lr = 0.1}).step(w, List(w));
    const auto stepped = [](f32 weight) { return std::abs(weight - 0.9F) < 1e-7F; };
    CHECK(std::ranges::all_of(w, [&](const Floats& tensor) { return std::ranges::all_of(tensor, stepped); }));
  }
}

TEST_CASE("standalone: a parameter counts only the steps in which it has a gradient") {
  List w(3, Floats{1});
  StandaloneOptimizer optimizer(Adam{.lr = 0.1});
  optimizer.step(w, List{{1}, {}, {1}});
  optimizer.step(w, List{{1}, {1}, {}});
  CHECK_THAT(w[0][0], WithinAbs(0.8, 1e-7));
  CHECK_THAT(w[1][0], WithinAbs(0.9, 1e-7));
  CHECK_THAT(w[2][0], WithinAbs(0.9, 1e-7));
}

TEST_CASE("standalone: tied and mismatched lists are refused, and change nothing") {
  Floats w{0, 0, 0};
  const std::span<f32> all(w);
  using Spans = std::vector<std::span<f32>>;
  const Spans apart{all.first(1), all.last(2)};
  const List gradients{{1}, {1, 1}};
  StandaloneOptimizer optimizer(Peak{});
  const auto check_refusals = [&] {
    const Floats before = w;
    CHECK_ERROR(optimizer.step(Spans{all.first(1), all.first(2)}, gradients), "0 and 1 share memory");
    CHECK_ERROR(optimizer.step(Spans{all.last(1), all.last(2)}, gradients), "1 and 0 share memory");
    CHECK_ERROR(optimizer.step(apart, List{{9}}), "2 parameters and 1 gradients");
    CHECK_ERROR(optimizer.step(apart, List{{9}, {9}}),
                "parameter 1 is 2 of f32, but its gradient is 1 of f32");
    CHECK_ERROR(optimizer.step(apart, std::vector<std::vector<f64>>{{9}, {9, 9}}),
                "its gradient is 1 of f64");
    CHECK(w == before);
  };
  check_refusals();
  optimizer.step(apart, gradients);
  check_refusals();
  CHECK_ERROR(optimizer.step(Spans{all}, List{{9, 9, 9}}), "has state for 2");
  CHECK_ERROR(optimizer.step(Spans{all.first(2), all.last(1)}, List{{9, 9}, {9}}), "but it was 1 of f32");
  optimizer.step(apart, gradients);
  CHECK(w == Floats(3, -1.5));
}

TEST_CASE("standalone: clipping takes the norm of all gradients") {
  List w{{0, 0}, {0}};
  CHECK(StandaloneOptimizer(Sgd{.lr = 1}, {.clip = 1}).step(w, List{{3, 4}, {12}}).grad_norm == 13);
  CHECK_THAT(w[1][0], WithinAbs(-12 / (13 + 1e-6), 1e-7));
}

TEST_CASE("standalone: a gradient that is not finite leaves weights, state and counts alone") {
  List w{{0}, {0}};
  StandaloneOptimizer optimizer(Peak{});
  for (const f32 bad : {std::numeric_limits<f32>::infinity(), std::numeric_limits<f32>::quiet_NaN()}) {
    CHECK(optimizer.step(w, List{{9}, {bad}}).skipped);
    CHECK(optimizer.step(w, List{{}, {bad}}).skipped);
  }
  CHECK_FALSE(optimizer.step(w, List{{1}, {2}}).skipped);
  CHECK(w == List{{-1}, {-2}});
}

TEST_CASE("standalone: LAMB moves each tensor by its own norm") {
  // The first is several tasks long, and the two are adjacent.
  Floats w(160'004, 1);
  std::vector<std::span<f32>> tensors{std::span(w).first(160'000), std::span(w).last(4)};
  std::ranges::fill(tensors[1], 8);
  StandaloneOptimizer(Lamb{.lr = 0.25, .weight_decay = 0})
      .step(tensors, List{Floats(160'000, 1), {1, 1, 1, 1}});
  CHECK_THAT(w.front(), WithinAbs(0.75, 1e-7));
  CHECK(std::ranges::count(w, w.front()) == 160'000);
  CHECK_THAT(w.back(), WithinAbs(6, 1e-6));
}

TEMPLATE_TEST_CASE("standalone: a master gathers steps too small for its weight, and follows an edit", "",
                   bf16, f16) {
  std::vector<TestType> w(2, TestType(1));
  const Floats gradients(2, -1);
  StandaloneOptimizer optimizer(Sgd{.lr = 0x1p-13});
  optimizer.step(w, gradients);
  CHECK(w[0] == 1.0F);
  w[1] = TestType(0);
  for (int step = 0; step < 64; ++step) optimizer.step(w, gradients);
  CHECK(w[0] == 1 + 0x1p-7F);
  CHECK(w[1] == 0x1p-7F);
}

TEMPLATE_TEST_CASE("standalone: every tail equals a scalar loop and spares its neighbours", "", f32, f64,
                   bf16, f16) {
  using Wide = std::conditional_t<std::same_as<TestType, f64>, f64, f32>;
  for (std::size_t count = 1; count <= 1025; count = count == 67 ? 1023 : count + 1) {
    // Every product is exact, so a fused multiply-add changes nothing.
    std::vector<TestType> w(count + 2, TestType(7));
    std::vector<Wide> gradients, expected{7};
    for (std::size_t i = 0; i < count; ++i) {
      const Wide g = gradients.emplace_back(static_cast<Wide>(i) / 64);
      expected.push_back(TestType(7 - g / 4 - (g / 2 + g) / 4));
    }
    expected.push_back(7);
    StandaloneOptimizer optimizer(Momentum{.lr = 0.25, .momentum = 0.5});
    for (int step = 0; step < 2; ++step) optimizer.step(std::span(w).subspan(1, count), gradients);
    CAPTURE(count);
    REQUIRE(std::ranges::equal(w, expected, [](Wide a, Wide b) { return a == b; }));
  }
}

TEST_CASE("standalone: only the first step allocates") {
  Network w = ones;
  StandaloneOptimizer optimizer(Optimizer(Adam{}).with({"layers"}, Lamb{}), {.clip = 1});
  optimizer.step(w, ones);
  CHECK(support::heap_use_of([&] { optimizer.step(w, ones); }).calls == 0);
}
