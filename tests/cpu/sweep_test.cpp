// The optimizer sweep and the norm: against their references, and unmoved by layout or worker count.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <limits>
#include <random>
#include <tgraph/cpu/sweep.hpp>
#include <tgraph/optim/rules.hpp>
#include <vector>

namespace {

using namespace tgraph;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using detail::TeamExecutor;

struct Run {
  Index offset, count;
  bool decay;
  Index lag = 0;
};
using Runs = std::vector<Run>;

template <class T>
detail::Segments segments_of(const Runs& runs, T* weights, const T* gradients, T* state, Index stride) {
  detail::Segments segments(dtype_of<T>, stride);
  for (const Run& run : runs) {
    segments.add({.weights = reinterpret_cast<std::byte*>(weights + run.offset),
                  .gradients = reinterpret_cast<const std::byte*>(gradients + run.offset),
                  .state = reinterpret_cast<std::byte*>(state + run.offset),
                  .count = run.count,
                  .lag = run.lag,
                  .decay = run.decay});
  }
  return segments;
}

template <class T, class Arch = xsimd::default_arch>
double square_norm(const T* data, Index count, detail::Executor& executor) {
  detail::Segments segments(dtype_of<T>);
  segments.add({.gradients = reinterpret_cast<const std::byte*>(data), .count = count});
  return detail::cpu::square_norm<Arch>(segments, executor);
}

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
        state(random_values<T>(3 * stride, 3, T{0.25})) {}

  template <class Arch = xsimd::default_arch, class Rule>
  void step(const Rule& rule, const Runs& runs, detail::Executor& executor) {
    const detail::Segments segments =
        segments_of(runs, weights.data(), gradients.data(), state.data(), stride);
    detail::cpu::sweep<T, Rule, Arch>(rule, {&segments, 3, 0.7, &executor});
  }

  template <class Rule>
  void reference_step(const Rule& rule, const Runs& runs) {
    const detail::Segments segments =
        segments_of(runs, weights.data(), gradients.data(), state.data(), stride);
    detail::cpu::sweep_reference<T>(rule, {&segments, 3, 0.7});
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
  check(AmsGrad{.lr = 0.1, .weight_decay = 0.3});
  check(RmsProp{.lr = 0.1, .weight_decay = 0.3});
  check(Adagrad{.lr = 0.1, .weight_decay = 0.3});
  check(Lion{.lr = 0.1, .weight_decay = 0.3});
}

/// Lengths from 0 to 299, with mixed decay and step counts.
Runs ragged(Index total, Index gap) {
  std::mt19937 engine(4);
  Runs runs;
  for (Index offset = gap; offset < total;) {
    const Index count = std::min(static_cast<Index>(engine() % 300), total - offset);
    runs.push_back({offset, count, engine() % 2 == 0, engine() % 4 == 0 ? 2 : 0});
    offset += count + gap;
  }
  return runs;
}

}  // namespace

TEMPLATE_TEST_CASE("every tail equals the scalar loop and spares its neighbours", "", f32, f64) {
  TeamExecutor serial(1);
  for_each_rule([&](const auto& rule) {
    for (Index count = 0; count <= 1025; count = count == 67 ? 1023 : count + 1) {
      CAPTURE(count);
      // The second segment ends with the buffers, where a sanitizer sees any access past it.
      const Runs runs{{1, count, true}, {count + 2, count, false}};
      Buffers<TestType> fast(2 * count + 2);
      Buffers<TestType> plain = fast;
      fast.step(rule, runs, serial);
      plain.reference_step(rule, runs);
      REQUIRE(fast.near(plain));
    }
  });
}

