// Random graphs on the meshes that a search chooses and with their sequence sharded, against one rank.
#include <catch2/catch_test_macros.hpp>

#include "support/random_training.hpp"

using namespace support;

namespace {

/// Tensors this small are worth splitting only if ranks are slow and links are fast.
tg::Machines slow_ranks(unsigned seed) {
  return {.flops = 1e3, .memory_bandwidth = 1e4, .within_node = {seed % 2 == 0 ? 1e9 : 1e5, 1e-6}};
}

}  // namespace

TEST_CASE("chosen meshes train random graphs as one rank does") {
  int cutting = 0;
  for (unsigned seed = 0; seed < 120 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_training_graph(
        seed, {.dropout = seed % 4 == 0, .axes = seed % 3 == 0 ? 1 : 0, .calls = seed % 5 == 0 ? 15 : 0});
    const tg::Optimizer optimizer = optimizer_for(graph);
    tg::Options options{.mesh = tg::MeshShape("auto=" + std::to_string(2 + seed / 2 % 3)),
                        .machines = slow_ranks(seed),
                        .clip = 0.5};
    const tg::Plan plan = plan_of(graph, &optimizer, options);
    CAPTURE(plan.search);
    options.mesh = plan.mesh;
    const Trained alone = train(graph, optimizer, {.clip = 0.5}, {1, 2});
    for (const Trained& trained : on_mesh(graph, optimizer, options, {1, 2})) {
      REQUIRE(distance(trained, alone) < rounding);
      REQUIRE(trained.plan.seconds == plan.seconds);
    }
    cutting += plan.search.find("shard_tensor") != std::string::npos ? 1 : 0;
  }
  CHECK(cutting > 80 / thinning);
}

TEST_CASE("chosen meshes, and cp, give random graphs' values and gradients") {
  int with_sequence = 0;
  for (unsigned seed = 0; seed < 240 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = seed % 3 == 0 ? 1 : 0, .calls = 25};
    const Graph graph = random_graph(seed, features);
    tg::Options options{.mesh = tg::MeshShape(graph.axes.empty() ? "cp=3" : "x=2,cp=2"),
                        .machines = slow_ranks(seed / 4)};
    if (seed % 4 == 0)
      options.mesh =
          plan_of(graph, nullptr, {.mesh = tg::MeshShape("auto=3"), .machines = options.machines}).mesh;
    const Outputs expected = run_eagerly(seed, features);
    std::vector<double> differences(static_cast<std::size_t>(options.mesh.ranks()));
    try {
      tg::run_ranks(static_cast<int>(options.mesh.ranks()), [&](tg::Communicator& ranks) {
        tg::Options own = options;
        own.communicator = &ranks;
        differences[static_cast<std::size_t>(ranks.rank())] = difference(run(graph, own), expected);
      });
    } catch (const tg::Error& error) {
      CAPTURE(error.what());
      REQUIRE(std::string(error.what()).find("has no attention") != std::string::npos);
      continue;
    }
    REQUIRE(std::ranges::max(differences) < rounding);
    with_sequence += seed % 4 == 0 ? 0 : 1;
  }
  CHECK(with_sequence > 50 / thinning);
}
