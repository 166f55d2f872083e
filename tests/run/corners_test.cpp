// Cases that the random graphs seldom reach, or in which their values would not show a fault.
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Vector = Value<f64, Row>;
struct Tap : tg::Dim<"tap", 3> {};
using Along = tg::Window<tg::Slide<Row, Tap>>;

constexpr Vector both_sides(Vector x) {
  return tg::chunked<Row>(x, 2, [&] {
    const Vector y = x * x;
    const Vector before = tg::avg_pool(y, Along{.padding_before = 2});
    return before + tg::avg_pool(y, Along{.padding_after = 2}) + y;
  });
}

TEST_CASE("a tile's halo covers what each of its users reaches") {
  const Tensor<f64, Row> x({6}, {0, 0, 3, 0, 0, 3});
  CHECK_THAT(numbers(tg::bind<both_sides>({.sizes = {tg::size<Row>(6)}})(x)), Near({3, 3, 15, 6, 6, 15}));
}

TEST_CASE("padding that accumulates keeps what its result held") {
  using namespace tg::detail;
  const f64 x[] = {1, 2};
  Numbers sums = {10, 20, 30, 40};
  Nest nest{.loops = {{{4, 0, 4}, {1}, 1}}, .in = {x}, .out = sums.data(), .accumulate = true};
  std::ranges::fill(nest.stored, tg::DType::f64);
  Folding(nest, {{.size = 2, .shift = 1}}, 0).run(cpu::fill_reference<f64>, cpu::copy_reference<f64>);
  CHECK(sums == Numbers{10, 21, 32, 40});
}

constexpr Vector zeroed(Vector x) { return x * 0; }

TEST_CASE("a product with zero keeps its NaN in the forward pass") {
  const Tensor<f64, Row> x({2}, {infinity, 1});
  CHECK_THAT(numbers(tg::bind<zeroed>({.sizes = {tg::size<Row>(2)}})(x)), Near({not_a_number, 0}));
}

// The gradient has to wait through the peak, so it is worth making again, beside a maximum that is small
// enough to keep. Beside f64, the comparison's booleans would be small enough too.
constexpr Value<f32> waiting_mask(Value<f32, Row, Column> x) {
  const auto y = tg::tanh(x);
  const auto mask = tg::grad(tg::sum(tg::max<Column>(y)), y);
  const auto u = tg::exp(x / tg::sum(mask));
  const auto v = tg::tanh(u / tg::sum(u));
  const auto w = tg::exp(v / tg::sum(v));
  return tg::sum(mask * tg::sum((u + v + w) / tg::sum(w)) * x);
}

TEST_CASE("no plan looks for a maximum in another copy of its operand") {
  int plans = 0;
  for (int percent = 15; percent < 100; percent += 10) {
    try {
      const auto program = tg::bind<waiting_mask>(
          {.sizes = {tg::size<Row>(64), tg::size<Column>(32)}, .budget = tg::Budget::percent(percent)});
      CHECK(tg::detail::unsure_searches(tg::detail::BoundAccess::of(program).graph()) == 0);
      ++plans;
    } catch (const tg::Error& error) {
      CHECK_THAT(error.what(), ContainsSubstring("is too small"));
    }
  }
  CHECK(plans > 2);
}

constexpr Value<f64> pooled_shares(Vector x) {
  const auto pooled = tg::max_pool(tg::shard_tensor<Line, P>(x), tg::Window<tg::Slide<Row, Tap, Flat>>{});
  return tg::sum(tg::shard_tensor<Line, S<Flat>>(pooled));
}

TEST_CASE("sharded windows over a Partial scatter it, so that no rank has all of the sum") {
  const tg::Plan plan =
      tg::plan_for<pooled_shares>({.sizes = {tg::size<Row>(1000)}, .mesh = tg::MeshShape("x=4")});
  CHECK(plan.collectives.at(0).kind == "reduce_scatter");
}

struct Scaled {
  BOOST_HANA_DEFINE_STRUCT(Scaled, (Value<f64>, gain), (Value<f64>, seen));
};
constexpr Value<f64> with_statistic(Scaled w) {
  tg::assign(w.seen, w.seen + 1);
  return 3 * w.gain + 4 * w.seen;
}

TEST_CASE("a statistic has no part in the gradient's norm") {
  tg::Weights<Scaled> weights;
  CHECK(tg::bind<with_statistic>(weights, tg::Sgd{}).step().grad_norm == 3);
}

constexpr auto doubled_sums(Vector x) {
  return tg::scan<Row>(x, tg::full<f64>(x, 0),
                       [](auto each, auto sum) { return std::pair(sum + each, 2 * sum); })
      .second;
}

TEST_CASE("the calls of a long scan follow its passes, in each run") {
  auto program = tg::bind<doubled_sums>({.sizes = {tg::size<Row>(9)}});
  CHECK(numbers(program(counting<Row>({9}))) == Numbers{0, 0, 2, 6, 12, 20, 30, 42, 56});
  CHECK(numbers(program(counting<Row>({5}))) == Numbers{0, 0, 2, 6, 12});
}

}  // namespace
