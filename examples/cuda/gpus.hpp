// What plain C++ sees of gpus.cu.
#pragma once

#include <memory>
#include <tgraph/device/accelerator.hpp>

namespace examples {

/// `products` is the name of a `tgraph::cuda::Products`.
std::shared_ptr<tgraph::Accelerator> open_gpu(int ordinal, std::string_view products);

}  // namespace examples
