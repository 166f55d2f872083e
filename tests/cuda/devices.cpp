// Opens the suite's devices.
#include "devices.hpp"

#include "gpu.hpp"

namespace conformance {

TestDevice::TestDevice(bool is_simulated)
    : counts_(is_simulated ? std::make_unique<SimulationCounts>() : nullptr) {
#ifdef TGRAPH_TESTS_HAVE_CUDA
  if (!is_simulated && !has_gpu()) SKIP("this machine has no NVIDIA GPU");
#else
  if (!is_simulated) SKIP("this build has no CUDA");
#endif
}

std::shared_ptr<tgraph::Accelerator> TestDevice::open(Products products, tgraph::Index least_fused) const {
  // A long check, in which every case runs on generated kernels.
  if (std::getenv("TGRAPH_TESTS_FUSE_ALL") != nullptr) least_fused = 1;
  const tgraph::cuda::GpuOptions options{.products = products, .least_fused = least_fused};
#ifdef TGRAPH_TESTS_HAVE_CUDA
  if (counts_ == nullptr) return open_cuda(options);
#endif
  return support::open_simulated(options, *counts_);
}

bool TestDevice::has_cudnn() const {
#ifdef TGRAPH_TESTS_HAVE_CUDA
  if (counts_ == nullptr) return conformance::has_cudnn();
#endif
  return counts_ != nullptr;
}

}  // namespace conformance
