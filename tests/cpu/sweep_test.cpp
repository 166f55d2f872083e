// The optimizer sweep and the norm: against their references, and unmoved by layout or worker count.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <limits>
#include <random>
#include <tgraph/cpu/sweep.hpp>
#include <vector>

namespace {

using namespace tgraph;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using detail::Segment;
using detail::TeamExecutor;
using detail::cpu::square_norm;
using detail::cpu::sweep;
using Segments = std::vector<Segment>;

/// Runs tasks last to first, and counts them.
class Backwards final : public detail::Executor {
 public:
  [[nodiscard]] int workers() const override { return 5; }
  Index tasks_run = 0;

 private:
  void run(Index tasks, const void* closure, Task task) override {
    for (Index i = tasks; i-- > 0; ++tasks_run) task(closure, i, static_cast<int>(i % 5));
  }
};

template <class T>
std::vector<T> random_values(Index count, unsigned seed, T low = -1) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<T> uniform(low, 1);
  std::vector<T> values(static_cast<std::size_t>(count));
  for (T& value : values) value = uniform(engine);
  return values;
}

template <class T>
struct Buffers {
  explicit Buffers(Index count)
      : stride(count + 3),
        weights(random_values<T>(count, 1)),
        gradients(random_values<T>(count, 2)),
        state(random_values<T>(2 * stride, 3, T{0.25})) {}

  template <class Arch = xsimd::default_arch, class Rule>
  void step(const Rule& rule, const Segments& segments, detail::Executor& executor) {
    sweep<T, Rule, Arch>(rule, 3, 0.7, weights.data(), gradients.data(), state.data(), stride, segments,
                         executor);
  }

  template <class Rule>
  void reference_step(const Rule& rule, const Segments& segments) {
    detail::cpu::sweep_reference(rule, 3, 0.7, weights.data(), gradients.data(), state.data(), stride,
                                 segments);
  }

  [[nodiscard]] bool near(const Buffers& other) const {
    const auto close = [](T a, T b) { return std::abs(a - b) <= 8 * std::numeric_limits<T>::epsilon(); };
    return std::ranges::equal(weights, other.weights, close) &&
           std::ranges::equal(state, other.state, close) && gradients == other.gradients;
  }

  bool operator==(const Buffers&) const = default;

  Index stride;
  std::vector<T> weights, gradients, state;
};

template <class Check>
void for_each_rule(const Check& check) {
  check(Sgd{.lr = 0.1, .weight_decay = 0.3});
  check(Momentum{.lr = 0.1, .weight_decay = 0.3});
  check(Adam{.lr = 0.1, .weight_decay = 0.3});
  check(AdamW{.lr = 0.1, .weight_decay = 0.3});
}

/// Lengths from 0 to 299, with mixed decay.
Segments ragged(Index total, Index gap) {
  std::mt19937 engine(4);
  Segments segments;
  for (Index offset = gap; offset < total;) {
    const Index count = std::min(static_cast<Index>(engine() % 300), total - offset);
    segments.push_back({offset, count, engine() % 2 == 0});
    offset += count + gap;
  }
  return segments;
}

}  // namespace

TEMPLATE_TEST_CASE("every tail equals the scalar loop and spares its neighbours", "", f32, f64) {
  TeamExecutor serial(1);
  for_each_rule([&](const auto& rule) {
    for (Index count = 0; count <= 1025; count = count == 67 ? 1023 : count + 1) {
      CAPTURE(count);
      // The second segment ends with the buffers, where a sanitizer sees any access past it.
      const Segments segments{{1, count, true}, {count + 2, count, false}};
      Buffers<TestType> fast(2 * count + 2);
      Buffers<TestType> plain = fast;
      fast.step(rule, segments, serial);
      plain.reference_step(rule, segments);
      REQUIRE(fast.near(plain));
    }
  });
}

