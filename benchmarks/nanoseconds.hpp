// The time of a very short call, measured alike for tgraph and for its peer.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>

/// The median over batches of calls.
double nanoseconds(const auto& call) {
  constexpr int calls = 100'000;
  std::array<double, 11> batches{};
  for (double& time : batches) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) {
      call();
      benchmark::ClobberMemory();
    }
    time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}
