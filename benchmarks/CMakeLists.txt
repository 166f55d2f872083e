# tgraph's contenders. benchmarks/compare builds those that it needs.
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
tgraph_require(benchmark 1.7 google/benchmark v1.9.5)
tgraph_program_per_file(examples_common CLI11::CLI11 benchmark::benchmark)

target_link_libraries(tokenize PRIVATE tgraph::text)

target_sources(gpu_rates PRIVATE ${PROJECT_SOURCE_DIR}/examples/gpt/gpu.cpp)
target_link_libraries(gpu_rates PRIVATE ${CMAKE_DL_LIBS})
# The GPU does the work, and the run path finds its module.
target_compile_options(gpu_rates PRIVATE -O1)
set_target_properties(gpu_rates PROPERTIES BUILD_RPATH $ORIGIN/../examples)

# The size is part of the program, so there is one for each.
foreach(width IN ITEMS 8 20 48 128)
  tgraph_program(small_${width} SOURCES small/main.cpp LINK benchmark::benchmark)
  target_compile_definitions(small_${width} PRIVATE WIDTH=${width})
  set_target_properties(small_${width} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()
