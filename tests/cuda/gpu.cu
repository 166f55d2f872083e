// The one file of the tests that nvcc compiles.
#include <tgraph/cuda/cuda.hpp>

#include "gpu.hpp"

bool conformance::has_gpu() {
  int version = 0, count = 0;
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0) return false;
  const cudaError_t status = cudaGetDeviceCount(&count);
  return status != cudaErrorNoDevice && status != cudaErrorStubLibrary;
}

std::shared_ptr<tgraph::Accelerator> conformance::open_cuda(tgraph::cuda::Products products) {
  return tgraph::cuda::open<support::Damped, support::Hypotenuse>({.products = products});
}
