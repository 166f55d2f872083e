// Turns the status of a CUDA call into an Error.
#pragma once

#include <cuda_runtime_api.h>

#include <tgraph/core/error.hpp>

namespace tgraph::detail::cuda {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // so that the host program does not meet it again
  fail("tgraph::cuda: ", call, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ").");
}

}  // namespace tgraph::detail::cuda