TEMPLATE_TEST_CASE("gaps, empty segments and task edges do not disturb a sweep", "", f32, f64) {
  const Buffers<TestType> start(40'001);
  const Segments around_empties{
      {0, 0, true}, {5, 20'000, true}, {5, 0, false}, {30'000, 9'000, false}, {30'000, 0, true}};
  Backwards backwards;
  for_each_rule([&](const auto& rule) {
    for (const Segments& segments : {ragged(40'001, 3), around_empties, Segments{}, Segments{{7, 0, true}}}) {
      Buffers<TestType> fast = start;
      Buffers<TestType> plain = start;
      fast.step(rule, segments, backwards);
      plain.reference_step(rule, segments);
      CHECK(fast.near(plain));
    }
  });
}

TEMPLATE_TEST_CASE("layout and workers do not change one bit", "", f32, f64) {
  constexpr Index count = 50'003;
  const Buffers<TestType> start(count);
  Segments pieces = ragged(count, 0);
  for (Segment& piece : pieces) piece.decay = true;
  TeamExecutor serial(1);
  TeamExecutor team(3);
  Backwards backwards;
  for_each_rule([&](const auto& rule) {
    Buffers<TestType> whole = start, threaded = start, cut = start, singly = start;
    whole.step(rule, {{0, count, true}}, serial);
    threaded.step(rule, {{0, count, true}}, team);
    cut.step(rule, pieces, backwards);
    for (Index i = 0; i < count; ++i) singly.step(rule, {{i, 1, true}}, serial);
    CHECK((threaded == whole));
    CHECK((cut == whole));
    CHECK((singly == whole));
  });
}

TEST_CASE("one huge segment and many tiny ones both make work for every worker") {
  Segments tiny;
  for (Index i = 0; i < 2000; ++i) tiny.push_back({i * 256, 256, i % 2 == 0});
  Buffers<f32> buffers(512'000);
  for (const Segments& segments : {tiny, Segments{{0, 512'000, true}}}) {
    Backwards backwards;
    buffers.step(Sgd{}, segments, backwards);
    CHECK(backwards.tasks_run >= 4 * backwards.workers());
    CHECK(backwards.tasks_run <= 16 * backwards.workers());
  }
}

TEST_CASE("an empty tensor does not corrupt its neighbours") {
  TeamExecutor serial(1);
  for (int empty = 0; empty < 60; ++empty) {
    Segments segments;
    Index total = 0;
    for (int i = 0; i < 60; ++i) {
      segments.push_back({total, i == empty ? 0 : i + 1, true});
      total += segments.back().count;
    }
    const auto size = static_cast<std::size_t>(total);
    std::vector<f32> weights(size, 1), gradients(size, 1), state(2 * size, 0);
    sweep(Adam{.lr = 0.1}, 1, 1.0, weights.data(), gradients.data(), state.data(), total, segments, serial);
    CHECK(std::ranges::all_of(weights, [](f32 weight) { return std::abs(weight - 0.9f) < 1e-6f; }));
  }
}

TEST_CASE("a sweep with scaled gradients agrees with PyTorch") {
  TeamExecutor serial(1);
  const f64 twice_gradients[4][3] = {{1, -4, 2e-3}, {-0.5, 2, 0}, {6, 0.25, -2e-6}, {0, -2, 8}};
  const Segments all{{0, 3, true}};
  f64 weights[3] = {1, -0.5, 0.25};
  f64 state[6] = {};
  for (Index step = 1; step <= 4; ++step) {
    sweep(AdamW{}, step, 0.5, weights, twice_gradients[step - 1], state, 3, all, serial);
  }
  // From torch.optim.AdamW 2.13 in float64.
  CHECK_THAT(weights[0], WithinAbs(0.9974826971601451, 1e-15));
  CHECK_THAT(weights[1], WithinAbs(-0.49817958968602777, 1e-15));
  CHECK_THAT(weights[2], WithinAbs(0.2472214675306435, 1e-15));
}

TEST_CASE("a rule without state needs no buffer, and bad settings change nothing") {
  TeamExecutor serial(1);
  const Segments all{{0, 1, true}};
  const f32 gradient = 1;
  f32 weight = 1;
  CHECK_THROWS_AS(sweep<f32>(Sgd{}, 0, 1.0, &weight, &gradient, nullptr, 0, all, serial), Error);
  CHECK_THROWS_AS(sweep<f32>(Sgd{.lr = -1}, 1, 1.0, &weight, &gradient, nullptr, 0, all, serial), Error);
  sweep<f32>(Sgd{.lr = 0.25}, 1, 1.0, &weight, &gradient, nullptr, 0, all, serial);
  CHECK(weight == 0.75f);
}

TEST_CASE("segments are found past 32-bit offsets") {
  constexpr Index far = Index{1} << 31;
  const Segments segments{{0, far, false}, {far, 5, true}};
  std::vector<Index> edges;
  detail::cpu::for_each_overlap(segments, far - 2, far + 64,
                                [&](Index from, Index to, bool) { edges.insert(edges.end(), {from, to}); });
  CHECK(edges == std::vector<Index>{far - 2, far, far, far + 5});
}

#if XSIMD_WITH_SSE2
TEST_CASE("a narrower instruction set can be asked for") {
  TeamExecutor serial(1);
  Buffers<f32> fast(1001);
  Buffers<f32> plain = fast;
  fast.step<xsimd::sse2>(AdamW{}, ragged(1001, 1), serial);
  plain.reference_step(AdamW{}, ragged(1001, 1));
  CHECK(fast.near(plain));
  CHECK_THAT((square_norm<f32, xsimd::sse2>(fast.weights.data(), 1001, serial)),
             WithinRel(detail::cpu::square_norm_reference(fast.weights.data(), 1001), 1e-13));
}
#endif

TEMPLATE_TEST_CASE("the square norm equals its reference with any number of workers", "", f32, f64) {
  const std::vector<TestType> values = random_values<TestType>(300'008, 5);
  TeamExecutor serial(1);
  TeamExecutor team(3);
  Backwards backwards;
  std::vector<Index> counts{1023, 1024, 1025, 32'767, 32'768, 32'769, 300'007};
  for (Index count = 0; count <= 67; ++count) counts.push_back(count);
  for (const Index count : counts) {
    CAPTURE(count);
    const TestType* data = values.data() + std::ssize(values) - count;
    const double norm = square_norm(data, count, serial);
    CHECK_THAT(norm, WithinRel(detail::cpu::square_norm_reference(data, count), 1e-12));
    CHECK(square_norm(data, count, team) == norm);
    CHECK(square_norm(data, count, backwards) == norm);
  }
}

TEST_CASE("the square norm of f32 has the range of double, and keeps non-finite values") {
  TeamExecutor serial(1);
  for (const f32 value : {1e25f, 1e-30f, std::numeric_limits<f32>::max()}) {
    const std::vector<f32> values(1001, value);
    CHECK_THAT(square_norm(values.data(), 1001, serial), WithinRel(1001.0 * value * value, 1e-13));
  }
  std::vector<f32> values(1001, 1);
  values[500] = -std::numeric_limits<f32>::infinity();
  CHECK(std::isinf(square_norm(values.data(), 1001, serial)));
  values[3] = std::numeric_limits<f32>::quiet_NaN();
  CHECK(std::isnan(square_norm(values.data(), 1001, serial)));
}

TEST_CASE("the square norm lengthens its blocks for a very long buffer") {
  constexpr Index count = (Index{1} << 25) + 77;
  const std::vector<f32> values(count, 3);
  Backwards backwards;
  CHECK(square_norm(values.data(), count, backwards) == 9.0 * count);
}