TEMPLATE_TEST_CASE("gaps, empty segments and task edges do not disturb a sweep", "", f32, f64) {
  const Buffers<TestType> start(140'001);
  const Runs around_empties{
      {0, 0, true}, {5, 70'000, true}, {5, 0, false}, {130'000, 9'000, false}, {130'000, 0, true}};
  Backwards backwards;
  for_each_rule([&](const auto& rule) {
    for (const Runs& runs : {ragged(140'001, 3), around_empties, Runs{}, Runs{{7, 0, true}}}) {
      Buffers<TestType> fast = start;
      Buffers<TestType> plain = start;
      fast.step(rule, runs, backwards);
      plain.reference_step(rule, runs);
      CHECK(fast.near(plain));
    }
  });
}

TEMPLATE_TEST_CASE("layout and workers do not change one bit", "", f32, f64) {
  constexpr Index count = 70'003;
  const Buffers<TestType> start(count);
  Runs pieces = ragged(count, 0);
  for (Run& piece : pieces) piece = {piece.offset, piece.count, true};
  Runs elements;  // last to first, so that they do not join
  for (Index i = count - 1; i >= 0; --i) elements.push_back({i, 1, true});
  TeamExecutor serial(1);
  TeamExecutor team(3);
  Backwards backwards;
  for_each_rule([&](const auto& rule) {
    Buffers<TestType> whole = start, threaded = start, cut = start, singly = start;
    whole.step(rule, {{0, count, true}}, serial);
    threaded.step(rule, {{0, count, true}}, team);
    cut.step(rule, pieces, backwards);
    singly.step(rule, elements, serial);
    CHECK((threaded == whole));
    CHECK((cut == whole));
    CHECK((singly == whole));
  });
}

TEST_CASE("one huge segment and many tiny ones both make work for every worker") {
  Runs tiny;
  for (Index i = 0; i < 8000; ++i) tiny.push_back({i * 256, 256, i % 2 == 0});
  Buffers<f32> buffers(2'048'000);
  for (const Runs& runs : {tiny, Runs{{0, 2'048'000, true}}}) {
    Backwards backwards;
    buffers.step(Sgd{}, runs, backwards);
    CHECK(backwards.tasks_run >= 4 * backwards.workers());
    CHECK(backwards.tasks_run <= 16 * backwards.workers());
  }
}

TEST_CASE("a sweep with scaled gradients agrees with PyTorch") {
  TeamExecutor serial(1);
  const f64 twice_gradients[4][3] = {{1, -4, 2e-3}, {-0.5, 2, 0}, {6, 0.25, -2e-6}, {0, -2, 8}};
  f64 weights[3] = {1, -0.5, 0.25};
  f64 state[6] = {};
  for (Index step = 1; step <= 4; ++step) {
    const detail::Segments all = segments_of({{0, 3, true}}, weights, twice_gradients[step - 1], state, 3);
    detail::cpu::sweep<f64>(AdamW{}, {&all, step, 0.5, &serial});
  }
  // From torch.optim.AdamW 2.13 in float64.
  CHECK_THAT(weights[0], WithinAbs(0.9974826971601451, 1e-15));
  CHECK_THAT(weights[1], WithinAbs(-0.49817958968602777, 1e-15));
  CHECK_THAT(weights[2], WithinAbs(0.2472214675306435, 1e-15));
}

TEST_CASE("a rule without state needs no buffer") {
  TeamExecutor serial(1);
  const f32 gradient = 1;
  f32 weight = 1;
  const detail::Segments all = segments_of<f32>({{0, 1, true}}, &weight, &gradient, nullptr, 0);
  detail::cpu::sweep<f32>(Sgd{.lr = 0.25}, {&all, 1, 1.0, &serial});
  CHECK(weight == 0.75f);
}

TEST_CASE("a segment may be longer than 32 bits count") {
  constexpr Index count = (Index{1} << 32) + 5;
  detail::Segments segments;
  segments.add({.count = count});
  Index total = 0;
  for (Index task = 0; task < segments.tasks(); ++task) {
    for (const detail::Segment& segment : segments.task(task)) total += segment.count;
  }
  CHECK(total == count);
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
  std::vector<Index> counts{1023, 1024, 1025, 65'535, 65'536, 65'537, 300'007};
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
  constexpr Index count = 100'003, repeats = 700;
  const std::vector<f32> values(count, 3);
  detail::Segments segments;
  for (Index i = 0; i < repeats; ++i)
    segments.add({.gradients = reinterpret_cast<const std::byte*>(values.data()), .count = count});
  Backwards backwards;
  CHECK(detail::cpu::square_norm(segments, backwards) == 9.0 * count * repeats);
  CHECK(backwards.tasks_run < segments.tasks());
}
