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

function(tgraph_check_boost_version accepted folder)
  file(STRINGS ${folder}/boost/version.hpp line REGEX "^#define BOOST_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(version LESS 108100 OR NOT EXISTS ${folder}/boost/hana.hpp)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Makes the target tgraph_hana. Header-only Boost packages have no CMake config, and FindBoost is
# gone from newer CMake, so this looks for the headers themselves.
function(tgraph_require_hana)
  find_path(TGRAPH_BOOST_INCLUDE_DIR boost/version.hpp VALIDATOR tgraph_check_boost_version
    DOC "The include folder of Boost 1.81 or later")
  if(TGRAPH_BOOST_INCLUDE_DIR)
    message(STATUS "Found Boost.Hana: ${TGRAPH_BOOST_INCLUDE_DIR}")
    add_library(tgraph_hana INTERFACE IMPORTED GLOBAL)
    target_include_directories(tgraph_hana INTERFACE ${TGRAPH_BOOST_INCLUDE_DIR})
  else()
    tgraph_fetch_headers(hana boostorg/hana boost-1.91.0 tgraph_hana)
  endif()
endfunction()

# Makes the target tgraph_xxhash. Only the header is used, and most packages of it have no CMake config.
function(tgraph_require_xxhash)
  find_path(TGRAPH_XXHASH_INCLUDE_DIR xxhash.h DOC "The include folder of xxHash 0.8 or later")
  set(source_dir ${TGRAPH_XXHASH_INCLUDE_DIR})
  if(NOT source_dir)
    tgraph_fetch(xxhash Cyan4973/xxHash v0.8.3 SOURCE_SUBDIR headers-only)
  endif()
  add_library(tgraph_xxhash INTERFACE IMPORTED GLOBAL)
  target_include_directories(tgraph_xxhash INTERFACE ${source_dir})
endfunction()
