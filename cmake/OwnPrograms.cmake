# Settings for the project's own tests, examples and benchmarks. None of them reaches a consumer.
include(CheckCXXCompilerFlag)

option(TGRAPH_NATIVE "Build tests, examples and benchmarks for this machine's instruction set" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A precompiled header is made for each target, and most of ours have one file that would use it.
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON CACHE BOOL "Turn it off to rebuild one example again and again")

add_library(tgraph_strict INTERFACE)
target_compile_options(tgraph_strict INTERFACE -Wall -Wextra -Wpedantic -Wconversion)
add_library(tgraph_flags INTERFACE)
target_link_libraries(tgraph_flags INTERFACE tgraph_strict)
add_library(tgraph_own INTERFACE)
target_link_libraries(tgraph_own INTERFACE tgraph::runtime tgraph::io tgraph_flags)
if(TGRAPH_NATIVE)
  check_cxx_compiler_flag(-march=native TGRAPH_HAS_MARCH_NATIVE)
  target_compile_options(tgraph_flags INTERFACE $<$<BOOL:${TGRAPH_HAS_MARCH_NATIVE}>:-march=native>)
endif()

# A conda prefix holds its own, newer GCC run-time libraries. Its Catch2 needs them, and they are
# what a program loads through its run path, so link them too instead of the compiler's.
find_library(TGRAPH_PREFIX_LIBSTDCXX stdc++ NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
if(TGRAPH_PREFIX_LIBSTDCXX)
  target_link_libraries(tgraph_strict INTERFACE ${TGRAPH_PREFIX_LIBSTDCXX})
endif()

# tgraph_program(<name> SOURCES <file>... [LINK <library>...])
function(tgraph_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE tgraph_own ${arg_LINK})
endfunction()

# Makes a program of each .cpp file in the current folder, linked to the libraries given.
function(tgraph_program_per_file)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    tgraph_program(${name} SOURCES ${source} LINK ${ARGN})
  endforeach()
endfunction()
