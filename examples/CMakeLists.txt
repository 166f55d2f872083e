tgraph_program_per_file()

tgraph_require(CLI11 2.4 CLIUtils/CLI11 v2.7.2 HEADERS CLI11::CLI11)
find_package(PCRE2 10.43 CONFIG QUIET COMPONENTS 8BIT)
if(NOT PCRE2_FOUND)
  set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
  set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
  tgraph_fetch(PCRE2 PCRE2Project/pcre2 pcre2-10.47)
  add_library(PCRE2::8BIT ALIAS pcre2-8-static)
endif()
find_package(utf8proc 2.9 CONFIG QUIET)
if(NOT utf8proc_FOUND)
  set(UTF8PROC_INSTALL OFF CACHE BOOL "")
  tgraph_fetch(utf8proc JuliaStrings/utf8proc v2.11.3)
  if(NOT TARGET utf8proc::utf8proc)
    add_library(utf8proc::utf8proc ALIAS utf8proc)
  endif()
endif()

# What the examples share. Linking it also lets a target include any example's headers.
add_library(examples_common STATIC common/files.cpp)
target_include_directories(examples_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(examples_common PUBLIC tgraph::io PRIVATE tgraph_own)

# The parts of the gpt example that need no graph. Tests and benchmarks include them as <gpt/...>.
set(json_sources gpt/adapter.cpp gpt/config.cpp gpt/data.cpp gpt/folder.cpp gpt/report.cpp
  gpt/sampling.cpp gpt/vocabulary.cpp)
set(support_sources ${json_sources} gpt/tokenizer.cpp)
add_library(gpt_support STATIC ${support_sources})
target_link_libraries(gpt_support PUBLIC examples_common PRIVATE tgraph_own PCRE2::8BIT)

# Most of these files' compile time goes to the JSON library, so they share one copy of it.
# clang-tidy needs a compile command for each file, and so scripts/lint turns this off.
option(TGRAPH_UNITY "Compile each example's JSON code as one file" ON)
set_target_properties(gpt_support PROPERTIES UNITY_BUILD ${TGRAPH_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${json_sources} PROPERTIES UNITY_GROUP json)
target_compile_options(gpt_support PRIVATE $<$<CONFIG:Release>:-O2>)

tgraph_program(gpt SOURCES gpt/commands.cpp gpt/flags.cpp gpt/gpu.cpp gpt/main.cpp
  LINK gpt_support CLI11::CLI11 ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:tgraph::mpi>)
set_target_properties(gpt PROPERTIES BUILD_RPATH $ORIGIN)
# The kernels spell out their vectors and unrolling, so -O3 would only slow the build.
target_compile_options(gpt PRIVATE $<$<CONFIG:Release>:-O2>)
# One file is most of the work, and at link time g++ can generate its code on every core.
set(parallel_code $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-flto=auto>)
set_source_files_properties(gpt/commands.cpp PROPERTIES COMPILE_OPTIONS ${parallel_code})
target_link_options(gpt PRIVATE ${parallel_code})

if(TARGET tgraph::cuda)
  add_library(example_gpus STATIC cuda/gpus.cu)
  target_include_directories(example_gpus PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(example_gpus PUBLIC tgraph::cuda)
  set_target_properties(example_gpus PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_library(gpt_cuda MODULE cuda/gpt_module.cpp)
  target_link_libraries(gpt_cuda PRIVATE example_gpus tgraph_own
    $<TARGET_NAME_IF_EXISTS:tgraph::mpi> $<TARGET_NAME_IF_EXISTS:tgraph::nccl>)
endif()

tgraph_program(evoformer SOURCES evoformer/main.cpp evoformer/report.cpp evoformer/run.cpp
  LINK examples_common CLI11::CLI11)

add_library(embed_support STATIC embed/folder.cpp embed/text.cpp embed/vocabulary.cpp embed/wordpiece.cpp)
target_link_libraries(embed_support PUBLIC examples_common PRIVATE tgraph_own utf8proc::utf8proc)
set_target_properties(embed_support PROPERTIES UNITY_BUILD ${TGRAPH_UNITY})
target_compile_options(embed_support PRIVATE $<$<CONFIG:Release>:-O2>)
tgraph_program(embed SOURCES embed/main.cpp embed/run.cpp LINK embed_support CLI11::CLI11)

find_package(libjpeg-turbo 2 CONFIG QUIET)
find_package(PNG QUIET)
if(TARGET libjpeg-turbo::turbojpeg AND PNG_FOUND)
  tgraph_program(resnet SOURCES resnet/folder.cpp resnet/image.cpp resnet/main.cpp resnet/run.cpp
    LINK examples_common CLI11::CLI11 libjpeg-turbo::turbojpeg PNG::PNG)
  target_compile_options(resnet PRIVATE $<$<CONFIG:Release>:-O2>)
else()
  message(WARNING "The resnet example is left out: it needs libjpeg-turbo and libpng.")
endif()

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
foreach(example IN ITEMS 1_tensors 3_sharding 4_llama custom_op)
  target_compile_options(${example} PRIVATE $<$<CONFIG:Release>:-O0>)
endforeach()
foreach(example IN ITEMS 2_training mlp moe)
  target_compile_options(${example} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

# Flags are parsed once, and optimizing CLI11 takes longer than the rest of its compilation.
set_source_files_properties(gpt/flags.cpp evoformer/main.cpp embed/main.cpp resnet/folder.cpp resnet/main.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
