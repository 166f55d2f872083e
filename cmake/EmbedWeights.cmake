# tgraph_embed_weights(<target> NAME <name> FILE <safetensors file>)
#
# Gives the target a header <name>.hpp, in which the constant <name> holds the file's tensors for
# tgraph::embedded_weights. The header is made again whenever the file changes.
if(NOT CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  function(tgraph_embed_weights target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;FILE" "")
    if(NOT arg_NAME MATCHES "^[A-Za-z_][A-Za-z0-9_]*$" OR NOT arg_FILE OR arg_UNPARSED_ARGUMENTS)
      message(FATAL_ERROR "Usage: tgraph_embed_weights(<target> NAME <C++ name> FILE <safetensors file>)")
    endif()
    cmake_path(ABSOLUTE_PATH arg_FILE)
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}_weights)
    add_custom_command(OUTPUT ${folder}/${arg_NAME}.hpp
      COMMAND ${CMAKE_COMMAND} -Dname=${arg_NAME} -Dfile=${arg_FILE} -Dheader=${folder}/${arg_NAME}.hpp
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${arg_FILE} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM)
    target_sources(${target} PRIVATE ${folder}/${arg_NAME}.hpp)
    target_include_directories(${target} PRIVATE ${folder})
  endfunction()
  return()
endif()

# The rest runs during the build.
cmake_policy(VERSION 3.25)

function(refuse cause)
  message(FATAL_ERROR "tgraph_embed_weights: ${file}: ${cause}.")
endfunction()

# As a C++ literal in which every byte is escaped, so that no name can be read as code.
function(literal_of hex out)
  string(LENGTH "${hex}" digits)
  math(EXPR bytes "${digits} / 2")
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  set(${out} "{\"${escaped}\", ${bytes}}" PARENT_SCOPE)
endfunction()

# number(<out> <key>...) reads a count from the entry of the tensor at hand.
function(number out)
  string(JSON value ERROR_VARIABLE problem GET "${entry}" ${ARGN})
  if(problem OR NOT value MATCHES "^[0-9]+$" OR value GREATER 1073741824)
    refuse("the tensor '${tensor}' has no valid ${ARGV1}")
  endif()
  set(${out} ${value} PARENT_SCOPE)
endfunction()

file(SIZE "${file}" size)
if(size GREATER 4194304)
  refuse("it has ${size} bytes, and the limit is 4 MiB")
endif()
file(READ "${file}" length LIMIT 8 HEX)
if(NOT length MATCHES "^(..)(..)(..)0000000000$")
  refuse("it is not a safetensors file")
endif()
math(EXPR length "0x${CMAKE_MATCH_3}${CMAKE_MATCH_2}${CMAKE_MATCH_1}")
math(EXPR start "8 + ${length}")
if(start GREATER size)
  refuse("it ends within its header")
endif()
file(READ "${file}" json OFFSET 8 LIMIT ${length})
string(JSON count ERROR_VARIABLE problem LENGTH "${json}")
if(problem OR NOT json MATCHES "^[ \t\r\n]*{")
  refuse("its header is not a JSON object")
endif()

set(entries "")
set(index 0)
while(index LESS count)
  string(JSON tensor MEMBER "${json}" ${index})
  math(EXPR index "${index} + 1")
  if(tensor STREQUAL "__metadata__")
    continue()
  endif()
  string(JSON entry GET "${json}" "${tensor}")
  string(JSON dtype ERROR_VARIABLE problem GET "${entry}" dtype)
  string(JSON kind ERROR_VARIABLE problem TYPE "${entry}" shape)
  if(NOT dtype MATCHES "^[A-Z0-9_]+$" OR NOT kind STREQUAL ARRAY)
    refuse("the tensor '${tensor}' needs a dtype and a shape")
  endif()
  set(shape "")
  set(position 0)
  string(JSON rank LENGTH "${entry}" shape)
  while(position LESS rank)
    number(extent shape ${position})
    string(APPEND shape "${extent},")
    math(EXPR position "${position} + 1")
  endwhile()
  number(first data_offsets 0)
  number(end data_offsets 1)
  math(EXPR bytes "${end} - ${first}")
  math(EXPR first "${start} + ${first}")
  math(EXPR end "${start} + ${end}")
  if(bytes LESS 0 OR end GREATER size)
    refuse("the tensor '${tensor}' lies outside the file")
  endif()
  set(hex "")
  if(bytes GREATER 0)
    file(READ "${file}" hex OFFSET ${first} LIMIT ${bytes} HEX)
  endif()
  literal_of("${hex}" data)
  string(HEX "${tensor}" hex)
  literal_of("${hex}" key)
  string(APPEND entries "    {${key}, \"${dtype}\", {${shape}}, ${data}},\n")
endwhile()
if(entries STREQUAL "")
  refuse("it has no tensors")
endif()

file(WRITE "${header}.part" "// Made by tgraph_embed_weights.
#pragma once
#pragma GCC system_header

#include <tgraph/io/embedded.hpp>

inline constexpr tgraph::EmbeddedTensor ${name}[] = {
${entries}};
")
file(RENAME "${header}.part" "${header}")
