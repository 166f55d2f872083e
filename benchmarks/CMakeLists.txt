# tgraph's contenders. benchmarks/compare builds those that it needs.
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
tgraph_require(benchmark 1.7 google/benchmark v1.9.5)
tgraph_program_per_file(examples_common CLI11::CLI11 benchmark::benchmark)

target_sources(gpu_rates PRIVATE ${PROJECT_SOURCE_DIR}/examples/gpt/gpu.cpp)
target_link_libraries(gpu_rates PRIVATE ${CMAKE_DL_LIBS})
# The GPU does the work, and the run path finds its module.
target_compile_options(gpu_rates PRIVATE -O1)
set_target_properties(gpu_rates PROPERTIES BUILD_RPATH $ORIGIN/../examples)
