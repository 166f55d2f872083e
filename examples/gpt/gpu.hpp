// The GPU. Its code is a module that is loaded only when it is asked for, since merely linking cuBLAS costs
// every run 200 MiB and a tenth of a second.
#pragma once

#include <memory>
#include <tgraph/device/accelerator.hpp>

namespace gpt {

struct Gpu {
  std::shared_ptr<tgraph::Accelerator> accelerator;
  /// Set if the processes have a GPU each, and can use NCCL.
  std::unique_ptr<tgraph::Communicator> ranks;
};

/// `products` is the name of a `tgraph::cuda::Products`. Collective under mpirun.
Gpu open_gpu(const char* products, bool under_mpi);

}  // namespace gpt

/// What the module exports.
extern "C" void gpt_open_gpu(const char* products, bool under_mpi, gpt::Gpu* opened);
