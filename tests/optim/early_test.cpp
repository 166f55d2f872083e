// Updates during the backward pass on random training graphs, against the same steps with updates after it.
#include <catch2/catch_test_macros.hpp>

#include "support/random_training.hpp"

using namespace support;
using tg::detail::EarlyPart;

namespace {

/// Whether a scan makes the gradient of a stacked parameter, which few random graphs have.
bool has_layers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const tg::detail::NodeRecord& node) {
    return is_gradient(node) && stacks_passes(graph[node.in[0]]) &&
           !graph.parameters[node.index()].stacks.empty();
  });
}

struct Coverage {
  int layers = 0, wholes = 0, budgets = 0;
};

/// Each seed also has its own mix of a budget, tile loops and one pass.
void compare(unsigned seed, const Graph& graph, tg::Options options, Coverage& coverage) {
  const tg::Optimizer optimizer = optimizer_for(graph);
  options.one_pass = seed % 7 < 2;
  options.clip = options.one_pass ? 0 : 0.5;
  const Trained expected = on_mesh(graph, optimizer, options, {1, 1})[0];
  REQUIRE(!expected.plan.updates_early);
  tg::detail::TileSizes tiles;
  if (seed % 2 == 0) tiles = {.wanted = 64, .least = 8, .run = 8, .row = 8, .call = 1};
  for (const EarlyPart part : {EarlyPart::layers, EarlyPart::all}) {
    if (part == EarlyPart::layers && !has_layers(graph)) continue;
    options.budget = seed % 3 == 0 ? tg::Budget::percent(80) : tg::Budget();
    std::vector<Trained> ranks;
    try {
      ranks = on_mesh(graph, optimizer, options, {1, 1}, tiles, part);
    } catch (const tg::OverBudget&) {
      continue;
    }
    for (const Trained& rank : ranks) CHECK(distance(rank, expected) < rounding);
    coverage.layers += ranks[0].early_layers > 0 ? 1 : 0;
    coverage.wholes += ranks[0].early_wholes > 0 ? 1 : 0;
    coverage.budgets += ranks[0].plan.updates_early && seed % 3 == 0 ? 1 : 0;
  }
}

}  // namespace

TEST_CASE("early updates give random graphs the weights that late ones do") {
  Coverage coverage;
  for (unsigned seed = 0; seed < 1200 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = training_graph(seed, {.dropout = true, .calls = seed % 5 == 0 ? 15 : 0});
    if (seed % 11 == 0 || has_layers(graph)) compare(seed, graph, {.mesh = tg::MeshShape("x=1")}, coverage);
  }
  CHECK(coverage.layers > (thinning == 1 ? 80 : 4));  // they are rare, and rarer in the first seeds
  CHECK(coverage.wholes > 80 / thinning);
  CHECK(coverage.budgets > 24 / thinning);
}

TEST_CASE("early updates compose with meshes and ZeRO") {
  Coverage coverage;
  for (unsigned seed = 0; seed < 1200 / thinning; ++seed) {
    CAPTURE(seed);
    const bool has_sub_meshes = seed % 5 == 4;
    const Graph graph =
        training_graph(seed, {.dropout = true, .axes = seed % 5 < 2 ? 1 : 2, .sub_meshes = has_sub_meshes});
    if (seed % 11 != 0 && !has_layers(graph)) continue;
    tg::MeshShape mesh = has_sub_meshes ? tg::MeshShape("x=2,y=2") : mesh_for(graph, seed);
    if (has_sub_meshes && graph.axes.size() == 3)
      mesh = tg::MeshShape("x=2,y=2,other=2").with_ranks("other", {3, 1});
    compare(seed, graph, {.mesh = mesh, .zero = static_cast<int>(seed / 2 % 4)}, coverage);
  }
  CHECK(coverage.layers > 40 / thinning);
  CHECK(coverage.wholes > 80 / thinning);
}

TEST_CASE("random graphs train as ever in a total that has no room for their gradients") {
  int early = 0;
  for (unsigned seed = 0; seed < 16 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_training_graph(seed, {.dropout = true});
    const Trained expected = train(graph, optimizer_for(graph), {.clip = 0.5}, {1, 1}),
                  found = train(graph, optimizer_for(graph),
                                {.total_budget = tg::Budget::least(), .clip = 0.5}, {1, 1});
    CHECK(distance(found, expected) < rounding);
    CHECK(found.plan.total_bytes < expected.plan.total_bytes);
    early += found.plan.updates_early ? 1 : 0;
  }
  CHECK(early >= 8 / thinning);
}

TEST_CASE("a batch of weight 0 gives the step's loss, with no backward pass") {
  for (unsigned seed = 0; seed < 200 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_training_graph(seed, {.dropout = true});
    const tg::Options options{.sizes = random_graph_sizes(), .threads = 1};
    const auto weights = tg::detail::make_weights(graph, options);
    weights->randomize(seed, 0.5);
    const tg::Optimizer optimizer = tg::Sgd{};
    tg::detail::Bound bound(graph, {tg::detail::cpu::all_kernels()}, weights, options, &optimizer,
                            {.wanted = 64, .least = 8, .run = 8, .call = 0});
    const double loss = bound.train({}, 0, false).loss;
    CHECK(bound.train({}).loss == loss);
  }
}
