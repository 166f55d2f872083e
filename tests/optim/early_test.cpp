// Updates during the backward pass on random training graphs, against the same steps with updates after it.
#include <catch2/catch_test_macros.hpp>

#include "support/random_training.hpp"

using namespace support;

namespace {

struct Coverage {
  int layers = 0, wholes = 0;
};

/// At the least total budget, and at two between that and what keeps all gradients.
void compare(const Graph& graph, tg::Options options, const std::vector<int>& steps, Coverage& coverage) {
  const tg::Optimizer optimizer = optimizer_for(graph);
  const Trained expected = on_mesh(graph, optimizer, options, steps)[0];
  REQUIRE(!expected.plan.updates_early);
  options.total_budget = tg::Budget::least();
  tg::Index least = 0;
  for (int third = 0; third < 3; ++third) {
    CAPTURE(third);
    const tg::Index total = least + (expected.plan.total_bytes - least) * third / 3;
    if (third > 0) options.total_budget = tg::Budget::bytes(total);
    const std::vector<Trained> ranks = on_mesh(graph, optimizer, options, steps);
    if (third == 0) least = ranks[0].plan.total_bytes;
    if (third > 0) CHECK(ranks[0].plan.total_bytes <= total);
    for (const Trained& rank : ranks) CHECK(distance(rank, expected) < rounding);
    coverage.layers += ranks[0].early_layers > 0 ? 1 : 0;
    coverage.wholes += ranks[0].early_wholes > 0 ? 1 : 0;
  }
}

}  // namespace

TEST_CASE("early updates give random graphs the weights that late ones do") {
  Coverage coverage;
  for (unsigned seed = 0; seed < 160 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.dropout = true, .regions = seed % 5 == 0, .calls = seed % 3 == 0 ? 15 : 0};
    const bool one_pass = seed % 4 == 3;
    try {
      compare(training_graph(seed, features),
              {.mesh = tg::MeshShape("x=1"), .clip = one_pass ? 0 : 0.5, .one_pass = one_pass}, {1, 1},
              coverage);
    } catch (const tg::Error& error) {
      CAPTURE(error.what());
      CHECK((features.regions && std::string_view(error.what()).find("chunked") != std::string_view::npos));
    }
  }
  CHECK(coverage.layers > 24 / thinning);
  CHECK(coverage.wholes > 160 / thinning);
}

TEST_CASE("early updates compose with meshes and ZeRO") {
  Coverage coverage;
  for (unsigned seed = 0; seed < 120 / thinning; ++seed) {
    CAPTURE(seed);
    const bool has_sub_meshes = seed % 6 == 5, one_pass = seed % 7 == 3;
    const Graph graph = training_graph(seed, {.dropout = true,
                                              .axes = has_sub_meshes ? 2 : 1 + static_cast<int>(seed % 5 / 3),
                                              .sub_meshes = has_sub_meshes});
    const tg::MeshShape mesh = !has_sub_meshes          ? mesh_for(graph, seed)
                               : graph.axes.size() == 3 ? tg::MeshShape("x=2,y=2,other=2")
                                                        : tg::MeshShape("x=2,y=2");
    compare(
        graph,
        {.mesh = mesh, .zero = static_cast<int>(seed % 4), .clip = one_pass ? 0 : 0.5, .one_pass = one_pass},
        {1, 1}, coverage);
  }
  CHECK(coverage.layers > 16 / thinning);
  CHECK(coverage.wholes > 80 / thinning);
}
