cmake_minimum_required(VERSION 3.25)
project(tgraph DESCRIPTION "Typed neural-network graphs in header-only C++20" LANGUAGES CXX)

include(cmake/Dependencies.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/OwnPrograms.cmake)
endif()

tgraph_require_hana()
tgraph_require(xsimd 14 xtensor-stack/xsimd 14.2.0 HEADERS xsimd)
tgraph_require(nlohmann_json 3.11 nlohmann/json v3.12.0 HEADERS nlohmann_json::nlohmann_json)
tgraph_require_xxhash()
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)

add_library(tgraph INTERFACE)
add_library(tgraph::tgraph ALIAS tgraph)
target_include_directories(tgraph INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tgraph INTERFACE cxx_std_20)
target_link_libraries(tgraph INTERFACE tgraph_hana xsimd Threads::Threads)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tgraph INTERFACE OpenMP::OpenMP_CXX)
endif()
# Graph passes run in constant evaluation, far past the compilers' default limits.
target_compile_options(tgraph INTERFACE
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fconstexpr-ops-limit=17179869184>
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fconstexpr-loop-limit=16777216>
  $<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-fconstexpr-steps=2147483647>)

# For code that sees only <tgraph/host/any_model.hpp>.
add_library(tgraph_handles INTERFACE)
add_library(tgraph::handles ALIAS tgraph_handles)
target_include_directories(tgraph_handles INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tgraph_handles INTERFACE cxx_std_20)

add_library(tgraph_io INTERFACE)
add_library(tgraph::io ALIAS tgraph_io)
target_link_libraries(tgraph_io INTERFACE tgraph::tgraph nlohmann_json::nlohmann_json tgraph_xxhash)

if(MPI_CXX_FOUND)
  add_library(tgraph_mpi INTERFACE)
  add_library(tgraph::mpi ALIAS tgraph_mpi)
  target_link_libraries(tgraph_mpi INTERFACE tgraph::tgraph MPI::MPI_CXX)
  target_compile_definitions(tgraph_mpi INTERFACE TGRAPH_WITH_MPI)
endif()

include(cmake/AddModel.cmake)
include(cmake/Cuda.cmake)

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(benchmarks EXCLUDE_FROM_ALL)
endif()
