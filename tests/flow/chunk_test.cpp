// Every region that the search accepts, against the unchunked graph.
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

namespace {

Region random_region(const Graph& graph, const Flows& flows, std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); };
  const Id node = below(graph.size());
  if (graph[node].shape.empty()) return {};
  Id scope = graph[node].scope;
  while (scope != top_scope && below(2) == 0) scope = graph.scopes[scope].parent;
  Marks passable(graph.size());
  const int open_in_ten = 5 + below(7);
  for (char& mark : passable) mark = static_cast<char>(below(10) < open_in_ten);
  return find_region(graph, flows, {node, below(graph[node].shape.size()), scope}, passable);
}

}  // namespace

TEST_CASE("random regions, nested ones too, give the unchunked values and gradients") {
  int regions = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Graph graph = random_graph(seed, {.dropout = true});
    fold(graph, {}, true);
    const Outputs expected = run(graph);
    if (seed % 3 == 0) graph = recomputed(graph, Recompute::all);
    for (int round = 0; round < 5; ++round) {
      CAPTURE(round);
      const Flows flows(graph);
      const Region region = random_region(graph, flows, random);
      if (region.members.empty()) continue;
      graph = chunked(graph, flows, region, 1 + static_cast<tg::Index>(random() % 4));
      verify(graph);
      REQUIRE(difference(run(graph), expected) < rounding);
      ++regions;
    }
  }
  CHECK(regions > 4000);
}
