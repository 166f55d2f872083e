// The one file of the tests that nvcc compiles.
#include <tgraph/cuda/cuda.hpp>

#include "gpu.hpp"

bool conformance::has_gpu() {
  int version = 0, count = 0;
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0) return false;
  const cudaError_t status = cudaGetDeviceCount(&count);
  return status != cudaErrorNoDevice && status != cudaErrorStubLibrary;
}

bool conformance::has_cudnn() { return tgraph::detail::cuda::CudaDriver::has_cudnn; }

std::shared_ptr<tgraph::Accelerator> conformance::open_cuda(const tgraph::cuda::GpuOptions& options) {
  return tgraph::cuda::open<support::Damped, support::Hypotenuse>(options);
}

std::size_t conformance::compiled_for_gpu(const std::string& source) {
  return tgraph::detail::cuda::Nvrtc::compiled(source, 80).size();
}
