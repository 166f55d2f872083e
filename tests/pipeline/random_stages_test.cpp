// Random graphs in stages, against the same graphs on one rank.
#include <catch2/catch_test_macros.hpp>

#include "support/random_training.hpp"

using namespace support;

namespace {

bool says(const tg::Error& error, const char* words) {
  return std::string(error.what()).find(words) != std::string::npos;
}

}  // namespace

TEST_CASE("pipelines train random graphs as one rank does, with other axes, ZeRO and budgets") {
  int staged = 0, interleaved = 0, budgeted = 0;
  for (unsigned seed = 0; seed < 1600 / thinning; ++seed) {
    CAPTURE(seed);
    const int axes = static_cast<int>(seed % 3);
    const Graph graph = random_training_graph(
        seed,
        {.dropout = seed % 4 == 0, .regions = seed % 7 == 0, .axes = axes, .calls = seed % 5 == 0 ? 15 : 0});
    if (std::ranges::none_of(graph.nodes, tg::detail::enters_loop)) continue;
    const tg::Optimizer optimizer = optimizer_for(graph);
    const std::string mesh =
        std::string(seed % 2 == 0 ? "pp=2" : "pp=3") + (graph.axes.empty()       ? ""
                                                        : graph.axes.size() == 1 ? ",x=2"
                                                                                 : ",x=2,y=2");
    tg::Options options{.mesh = tg::MeshShape(mesh),
                        .machines = {.flops = 1e3},
                        .threads = seed % 11 == 0 ? 2 : 1,
                        .zero = static_cast<int>(seed / 3 % 4),
                        .clip = 0.5};
    if (seed % 8 == 2) options.mesh = options.mesh.with_stages({1, 2});
    if (seed % 5 != 1) options.mesh = options.mesh.with_micro_batches(2 + seed % 4);
    if (seed % 6 == 1) options.budget = tg::Budget::percent(90);
    try {
      const Trained alone = train(graph, optimizer, {.clip = 0.5}, {1, 2});
      const std::vector<Trained> all = on_mesh(graph, optimizer, options, {1, 2});
      for (const Trained& trained : all) REQUIRE(distance(trained, alone) < rounding);
      ++staged;
      interleaved += all[0].plan.micro_batches > 1 ? 1 : 0;
      budgeted += options.budget.is_set() ? 1 : 0;
    } catch (const tg::Error& error) {
      CAPTURE(error.what());
      REQUIRE((says(error, "the model has none") || says(error, "is too small") ||
               says(error, "cannot be chunked")));
    }
  }
  CHECK(staged > 200 / thinning);
  CHECK(interleaved > 30 / thinning);
  CHECK(budgeted > 20 / thinning);
}
