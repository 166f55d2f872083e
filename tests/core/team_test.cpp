// The library's own threads: every task runs once, whoever comes to help and however late.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/core/executor.hpp>

namespace {

using namespace tgraph;
using detail::TeamExecutor;

TEST_CASE("a team runs each task once, and no two at once as one worker") {
  const int threads = GENERATE(2, 3, 9);
  TeamExecutor executor(threads), smaller(2);
  std::vector<std::atomic<int>> inside(static_cast<std::size_t>(threads));
  std::atomic<int> clashes = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(static_cast<std::size_t>(round % 23));
    (round % 3 == 0 ? smaller : executor).for_each(std::ssize(runs), [&](Index task, int worker) {
      clashes += inside.at(static_cast<std::size_t>(worker))++;
      ++runs[static_cast<std::size_t>(task)];
      if (round % 100 == 0) std::this_thread::sleep_for(2 * detail::Waiters::usual_patience);
      --inside[static_cast<std::size_t>(worker)];
    });
    REQUIRE(std::ranges::count(runs, 1) == std::ssize(runs));
  }
  CHECK(clashes == 0);
}

TEST_CASE("helpers that have gone to sleep come back") {
  TeamExecutor executor(3);
  for (int round = 0; round < 20; ++round) {
    std::this_thread::sleep_for(round % 4 * detail::Waiters::usual_patience);
    std::atomic<int> arrived = 0;
    // No task ends until all three have a thread.
    executor.for_each(3, [&](Index /*task*/, int /*worker*/) {
      for (++arrived; arrived < 3;) std::this_thread::yield();
    });
    CHECK(arrived == 3);
  }
}

TEST_CASE("a task may run tasks of its own") {
  TeamExecutor outer(2);
  std::atomic<int> runs = 0;
  outer.for_each(8, [&](Index, int) { TeamExecutor(2).for_each(8, [&](Index, int) { ++runs; }); });
  CHECK(runs == 64);
}

}  // namespace
