# tgraph's contenders. benchmarks/compare builds those that it needs.
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
tgraph_require(benchmark 1.7 google/benchmark v1.9.5)
tgraph_program_per_file(examples_common benchmark::benchmark)
