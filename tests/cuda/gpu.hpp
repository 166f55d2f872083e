// What plain C++ sees of gpu.cu.
#pragma once

#include "support/simulation.hpp"

namespace conformance {

/// False only if there is no driver or no device. Any other trouble is for `open_cuda` to report.
bool has_gpu();

std::shared_ptr<tgraph::Accelerator> open_cuda(tgraph::cuda::Products products);

}  // namespace conformance
