// The time to bind a GPT-2 124M trainer at 4 x 1024: planning, layout and allocation.
#include <benchmark/benchmark.h>

#include <gpt/weights.hpp>

namespace {

void bind_gpt2(benchmark::State& state, const char* budget) {
  gpt::Config config;
  config.vocab = 50257;
  config.positions = 1024;
  config.embed = 768;
  config.heads = config.layers = 12;
  config.hidden = 4 * config.embed;
  const tgraph::Options options{.sizes = gpt::sizes_for(config, 4, 1024), .budget = tgraph::Budget(budget)};
  gpt::Weights weights(options.sizes);
  for ([[maybe_unused]] auto round : state) {
    const auto trainer = tgraph::bind<gpt::model::loss>(weights, tgraph::AdamW{}, options);
    state.counters["arena_MiB"] = static_cast<double>(trainer.plan().activation_bytes) / 0x1p20;
  }
}

}  // namespace

BENCHMARK_CAPTURE(bind_gpt2, no_loops, "100%")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(bind_gpt2, quarter, "25%")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(bind_gpt2, 256MiB, "256MiB")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(bind_gpt2, 128MiB, "128MiB")->Unit(benchmark::kMillisecond);

BENCHMARK_MAIN();
