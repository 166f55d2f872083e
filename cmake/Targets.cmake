# The targets, for both a source tree and an installed package. Each function expects its dependencies to be
# there, and `tgraph_include_dir` to be set. `tgraph_scope` is GLOBAL in a source tree.

# Graph passes run in constant evaluation, far past the compilers' default limits.
set(tgraph_gcc_flags -fconstexpr-ops-limit=17179869184 -fconstexpr-loop-limit=16777216)
set(tgraph_clang_flags -fconstexpr-steps=2147483647)

set(tgraph_least_cuda 12.4)
# From this release on, PCRE2 has Unicode 16, by which Hugging Face tells letters and digits.
set(tgraph_least_pcre2 10.45)
set(tgraph_least_utf8proc 2.9)

function(tgraph_check_boost_version accepted folder)
  file(STRINGS ${folder}/boost/version.hpp line REGEX "^#define BOOST_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(version LESS 108100 OR NOT EXISTS ${folder}/boost/hana.hpp)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Header-only packages of Boost and xxHash have no CMake config, so this looks for the headers themselves.
macro(tgraph_find_headers)
  find_path(TGRAPH_BOOST_INCLUDE_DIR boost/version.hpp VALIDATOR tgraph_check_boost_version
    DOC "The include folder of Boost 1.81 or later")
  find_path(TGRAPH_XXHASH_INCLUDE_DIR xxhash.h DOC "The include folder of xxHash 0.8 or later")
endmacro()

# tgraph_target(<name> <library>...)
function(tgraph_target name)
  add_library(tgraph::${name} INTERFACE IMPORTED ${tgraph_scope})
  target_link_libraries(tgraph::${name} INTERFACE ${ARGN})
endfunction()

function(tgraph_define_core hana_dir)
  # For code that sees only <tgraph/host/any_model.hpp>.
  tgraph_target(handles)
  target_include_directories(tgraph::handles INTERFACE ${tgraph_include_dir})
  target_compile_features(tgraph::handles INTERFACE cxx_std_20)

  tgraph_target(detail_hana)
  target_include_directories(tgraph::detail_hana INTERFACE ${hana_dir})

  tgraph_target(tgraph tgraph::handles tgraph::detail_hana xsimd)
  if(TARGET Threads::Threads)
    target_link_libraries(tgraph::tgraph INTERFACE Threads::Threads)
  endif()
  target_compile_options(tgraph::tgraph INTERFACE
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:${tgraph_gcc_flags}>"
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:${tgraph_clang_flags}>")
endfunction()

# The same headers, compiled once in the build that uses them, and only if it does.
function(tgraph_define_runtime)
  set(folder ${tgraph_include_dir}/tgraph/source)
  add_library(tgraph_runtime STATIC EXCLUDE_FROM_ALL ${folder}/kernels.cpp ${folder}/engine.cpp)
  add_library(tgraph::runtime ALIAS tgraph_runtime)
  set_target_properties(tgraph_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  target_link_libraries(tgraph_runtime PUBLIC tgraph::tgraph)
  target_compile_definitions(tgraph_runtime PUBLIC TGRAPH_RUNTIME)
  target_precompile_headers(tgraph_runtime INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:<tgraph/tgraph.hpp$<ANGLE-R>>")
endfunction()

function(tgraph_define_io xxhash_dir)
  tgraph_target(io tgraph::tgraph nlohmann_json::nlohmann_json)
  target_include_directories(tgraph::io INTERFACE ${xxhash_dir})
endfunction()

# Not tgraph::tgraph: a tokenizer needs neither graphs nor kernels.
function(tgraph_define_text)
  tgraph_target(text tgraph::handles nlohmann_json::nlohmann_json PCRE2::8BIT utf8proc::utf8proc)
endfunction()

# Only protobuf's run-time library is used, and no generated code. Older releases have no CMake config.
macro(tgraph_try_to_define_onnx)
  if(NOT TARGET protobuf::libprotobuf-lite AND NOT TARGET protobuf::libprotobuf)
    find_package(Protobuf CONFIG QUIET ${tgraph_scope})
    if(NOT Protobuf_FOUND)
      find_package(Protobuf MODULE QUIET ${tgraph_scope})
    endif()
  endif()
  if(TARGET protobuf::libprotobuf-lite)
    tgraph_target(onnx tgraph::io protobuf::libprotobuf-lite)
  elseif(TARGET protobuf::libprotobuf)
    tgraph_target(onnx tgraph::io protobuf::libprotobuf)
  endif()
endmacro()

function(tgraph_define_mpi)
  tgraph_target(mpi tgraph::tgraph MPI::MPI_CXX)
  target_compile_definitions(tgraph::mpi INTERFACE TGRAPH_WITH_MPI)
endfunction()

function(tgraph_check_nccl_version accepted folder)
  file(STRINGS ${folder}/nccl.h line REGEX "^#define NCCL_VERSION_CODE ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 21800)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Also tgraph::nccl, if NCCL 2.18 or later is found and tgraph::mpi is defined.
function(tgraph_define_cuda)
  # Not tgraph::tgraph, whose flags and xsimd are for the CPU's kernels.
  tgraph_target(cuda tgraph::handles tgraph::detail_hana CUDA::cudart_static CUDA::cublasLt)
  target_compile_features(tgraph::cuda INTERFACE cuda_std_20)
  # Ops and update rules are constexpr functions. nvcc drops a kernel's call of a host function. The second
  # flag makes an error of the cases that nvcc warns of, and cuda/probe.hpp looks for the others.
  target_compile_options(tgraph::cuda INTERFACE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;SHELL:--Werror cross-execution-space-call>")

  find_path(TGRAPH_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} VALIDATOR tgraph_check_nccl_version)
  find_library(TGRAPH_NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(TARGET tgraph::mpi AND TGRAPH_NCCL_INCLUDE_DIR AND TGRAPH_NCCL_LIBRARY)
    tgraph_target(nccl tgraph::mpi CUDA::cudart_static ${TGRAPH_NCCL_LIBRARY})
    target_include_directories(tgraph::nccl INTERFACE ${TGRAPH_NCCL_INCLUDE_DIR})
    target_compile_definitions(tgraph::nccl INTERFACE TGRAPH_WITH_NCCL)
  endif()
endfunction()
