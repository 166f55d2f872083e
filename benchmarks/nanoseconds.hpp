// The time of a very short call, measured alike for tgraph and for its peer.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>

/// The median over batches of calls. Each lasts as long however fast the call is, so that a short disturbance
/// weighs the same on every contender.
double nanoseconds(const auto& call) {
  using Clock = std::chrono::steady_clock;
  constexpr int between_readings = 10'000;
  std::array<double, 21> batches{};
  for (double& time : batches) {
    const auto start = Clock::now();
    double calls = 0;
    for (; Clock::now() - start < std::chrono::milliseconds(30); calls += between_readings) {
      for (int i = 0; i < between_readings; ++i) {
        call();
        benchmark::ClobberMemory();
      }
    }
    time = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / calls;
  }
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}
