# Each dependency is an installed package if there is one, and otherwise a pinned release from GitHub.
include(FetchContent)

# Further arguments go to FetchContent_Declare. Sets `source_dir` in the caller.
function(tgraph_fetch name repository tag)
  message(STATUS "${name} is not installed: fetching ${repository} ${tag}")
  FetchContent_Declare(${name}
    GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source_dir)
  return(PROPAGATE source_dir)
endfunction()

# Makes `target` from a release's include folder, without running the release's own CMake code.
function(tgraph_fetch_headers name repository tag target)
  tgraph_fetch(${name} ${repository} ${tag} SOURCE_SUBDIR headers-only)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${source_dir}/include)
endfunction()

# tgraph_require(<package> <least version> <owner/repository> <tag> [HEADERS <target>])
function(tgraph_require package version repository tag)
  cmake_parse_arguments(PARSE_ARGV 4 arg "" HEADERS "")
  if(arg_HEADERS AND TARGET ${arg_HEADERS})
    return()  # the enclosing project has brought its own
  endif()
  find_package(${package} ${version} CONFIG QUIET GLOBAL)
  if(${package}_FOUND)
    message(STATUS "Found ${package}: ${${package}_DIR}")
  elseif(arg_HEADERS)
    tgraph_fetch_headers(${package} ${repository} ${tag} ${arg_HEADERS})
  else()
    tgraph_fetch(${package} ${repository} ${tag})
  endif()
endfunction()
