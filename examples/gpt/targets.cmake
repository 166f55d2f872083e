# The parts of the gpt example that need no graph. Tests and benchmarks include them as <gpt/...>.
add_library(gpt_support STATIC gpt/data.cpp gpt/id_list.cpp gpt/machine.cpp gpt/report.cpp gpt/saved_run.cpp
  gpt/sources.cpp gpt/tokenizer.cpp gpt/total.cpp)
target_link_libraries(gpt_support PUBLIC examples_common PRIVATE tgraph_own tgraph::text)
set_target_properties(gpt_support PROPERTIES UNITY_BUILD ${TGRAPH_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(gpt_support PRIVATE $<$<CONFIG:Release>:-O2>)

tgraph_program(gpt SOURCES gpt/commands.cpp gpt/flags.cpp gpt/gpu.cpp gpt/main.cpp gpt/measure.cpp
  LINK gpt_support tgraph::text CLI11::CLI11 ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:tgraph::mpi>)
set_target_properties(gpt PROPERTIES BUILD_RPATH $ORIGIN)
target_compile_options(gpt PRIVATE $<$<CONFIG:Release>:-O2>)

if(TARGET tgraph::cuda)
  add_library(example_gpus STATIC cuda/gpus.cu)
  target_include_directories(example_gpus PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(example_gpus PUBLIC tgraph::cuda)
  set_target_properties(example_gpus PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_library(gpt_cuda MODULE cuda/gpt_module.cpp)
  target_link_libraries(gpt_cuda PRIVATE example_gpus tgraph_own
    $<TARGET_NAME_IF_EXISTS:tgraph::mpi> $<TARGET_NAME_IF_EXISTS:tgraph::nccl>)
endif()

# Flags are parsed once, and optimizing CLI11 takes longer than the rest of its compilation.
set_source_files_properties(gpt/flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
