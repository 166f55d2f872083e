// A planned graph, whose values share and overwrite memory, against eager calls, which share none.
#include <catch2/catch_test_macros.hpp>

#include "support/random_graph.hpp"

using namespace support;
using namespace tg::detail;

TEST_CASE("random graphs give their eager values and gradients") {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    REQUIRE(difference(run(random_graph(seed, {})), run_eagerly(seed, {})) < rounding);
  }
}

TEST_CASE("recomputation changes no value, with dropout too") {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    const Graph graph = random_graph(seed, {.dropout = true});
    const Outputs expected = run(graph);
    for (const Recompute level : {Recompute::cheap, Recompute::all}) {
      REQUIRE(difference(run(recomputed(graph, level)), expected) < rounding);
    }
  }
}
