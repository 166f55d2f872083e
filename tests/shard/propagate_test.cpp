// Propagated programs on thread ranks, against the same model on one rank.
#include <catch2/catch_test_macros.hpp>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

namespace {

/// Returns the worst difference of any rank.
double on_mesh(const Graph& graph, const tg::MeshShape& shape, const Outputs& expected,
               tg::Budget budget = {}) {
  const tg::Index count = shape.ranks() / (shape.axes().contains("other") ? shape.axes().at("other") : 1);
  std::vector<double> differences(static_cast<std::size_t>(count));
  tg::run_ranks(static_cast<int>(count), [&](tg::Communicator& ranks) {
    differences[static_cast<std::size_t>(ranks.rank())] =
        difference(run(graph, {.budget = budget, .mesh = shape, .communicator = &ranks}), expected);
  });
  return std::ranges::max(differences);
}

}  // namespace

TEST_CASE("random annotations give the one-rank values and gradients") {
  const char* meshes[] = {"x=2",         "x=2,y=2", "x=2,y=1,z=2", "x=3", "x=1,y=3",
                          "x=2,y=2,z=2", "x=4",     "x=3,y=2",     "z=3"};
  int annotated = 0;
  for (unsigned seed = 0; seed < 2200 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = 1 + static_cast<int>(seed % 3)};
    const Graph graph = random_graph(seed, features);
    if (graph.axes.empty()) continue;
    REQUIRE(on_mesh(graph, tg::MeshShape(meshes[seed % 9]), run_eagerly(seed, features)) < rounding);
    ++annotated;
  }
  CHECK(annotated >= 2000 / thinning);
}

// The dimensions have 2 to 12 indices and windows span up to 7, so many halos cover several shards, and empty
// ones.
TEST_CASE("windows along sharded dimensions give the one-rank values and gradients, in chunks too") {
  const char* meshes[] = {"x=2", "x=2,y=2", "x=3", "x=3,y=2", "x=5", "x=1,y=4"};
  int with_halos = 0, with_tiles = 0;
  for (unsigned seed = 0; seed < 600 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.windows = 50, .axes = 1 + static_cast<int>(seed % 2)};
    const Graph graph = random_graph(seed, features);
    if (graph.axes.empty()) continue;
    const tg::MeshShape shape(meshes[seed % 6]);
    const Outputs expected = run_eagerly(seed, features);
    REQUIRE(on_mesh(graph, shape, expected) < rounding);
    if (std::ranges::none_of(distributed(graph).nodes, fills_halos)) continue;
    ++with_halos;
    if (seed % 5 > 1) continue;
    try {
      const double gap = on_mesh(graph, shape, expected, tg::Budget::percent(70));
      REQUIRE(gap < rounding);
      ++with_tiles;
    } catch (const tg::Error& error) {
      REQUIRE(std::string(error.what()).find("is too small") != std::string::npos);
    }
  }
  CHECK(with_halos >= 301 / thinning);
  CHECK(with_tiles > 30 / thinning);
}

TEST_CASE("values may move between sub-meshes, and to a mesh of other ranks") {
  for (unsigned seed = 0; seed < 600 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = 2, .sub_meshes = true};
    const Graph graph = random_graph(seed, features);
    if (graph.axes.empty()) continue;
    tg::MeshShape shape(graph.axes.size() == 3 ? "x=2,y=3,other=3" : "x=2,y=3");
    if (graph.axes.size() == 3) shape = shape.with_ranks("other", {4, 1, 2});
    if (seed % 2 == 0) shape = shape.with_ranks("x", {3, 5, 0, 2, 1, 4});
    const Outputs expected = run_eagerly(seed, features);
    REQUIRE(on_mesh(graph, shape, expected) < rounding);
    if (seed % 8 != 0) continue;
    try {
      const double gap = on_mesh(graph, shape, expected, tg::Budget::percent(80));
      REQUIRE(gap < rounding);
    } catch (const tg::Error& error) {
      REQUIRE(std::string(error.what()).find("is too small") != std::string::npos);
    }
  }
}

TEST_CASE("dropout does not depend on the mesh") {
  for (unsigned seed = 0; seed < 200 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true, .axes = 1});
    if (!graph.axes.empty()) REQUIRE(on_mesh(graph, tg::MeshShape("x=3"), run(graph)) < rounding);
  }
}

TEST_CASE("a budget composes with a mesh") {
  int met = 0;
  for (unsigned seed = 0; seed < 150 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true, .axes = 1});
    if (graph.axes.empty()) continue;
    try {
      const double gap = on_mesh(graph, tg::MeshShape("x=3"), run(graph), tg::Budget::percent(70));
      REQUIRE(gap < rounding);
      ++met;
    } catch (const tg::Error& error) {
      REQUIRE(std::string(error.what()).find("is too small") != std::string::npos);
    }
  }
  CHECK(met > 10 / thinning);
}
