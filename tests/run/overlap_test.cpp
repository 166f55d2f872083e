// Collectives that go on beside the kernels change no bit, and take their buffers from the budget.
#include <catch2/catch_test_macros.hpp>

#include "support/heap.hpp"
#include "support/random_training.hpp"
#include "support/small_model.hpp"

namespace {

bool says(const std::string& explanation, const char* words) {
  return explanation.find(words) != std::string::npos;
}

}  // namespace

TEST_CASE("overlapped collectives give the bits of plain ones on random graphs") {
  using namespace support;
  int reducing = 0, fetching = 0;
  for (unsigned seed = 0; seed < 400 / thinning; ++seed) {
    CAPTURE(seed);
    const Graph graph = training_graph(seed, {.axes = 1 + static_cast<int>(seed % 2)});
    tg::Options options{.mesh = mesh_for(graph, seed),
                        .fuse_kernels = false,
                        .zero = static_cast<int>(std::min(seed / 2 % 6, 3U))};
    const Trained overlapped = on_mesh(graph, optimizer_for(graph), options, {1, 2})[0];
    options.overlap = false;
    REQUIRE(distance(overlapped, on_mesh(graph, optimizer_for(graph), options, {1, 2})[0]) == 0);
    reducing += says(overlapped.explanation, "during the backward pass") ? 1 : 0;
    fetching += says(overlapped.explanation, "a layer ahead") ? 1 : 0;
  }
  CHECK(reducing > 24 / thinning);
  CHECK(fetching >= 6 / thinning);
}

TEST_CASE("layers that are large enough to go out alone give those bits too, and allocate nothing") {
  using namespace small_model;
  for (const int zero : {0, 3}) {
    const auto run_with = [&](bool overlap, tg::Budget budget = {}) {
      return on_ranks("x=3", sizes(200, 700), [&](tg::Options options, int /*rank*/) {
        options.zero = zero;
        options.overlap = overlap;
        options.budget = budget;
        Run run(tg::Sgd{.lr = 1e-9}, options);
        const Batch rows = batch(0);
        run.step(rows);
        const auto calls = support::heap_use_of([&] { run.step(rows); }).calls;
        return std::tuple(run.masters(), run.trainer.plan().activation_bytes, calls);
      })[1];
    };
    const auto [plain, plain_bytes, unused] = run_with(false);
    const auto [masters, bytes, calls] = run_with(true);
    CHECK(masters == plain);
    CHECK(calls == 0);
    CHECK(bytes > plain_bytes);
    CHECK(std::get<1>(run_with(true, tg::Budget::bytes(plain_bytes))) <= plain_bytes);
  }
}
