# Built only by name, as in `scripts/build gpt_step`.
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
tgraph_require(benchmark 1.7 google/benchmark v1.9.5)
tgraph_program_per_file(gpt_support CLI11::CLI11 benchmark::benchmark)
