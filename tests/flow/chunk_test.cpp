// Every region that the search accepts, against the unchunked graph.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

namespace {

Region random_region(const Graph& graph, const Flows& flows, std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); };
  const Id node = below(graph.size());
  const int factors = flows.rule(node).factors.size();
  if (factors == 0) return {};
  Id scope = graph[node].scope;
  while (scope != top_scope && below(2) == 0) scope = graph.scopes[scope].parent;
  Marks passable(graph.size());
  const int open_in_ten = 5 + below(7);
  for (char& mark : passable) mark = static_cast<char>(below(10) < open_in_ten);
  return find_region(graph, flows, Units(graph, scope), {node, below(factors)}, passable);
}

}  // namespace

TEST_CASE("random regions, nested ones too, give the unchunked values and gradients") {
  const int windows = GENERATE(10, 60);
  int regions = 0, overlapping = 0;
  for (unsigned seed = 0; seed < (windows > 10 ? 800 : 2000) / thinning; ++seed) {
    CAPTURE(seed, windows);
    std::mt19937 random(seed);
    Graph graph = random_graph(seed, {.windows = windows, .dropout = true});
    fold(graph, true);
    const Outputs expected = run(graph);
    if (seed % 3 == 0) graph = unkept(graph, kept_values(graph));
    for (int round = 0; round < 4; ++round) {
      CAPTURE(round);
      const Flows flows(graph);
      const Region region = random_region(graph, flows, random);
      if (region.members.empty()) continue;
      for (const tg::Index chunk : {1, 2, 3, 16}) {
        REQUIRE(difference(run(with_loop(graph, flows, region, chunk)), expected) < rounding);
      }
      graph = with_loop(graph, flows, region, 1 + static_cast<tg::Index>(random() % 3));
      ++regions;
      overlapping += int{!region.reaches.empty()};
    }
  }
  CHECK(regions > (windows > 10 ? 1200 : 3000) / thinning);
  CHECK(overlapping > 100 / thinning);
}
