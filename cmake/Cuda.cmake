# The optional targets tgraph::cuda and tgraph::nccl.
option(TGRAPH_CUDA "Provide tgraph::cuda. It needs nvcc and CMake 3.25.2" OFF)
if(NOT TGRAPH_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# Not tgraph::tgraph, whose OpenMP flags and xsimd are for the CPU's kernels.
add_library(tgraph_cuda INTERFACE)
add_library(tgraph::cuda ALIAS tgraph_cuda)
target_include_directories(tgraph_cuda INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tgraph_cuda INTERFACE cxx_std_20 cuda_std_20)
target_link_libraries(tgraph_cuda INTERFACE tgraph_hana CUDA::cudart_static CUDA::cublasLt)
# Ops and update rules are constexpr functions. nvcc drops a kernel's call of a host function. The second
# flag makes an error of the cases that nvcc warns of, and cuda/probe.hpp looks for the others.
target_compile_options(tgraph_cuda INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;SHELL:--Werror cross-execution-space-call>")

find_path(TGRAPH_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(TGRAPH_NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(TARGET tgraph::mpi AND TGRAPH_NCCL_INCLUDE_DIR AND TGRAPH_NCCL_LIBRARY)
  add_library(tgraph_nccl INTERFACE)
  add_library(tgraph::nccl ALIAS tgraph_nccl)
  target_include_directories(tgraph_nccl SYSTEM INTERFACE ${TGRAPH_NCCL_INCLUDE_DIR})
  target_link_libraries(tgraph_nccl INTERFACE tgraph::mpi CUDA::cudart_static ${TGRAPH_NCCL_LIBRARY})
  target_compile_definitions(tgraph_nccl INTERFACE TGRAPH_WITH_NCCL)
endif()
