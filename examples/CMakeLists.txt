tgraph_program_per_file()

tgraph_require(CLI11 2.4 CLIUtils/CLI11 v2.7.2 HEADERS CLI11::CLI11)
find_package(PCRE2 10.43 CONFIG QUIET COMPONENTS 8BIT)
if(NOT PCRE2_FOUND)
  set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
  set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
  tgraph_fetch(PCRE2 PCRE2Project/pcre2 pcre2-10.47)
  add_library(PCRE2::8BIT ALIAS pcre2-8-static)
endif()

# The parts of the gpt example that need no graph. Tests and benchmarks include them as <gpt/...>.
set(json_sources gpt/config.cpp gpt/data.cpp gpt/folder.cpp gpt/report.cpp gpt/vocabulary.cpp)
set(support_sources ${json_sources} gpt/tokenizer.cpp)
add_library(gpt_support STATIC ${support_sources})
target_include_directories(gpt_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gpt_support PUBLIC tgraph::io PRIVATE tgraph_own PCRE2::8BIT)

# Most of these files' compile time goes to the JSON library, so they share one copy of it.
# clang-tidy needs a compile command for each file, and so scripts/lint turns this off.
option(TGRAPH_UNITY "Compile the gpt example's JSON code as one file" ON)
set_target_properties(gpt_support PROPERTIES UNITY_BUILD ${TGRAPH_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${json_sources} PROPERTIES UNITY_GROUP json)
target_compile_options(gpt_support PRIVATE $<$<CONFIG:Release>:-O2>)

tgraph_program(gpt SOURCES gpt/commands.cpp gpt/flags.cpp gpt/main.cpp
  LINK gpt_support CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:tgraph::mpi>)
# Flags are parsed once, and optimizing CLI11 takes longer than the rest of its compilation.
set_source_files_properties(gpt/flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
