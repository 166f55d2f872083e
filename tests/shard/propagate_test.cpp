// Propagated programs on thread ranks, against the same model on one rank.
#include <catch2/catch_test_macros.hpp>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

namespace {

/// Returns the worst difference of any rank.
double on_mesh(const Graph& graph, const std::string& mesh, const Outputs& expected, tg::Budget budget = {}) {
  const tg::MeshShape shape(mesh);
  std::vector<double> differences(static_cast<std::size_t>(shape.ranks()));
  tg::run_ranks(static_cast<int>(shape.ranks()), [&](tg::Communicator& ranks) {
    differences[static_cast<std::size_t>(ranks.rank())] =
        difference(run(graph, {.budget = budget, .mesh = shape, .communicator = &ranks}), expected);
  });
  return std::ranges::max(differences);
}

}  // namespace

TEST_CASE("random annotations give the one-rank values and gradients") {
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = 1 + static_cast<int>(seed % 2)};
    const Graph graph = random_graph(seed, features);
    if (graph.axes.empty()) continue;
    const char* meshes[] = {"x=2", "x=2,y=2", "x=3", "x=1,y=3", "x=4", "x=3,y=2"};
    REQUIRE(on_mesh(graph, meshes[seed % 6], run_eagerly(seed, features)) < rounding);
  }
}

TEST_CASE("dropout does not depend on the mesh") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true, .axes = 1});
    if (!graph.axes.empty()) REQUIRE(on_mesh(graph, "x=3", run(graph)) < rounding);
  }
}

TEST_CASE("a budget composes with a mesh") {
  int met = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true, .axes = 1});
    if (graph.axes.empty()) continue;
    try {
      const double gap = on_mesh(graph, "x=3", run(graph), tg::Budget::percent(70));
      REQUIRE(gap < rounding);
      ++met;
    } catch (const tg::Error& error) {
      REQUIRE(std::string(error.what()).find("is too small") != std::string::npos);
    }
  }
  CHECK(met > 10);
}
