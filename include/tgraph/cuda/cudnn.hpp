// A cuDNN handle, with the plans of each attention that it has met. cudnn.cpp defines it (the CMake
// target tgraph::cudnn), so that nvcc need not read cuDNN's frontend.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <tgraph/cuda/fused_attention.hpp>

namespace tgraph::detail::cuda {

class Cudnn {
 public:
  /// False if cuDNN has no plan for it.
  bool attend(const FusedAttention& attention, cudaStream_t stream);

 private:
  class Plans;
  std::shared_ptr<Plans> plans_;
};

}  // namespace tgraph::detail::cuda
