// Times reading a buffer once, on all threads: the least that a token can take if its weights are that large.
// Usage: read_bandwidth BYTES PASSES. Prints the milliseconds of each pass as JSON.
#include <benchmark/benchmark.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <tgraph/core/executor.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/runtime/memory.hpp>

using tgraph::Index;
using Vector = xsimd::batch<float>;

namespace {

constexpr Index block = Index{1} << 20;  // floats in a task

/// A core reads faster from several places at once than from one.
template <Index Streams>
void read_block(const float* values) {
  std::array<Vector, Streams> sums;
  sums.fill(0.0F);
  for (Index at = 0; at < block / Streams; at += Index{Vector::size}) {
    for (Index s = 0; Vector & sum : sums) sum += Vector::load_aligned(values + s++ * (block / Streams) + at);
  }
  benchmark::DoNotOptimize(sums);
}

}  // namespace

int main(int argc, char** argv) {
  const Index bytes = argc == 3 ? std::atoll(argv[1]) : 0, passes = argc == 3 ? std::atoll(argv[2]) : 0;
  if (bytes <= 0 || passes <= 0) {
    std::cerr << "usage: read_bandwidth BYTES PASSES\n";
    return EXIT_FAILURE;
  }
  const Index blocks = tgraph::detail::ceil_div(bytes, 4 * block);
  const tgraph::detail::Memory memory(4 * block * blocks, "the buffer");
  auto* const values = reinterpret_cast<float*>(memory.data());
  std::fill_n(values, block * blocks, 1.0F);
  tgraph::detail::TeamExecutor team(tgraph::detail::available_threads());

  // Which pattern is the fastest depends on the machine, and the limit is that one's.
  std::vector<double> best;
  for (const auto read : {&read_block<1>, &read_block<2>, &read_block<4>, &read_block<8>}) {
    std::vector<double> times;
    for (Index pass = 0; pass < passes; ++pass) {
      const auto start = std::chrono::steady_clock::now();
      team.for_each(blocks, [&](Index task, int /*worker*/) { read(values + task * block); });
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      times.push_back(time.count() * static_cast<double>(bytes) / static_cast<double>(memory.size()));
    }
    std::ranges::sort(times);
    if (best.empty() || times[times.size() / 2] < best[best.size() / 2]) best = times;
  }
  std::cout << nlohmann::json(best) << '\n';
}
