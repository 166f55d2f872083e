// Tile loops: that they keep the values, on any number of threads and ranks, and keep to the budget.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "support/heap.hpp"
#include "support/random_graph.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace tg::detail;
using support::difference, support::rounding;
using tg::f32, tg::i64, tg::Index, tg::Value;

namespace {

/// So that the random graphs' tensors count as large.
constexpr TileSizes minute{.wanted = 128, .least = 16, .run = 8, .call = 0};

struct Batch : tg::Dim<"batch"> {};
struct Seq : tg::Dim<"seq", 48> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Word : tg::Dim<"word", 40> {};
struct Embed : tg::Dim<"embed", 16> {};
struct Hidden : tg::Dim<"hidden", 96> {};
struct Layer : tg::Dim<"layer", 2> {};
using Stream = Value<f32, Batch, Seq, Embed>;

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Embed, Hidden>, up), (Value<f32, Hidden>, bias),
                           (Value<f32, Hidden, Embed>, down));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Word, Embed>, words), (tg::Stacked<Layer, Block>, blocks));
};

constexpr Value<f32> loss(Net w, Value<i64, Batch, Seq> tokens) {
  const Stream last =
      tg::repeat(w.blocks, tg::gather<Word>(w.words, tokens), [](Block block, Stream x) -> Stream {
        const auto keys = tg::rename<Seq, Key>(x);
        x = x + tg::attention<Embed, Key>(x, keys, keys, tg::causal_mask<Seq, Key>(x));
        return x + tg::contract<Hidden>(tg::tanh(tg::contract<Embed>(x, block.up) + block.bias), block.down);
      });
  return tg::cross_entropy<Word>(tg::contract<Embed>(last, w.words), tokens);
}

constexpr Index most = 37;

tg::Tensor<i64, Batch, Seq> tokens_of(Index batch) {
  tg::Tensor<i64, Batch, Seq> tokens({batch, 48});
  for (i64 place = 0; i64 & token : tokens.values()) token = 7 * place++ % 40;
  return tokens;
}

struct Training {
  explicit Training(tg::Options options) {
    weights.randomize(1, 0.2);
    options.sizes = {tg::size<Batch>(most)};
    trainer.emplace(weights, tg::Sgd{.lr = 0.1}, options);
  }

  /// The loss and the gradient's norm of a step at each of several sizes.
  support::Outputs steps() {
    support::Outputs outputs;
    for (const Index batch : {most, Index{1}, Index{9}, most}) {
      const auto tokens = tokens_of(batch);
      tg::StepResult result;
      CHECK(support::heap_use_of([&] { result = trainer->step(tokens); }).calls == 0);
      outputs.push_back({result.loss, result.grad_norm});
    }
    return outputs;
  }

  tg::Weights<Net> weights;
  std::optional<tg::Trainer<loss>> trainer;
};

}  // namespace

TEST_CASE("any region keeps its values as a tile loop, to the bit on any number of threads") {
  int loops = 0;
  for (unsigned seed = 0; seed < 600 / support::thinning; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); };
    Graph graph = support::random_graph(seed, {.dropout = true});
    fold(graph, true);
    const Flows flows(graph);
    const Id node = below(graph.size());
    if (flows.rule(node).factors.empty()) continue;
    const Region region =
        find_region(graph, flows, Units(graph, seed % 2 == 0 ? top_scope : graph[node].scope),
                    {node, below(flows.rule(node).factors.size())}, Marks(graph.size(), true));
    if (region.members.empty()) continue;
    Graph tiled = with_loop(graph, flows, region, 1 + below(2));
    tiled.scopes[tiled.scopes.size() - 1].tiles = true;
    const support::Outputs alone = support::run(tiled);
    REQUIRE(difference(alone, support::run(graph)) < rounding);
    REQUIRE(support::run(tiled, {.threads = 2}) == alone);
    ++loops;
  }
  CHECK(loops > 200 / support::thinning);
}

TEST_CASE("the tile loops that bind finds keep the values and the budget") {
  int tiled = 0;
  for (unsigned seed = 0; seed < 300 / support::thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = support::random_graph(seed, {.dropout = true});
    tg::Plan plain, plan;
    const support::Outputs expected =
        support::run(graph, {.threads = 2, .fuse_kernels = false}, &plain, minute);
    REQUIRE_THAT(plain.summary, !ContainsSubstring("tiles of"));
    const tg::Budget budget = seed % 2 == 0 ? tg::Budget() : tg::Budget::bytes(plain.activation_bytes);
    REQUIRE(difference(support::run(graph, {.budget = budget, .threads = 2}, &plan, minute), expected) <
            rounding);
    REQUIRE(plan.activation_bytes <= budget.limit(0));
    tiled += plan.summary.find("tiles of") != std::string::npos ? 1 : 0;
  }
  CHECK(tiled > 150 / support::thinning);
}

TEST_CASE("tile loops keep the results of sharded training with micro-batches") {
  for (unsigned seed = 0; seed < 120 / support::thinning; ++seed) {
    CAPTURE(seed);
    Graph graph = support::random_training_graph(seed, {.dropout = true, .axes = 1});
    if (graph.axes.empty()) mesh_in(graph, {{"x"}});
    support::Trained found[2][2];
    tg::run_ranks(2, [&](tg::Communicator& ranks) {
      for (const bool fuses : {false, true}) {
        const tg::Options options{
            .communicator = &ranks, .fuse_kernels = fuses, .zero = static_cast<int>(seed % 4)};
        found[ranks.rank()][fuses ? 1 : 0] =
            support::train(graph, tg::Momentum{.lr = 0.05}, options, {1, 2}, minute);
      }
    });
    for (const auto& [plain, tiled] : found) {
      REQUIRE(difference(tiled.results, plain.results) < rounding);
      REQUIRE(difference(tiled.weights, plain.weights) < rounding);
    }
  }
}

TEST_CASE("a small model's whole step is one tile loop, at any size up to the bound") {
  Training plain({.threads = 1, .fuse_kernels = false}), alone({.threads = 1});
  CHECK_THAT(alone.trainer->text(),
             ContainsSubstring("for batch, in tiles of") && ContainsSubstring("\n  for layer, reversed"));
  CHECK(alone.trainer->plan().activation_bytes < plain.trainer->plan().activation_bytes / 2);
  const support::Outputs expected = alone.steps();
  CHECK(difference(expected, plain.steps()) < 1e-5);
  for (const int threads : {2, 3, 7}) CHECK(Training({.threads = threads}).steps() == expected);
}

TEST_CASE("bad data in several tiles gives the first one's error, and leaves the weights") {
  Training training({.threads = 2});
  auto tokens = tokens_of(most);
  tokens.values()[48 * 12] = 41;
  tokens.values()[48 * 20] = 42;
  for (int round = 0; round < 20; ++round)
    CHECK_THROWS_WITH(training.trainer->step(tokens), ContainsSubstring("index 41"));
  CHECK(training.steps() == Training({.threads = 2}).steps());
}
