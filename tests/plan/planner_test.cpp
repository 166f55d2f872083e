// Budgets: that they hold, that the values do not change, and that a refusal names one that works.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/heap.hpp"
#include "support/random_graph.hpp"

using Catch::Matchers::ContainsSubstring;
using support::heap_use_of;
using tg::Budget, tg::f32, tg::Index, tg::Value;

namespace {

/// The figure in a refusal, or 0 if `attempt` is not refused.
Index least_named_by(const auto& attempt) {
  try {
    attempt();
  } catch (const tg::Error& error) {
    const std::string message = error.what();
    REQUIRE_THAT(message, ContainsSubstring("is too small") && ContainsSubstring("at node "));
    return std::stoll(message.substr(message.find('(') + 1));
  }
  return 0;
}

struct Seq : tg::Dim<"seq"> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Embed : tg::Dim<"embed", 16> {};
struct Hidden : tg::Dim<"hidden", 256> {};
struct Layer : tg::Dim<"layer", 4> {};
using Stream = Value<f32, Seq, Embed>;

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Embed, Hidden>, up), (Value<f32, Hidden, Embed>, down));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Stacked<Layer, Block>, blocks));
};

constexpr Value<f32> loss(Net w, Stream first) {
  const Stream last = tg::repeat(w.blocks, first, [](Block block, Stream x) -> Stream {
    const auto keys = tg::rename<Seq, Key>(x);
    x = x + tg::attention<Embed, Key>(x, keys, keys, tg::causal_mask<Seq, Key>(x));
    return x + tg::contract<Hidden>(tg::tanh(tg::contract<Embed>(x, block.up)), block.down);
  });
  return tg::mean(last * last);
}

constexpr Value<f32> outer(Value<f32, Seq> x, Value<f32, Hidden> y) {
  return tg::sum(tg::max<Hidden>(x * y));
}

}  // namespace

TEST_CASE("random graphs keep their values under a budget, and the least budget named works") {
  int met = 0;
  for (unsigned seed = 0; seed < 300 / support::thinning; ++seed) {
    CAPTURE(seed);
    tg::detail::Graph graph = support::random_graph(seed, {.dropout = true, .regions = seed % 4 == 0});
    // Nested regions over one dimension would be refused, whatever the budget.
    const auto nested = [](const tg::detail::ForcedRegion& region) {
      return region.parent != tg::detail::none;
    };
    if (std::ranges::any_of(graph.regions, nested)) graph = support::random_graph(seed, {.dropout = true});
    tg::Plan plain;
    const support::Outputs expected = support::run(graph, {}, &plain);
    const Index least = least_named_by([&] { support::run(graph, {.budget = Budget::bytes(1)}); });
    REQUIRE(least > 0);
    met += least < plain.activation_bytes ? 1 : 0;
    for (const Index budget : {least, (least + plain.activation_bytes) / 2}) {
      tg::Plan plan;
      support::Outputs outputs;
      const auto heap =
          heap_use_of([&] { outputs = support::run(graph, {.budget = Budget::bytes(budget)}, &plan); });
      REQUIRE(support::difference(outputs, expected) < support::rounding);
      REQUIRE(heap.aligned_bytes <= plan.activation_bytes);
      REQUIRE(plan.activation_bytes <= budget);
    }
  }
  CHECK(met > 100 / support::thinning);
}

TEST_CASE("training under a budget takes what it planned, and a step allocates nothing") {
  tg::Tensor<f32, Seq, Embed> x({300, 16});
  for (std::size_t i = 0; i < x.values().size(); ++i) x.values()[i] = tg::detail::random_unit(1, i) - 0.5F;
  const tg::TensorView<const f32, Seq, Embed> shorter({77, 16}, x.values().first(77 * 16));
  const auto train = [&](Budget budget) {
    tg::Weights<Net> weights;
    weights.randomize(1, 0.05);
    std::optional<tg::Trainer<loss>> trainer;
    const tg::Options options{.sizes = {tg::size<Seq>(300)}, .budget = budget, .threads = 1};
    const auto bound = heap_use_of([&] { trainer.emplace(weights, tg::Sgd{.lr = 0.1}, options); });
    const tg::Plan& plan = trainer->plan();
    CHECK(bound.aligned_bytes == plan.activation_bytes);
    CHECK(plan.activation_bytes <= budget.limit(plan.unchunked_activation_bytes));
    tg::StepResult result;
    CHECK(heap_use_of([&] {
            trainer->step(x);
            trainer->step(shorter);
            result = trainer->step(x);
          }).calls == 0);
    return std::pair{result, trainer->explain()};
  };
  const auto [expected, plain] = train({});
  CHECK_THAT(plain, !ContainsSubstring("loop over") && ContainsSubstring("extra work: 0%"));
  for (const double percent : {50, 20, 5}) {
    CAPTURE(percent);
    const auto [result, explanation] = train(Budget::percent(percent));
    CHECK(std::abs(result.loss / expected.loss - 1) < 1e-5);
    CHECK(std::abs(result.grad_norm / expected.grad_norm - 1) < 1e-5);
    CHECK_THAT(explanation, ContainsSubstring("peak before") && ContainsSubstring("made again"));
    if (percent == 5) CHECK_THAT(explanation, ContainsSubstring("loop over seq by "));
  }
}

TEST_CASE("the planner takes the largest chunk that fits") {
  // Each row of the product takes 1 KiB, beside a few cache lines for the maxima and their sum.
  const auto [budget, chunk] =
      GENERATE(table<Index, int>({{7 * 1024, 6}, {7 * 1024 + 512, 7}, {15 * 1024, 14}}));
  const auto program = tg::bind<outer>({.sizes = {tg::size<Seq>(42)}, .budget = Budget::bytes(budget)});
  CHECK_THAT(program.explain(), ContainsSubstring(tg::detail::text("loop over seq by ", chunk, " of 42")));
}
