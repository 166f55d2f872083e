// The GPU. Its code is a module that is loaded only when it is asked for, since merely linking cuBLAS costs
// every run 200 MiB and a tenth of a second.
#pragma once

#include <chrono>
#include <memory>
#include <tgraph/device/accelerator.hpp>

namespace gpt {

struct Gpu {
  std::shared_ptr<tgraph::Accelerator> accelerator;
  /// Set if the processes have a GPU each, and can use NCCL.
  std::unique_ptr<tgraph::Communicator> ranks;
};

struct GpuRequest {
  const char* products;  // the name of a `tgraph::cuda::Products`
  bool under_mpi;
  std::chrono::seconds timeout;  // of NCCL
};

/// Collective under mpirun. After a failure, `opened` keeps what there is so far.
void open_gpu(const GpuRequest& request, Gpu& opened);

}  // namespace gpt

/// What the module exports.
extern "C" void gpt_open_gpu(const gpt::GpuRequest* request, gpt::Gpu* opened);
