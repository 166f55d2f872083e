// What plain C++ sees of gpu.cu.
#pragma once

#include "support/simulation.hpp"

namespace conformance {

/// False only if there is no driver or no device. Any other trouble is for `open_cuda` to report.
bool has_gpu();

bool has_cudnn();

/// The size of a generated kernel's code for sm_80. It needs no GPU.
std::size_t compiled_for_gpu(const std::string& source);

std::shared_ptr<tgraph::Accelerator> open_cuda(const tgraph::cuda::GpuOptions& options);

}  // namespace conformance
