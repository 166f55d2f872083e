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

std::shared_ptr<tgraph::Accelerator> TestDevice::open(Products products) const {
#ifdef TGRAPH_TESTS_HAVE_CUDA
  if (counts_ == nullptr) return open_cuda(products);
#endif
  return support::open_simulated(products, *counts_);
}

}  // namespace conformance
