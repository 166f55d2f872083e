tgraph_program_per_file()

tgraph_require(CLI11 2.4 CLIUtils/CLI11 v2.7.2 HEADERS CLI11::CLI11)

# What the examples share. Linking it also lets a target include any example's headers.
add_library(examples_common STATIC common/files.cpp)
target_include_directories(examples_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(examples_common PUBLIC tgraph::io PRIVATE tgraph_own)

# Most of a support file's compile time goes to the JSON library, so an example's files share one copy of it.
# clang-tidy needs a compile command for each file, and so scripts/lint turns this off.
option(TGRAPH_UNITY "Compile each example's JSON code as one file" ON)

foreach(example IN ITEMS cortex_m embed gpt onnx resnet)
  include(${example}/targets.cmake)
endforeach()

tgraph_program(evoformer SOURCES evoformer/main.cpp evoformer/report.cpp evoformer/run.cpp
  LINK examples_common CLI11::CLI11)

# Not tgraph_own, whose -march=native would tie the program to this machine.
tgraph_add_model(sensor_models SOURCE sensor/models.cpp HEADER sensor/models.hpp
  FUNCTIONS sensor::estimator sensor::loss LINK tgraph_strict)
add_executable(sensor sensor/main.cpp)
target_include_directories(sensor PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(sensor PRIVATE sensor_models tgraph_strict CLI11::CLI11 Threads::Threads)
set_source_files_properties(sensor/models.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

if(TARGET tgraph::mpi)
  tgraph_program(poisson SOURCES poisson/main.cpp LINK tgraph::mpi)
  target_compile_options(poisson PRIVATE $<$<CONFIG:Release>:-O1>)
endif()

tgraph_program(propagate SOURCES propagate/main.cpp)
# Its graphs have a few nodes each, so optimizing would only slow the build.
target_compile_options(propagate PRIVATE -O0)

# These have little to compute.
foreach(example IN ITEMS 1_tensors 3_sharding 4_llama 6_gnn custom_op)
  target_compile_options(${example} PRIVATE $<$<CONFIG:Release>:-O0>)
endforeach()
target_link_libraries(7_finetune PRIVATE tgraph::text)
foreach(example IN ITEMS 2_training 5_unet 7_finetune moe)
  target_compile_options(${example} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

# Flags are parsed once, and optimizing CLI11 takes longer than the rest of its compilation.
set_source_files_properties(evoformer/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
