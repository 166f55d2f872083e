// The ops that have static kernels of their own, a struct as a result, and what a static trainer shows.
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Lane : tg::Dim<"lane", 3> {};
struct Item : tg::Dim<"item", 9> {};
struct Twice : tg::Dim<"twice", 18> {};
using Table = Value<f32, Lane, Item>;

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (std::array<Value<f32, Item>, 2>, gains));
};

constexpr auto loss(Net w, Table x) {
  const auto [sorted, order] = tg::sort<Item>(x * w.gains[0], tg::Order::descending);
  const auto sums = tg::cumsum<Item>(tg::softplus(sorted)) * w.gains[1];
  const auto wide = tg::interpolate<Item, Twice>(sums) + tg::pad<Item, Twice>(tg::round(x * 3), 4, 5, 0.5);
  const auto counts = tg::scatter_add<Lane, Item>(
      tg::full<i64>(x, 1), tg::take<Lane>(order, 0) / tg::argmax<Item>(tg::iota<Item>(x) % 4));
  return std::tuple{tg::mean(wide * tg::prod<Item>(tg::pow(2, x))) + tg::mean(tg::randn<f32, Item>(x)),
                    counts, order};
}

constexpr auto slopes(Net w, Table x) {
  return std::tuple{tg::grad(tg::sum(x * w.gains[1]), w), tg::rand<f32, Lane>(x)};
}

TEST_CASE("the everyday ops, further results and gradients are the same in a static trainer", "[static]") {
  const auto x = sample<f32, Lane, Item>({3, 9});
  tg::Weights<Net> weights, same;
  for (tg::Weights<Net>* each : {&weights, &same}) {
    for (const std::string& name : each->names()) each->at(name).randomize(1, 1);
  }
  auto trainer = tg::bind<loss>(weights, tg::Sgd{}, {.seed = 5});
  auto fixed = tg::bind_static<loss, tg::no_budget, "*.1">(same, tg::Sgd{}, {.seed = 5});
  trainer.step(x, 3);
  fixed.step(x, 3);
  CHECK_THAT(numbers(fixed.results()), Near(numbers(trainer.results()), 1e-5));
  const auto gradient = fixed.gradient<"gains.0">();
  CHECK_THAT(Numbers(gradient.begin(), gradient.end()), Near(numbers(trainer.gradient("gains.0")), 1e-5));
  CHECK(same.at("gains.1").values() != weights.at("gains.1").values());

  auto program = tg::bind<slopes>(weights, {.seed = 2});
  auto fixed_program = tg::bind_static<slopes>(weights);
  fixed_program.seed(2);
  for (int run = 0; run < 2; ++run) {
    const auto [expected, drawn] = program(x);
    const auto [found, drawn_too] = fixed_program(x);
    const auto values = found.at<"gains.1">();
    CHECK_THAT(Numbers(values.begin(), values.end()), Near(numbers(expected.at("gains.1")), 1e-6));
    CHECK(numbers(drawn_too) == numbers(drawn));
  }
}

}  // namespace
