// Random models of the composed ops give the values of their eager run: fused, in tiles, under a budget and
// in shards.
#include <catch2/catch_test_macros.hpp>

#include "support/random_graph.hpp"

namespace {

using namespace support;

TEST_CASE("random models of the everyday ops keep their values in chunks, tiles and shards") {
  int chunked = 0;
  for (unsigned seed = 0; seed < 240 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = 2, .everyday = 40};
    const tg::detail::Graph graph = random_graph(seed, features);
    const Outputs expected = run_eagerly(seed, features);
    tg::Plan plain, least;
    REQUIRE(difference(run(graph, {.fuse_kernels = false}, &plain), expected) < rounding);
    REQUIRE(difference(run(graph, {.threads = 2}, nullptr,
                           {.wanted = 128, .least = 16, .run = 8, .row = 0, .call = 0}),
                       expected) < rounding);

    tg::Index budget = 1;
    try {
      run(graph, {.budget = tg::Budget::bytes(budget)});
    } catch (const tg::Error& error) {
      const std::string message = error.what();
      budget = std::stoll(message.substr(message.find('(') + 1));
    }
    REQUIRE(difference(run(graph, {.budget = tg::Budget::bytes(budget)}, &least), expected) < rounding);
    chunked += int{least.activation_bytes < plain.activation_bytes};

    if (graph.axes.empty()) continue;
    const tg::MeshShape mesh(seed % 2 == 0 ? "x=2,y=2" : "x=3,y=1");
    std::vector<double> differences(static_cast<std::size_t>(mesh.ranks()), 1);
    tg::run_ranks(static_cast<int>(mesh.ranks()), [&](tg::Communicator& ranks) {
      differences[static_cast<std::size_t>(ranks.rank())] =
          difference(run(graph, {.mesh = mesh, .communicator = &ranks}), expected);
    });
    REQUIRE(std::ranges::max(differences) < rounding);
  }
  // Half of all have something to chunk. The share of a thinned sample varies more.
  CHECK(chunked > (thinning == 1 ? 120 : 80 / thinning));
}

}  // namespace
