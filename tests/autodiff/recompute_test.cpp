// Each way of making a value again, against the graph that keeps it.
#include <catch2/catch_test_macros.hpp>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

TEST_CASE("a backward scan gives the same gradients whatever it keeps, with dropout too") {
  int dropped = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Graph graph = random_graph(seed, {.dropout = true});
    const Outputs expected = run(graph);
    REQUIRE(difference(run(unkept(graph, kept_values(graph))), expected) < rounding);
    for (int round = 0; round < 4; ++round) {
      const Table<Id> kept = kept_values(graph);
      const auto* value = std::ranges::find_if(kept, [&](Id id) { return id != none && is_pure(graph[id]); });
      if (value == kept.end()) break;
      graph = unkept(graph, kept, *value);
      REQUIRE(difference(run(graph), expected) < rounding);
      ++dropped;
    }
  }
  CHECK(dropped > 100);
}

TEST_CASE("any value can be made again after any later node") {
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true});
    const Id value = static_cast<Id>(random_bits(seed, 0) % static_cast<unsigned>(graph.size()));
    const Id time = value + static_cast<Id>(random_bits(seed, 1) % 8);
    REQUIRE(difference(run(Remaking(graph, value, Marks(graph.size())).after(time)), run(graph)) < rounding);
  }
}
