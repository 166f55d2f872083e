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
