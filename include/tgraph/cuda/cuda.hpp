// CUDA, for one .cu file of a program (the CMake target tgraph::cuda). That file opens the GPU and hands it
// to the rest, which is plain C++. It includes none of the CPU's kernels, and they include nothing of CUDA.
#pragma once

#ifndef __CUDACC_RELAXED_CONSTEXPR__
#error "tgraph/cuda/cuda.hpp is for nvcc, with --expt-relaxed-constexpr"
#endif

#include <tgraph/cuda/driver.hpp>
#include <tgraph/cuda/gpu.hpp>
#include <tgraph/cuda/probe.hpp>

namespace tgraph::cuda {

struct GpuOptions {
  /// Among the visible GPUs.
  int ordinal = 0;
  Products products = Products::f32;
};

/// Has the kernels of every built-in op and update rule, and those of `Extras`: the program's own update
/// rules, and the scalar functions of its `Pointwise` ops. Throws if there is no driver or no such GPU.
template <class... Extras>
std::shared_ptr<Accelerator> open(const GpuOptions& options = {}) {
  using namespace detail::cuda;
  const CudaDriver driver(options.ordinal);
  probe<Extras...>(driver);
  const auto gpu = std::make_shared<Gpu<CudaDriver>>(driver, options.products);
  gpu->template add<Extras...>();
  return gpu;
}

}  // namespace tgraph::cuda
