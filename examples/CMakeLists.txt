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
set(support_sources gpt/config.cpp gpt/data.cpp gpt/folder.cpp gpt/tokenizer.cpp gpt/vocabulary.cpp)
add_library(gpt_support STATIC ${support_sources})
target_include_directories(gpt_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gpt_support PUBLIC tgraph::io PRIVATE tgraph_own PCRE2::8BIT)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} gpt/*.cpp)
list(REMOVE_ITEM sources ${support_sources})
if(sources)
  tgraph_program(gpt SOURCES ${sources} LINK gpt_support CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:tgraph::mpi>)
endif()
