# tgraph_add_model(<target> SOURCE <file> HEADER <file> FUNCTIONS <name>... [LINK <library>...])
#
# Makes a static library of a source file whose FUNCTIONS, which HEADER declares, take nothing and return
# tgraph::erase<...>(). On x86-64 with ELF objects it holds the code for SSE2, AVX2 and AVX-512, and bind picks the
# best that the processor has. Elsewhere it holds the compiler's default.
#
# A linker keeps one copy of each inline function, so one that was compiled for AVX-512 could end up in any caller.
# Each variant therefore becomes one object in which all is private but the FUNCTIONS, under new names.

# The symbol of `name()`, which may be in namespaces.
function(tgraph_symbol_of name out)
  string(REPLACE "::" ";" parts ${name})
  set(symbol "")
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND symbol ${length}${part})
  endforeach()
  if(name MATCHES "::")
    set(symbol N${symbol}E)
  endif()
  set(${out} _Z${symbol}v PARENT_SCOPE)
endfunction()

function(tgraph_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;HEADER" "FUNCTIONS;LINK")
  if(NOT arg_SOURCE OR NOT arg_HEADER OR NOT arg_FUNCTIONS OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: tgraph_add_model(<target> SOURCE <file> HEADER <file> FUNCTIONS <name>... [LINK <library>...])")
  endif()
  if(NOT TARGET tgraph::io)
    message(FATAL_ERROR "tgraph_add_model needs the component io.")
  endif()
  add_library(${target} STATIC)
  target_link_libraries(${target} PUBLIC tgraph::handles PRIVATE tgraph::io ${arg_LINK})
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" OR NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    target_sources(${target} PRIVATE ${arg_SOURCE})
    return()
  endif()

  cmake_path(ABSOLUTE_PATH arg_HEADER)
  set(code "#include \"${arg_HEADER}\"\n")
  foreach(name IN LISTS arg_FUNCTIONS)
    string(REGEX REPLACE "[^A-Za-z0-9]+" _ stem "${target}_${name}")
    string(APPEND code "decltype(${name}()) ${stem}_sse2(), ${stem}_avx2(), ${stem}_avx512();\n"
      "auto ${name}() -> decltype(${name}()) {\n"
      "  return tgraph::detail::with_variants(${stem}_sse2, ${stem}_avx2, ${stem}_avx512);\n}\n")
  endforeach()
  file(CONFIGURE OUTPUT ${target}_variants.cpp CONTENT "@code@" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_variants.cpp)

  set(names sse2 avx2 avx512)
  set(levels x86-64 x86-64-v3 x86-64-v4)
  foreach(variant level IN ZIP_LISTS names levels)
    set(objects ${target}_${variant})
    add_library(${objects} OBJECT ${arg_SOURCE})
    target_link_libraries(${objects} PRIVATE tgraph::io ${arg_LINK})
    target_compile_options(${objects} PRIVATE -march=${level} -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
    set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF)
    if(NOT variant STREQUAL sse2)  # so that tools which read the compile commands see the file once
      set_target_properties(${objects} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    # Exceptions are matched by their types' records, and all weights draw their stamps from one counter.
    set(flags --keep-global-symbol=_ZT[IS]* --keep-global-symbol=_ZZN6tgraph6detail5Stamp*)
    foreach(name IN LISTS arg_FUNCTIONS)
      string(REGEX REPLACE "[^A-Za-z0-9]+" _ renamed "${target}_${name}_${variant}")
      tgraph_symbol_of(${name} old)
      tgraph_symbol_of(${renamed} new)
      list(APPEND flags --redefine-sym=${old}=${new} --keep-global-symbol=${new})
    endforeach()
    set(sealed ${CMAKE_CURRENT_BINARY_DIR}/${objects}_sealed.o)
    add_custom_command(OUTPUT ${sealed}
      COMMAND ${CMAKE_LINKER} -r --force-group-allocation $<TARGET_OBJECTS:${objects}> -o ${sealed}
      COMMAND ${CMAKE_OBJCOPY} --wildcard ${flags} ${sealed}
      DEPENDS ${objects} $<TARGET_OBJECTS:${objects}> VERBATIM)
    target_sources(${target} PRIVATE ${sealed})
  endforeach()
endfunction()
