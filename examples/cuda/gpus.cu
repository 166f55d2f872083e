// The one file of the examples that nvcc compiles.
#include <tgraph/cuda/cuda.hpp>

#include "gpus.hpp"

std::shared_ptr<tgraph::Accelerator> examples::open_gpu(int ordinal, std::string_view products) {
  using tgraph::cuda::Products;
  const Products mode = products == "tf32"   ? Products::tf32
                        : products == "bf16" ? Products::bf16
                        : products == "f16"  ? Products::f16
                                             : Products::f32;
  return tgraph::cuda::open({ordinal, mode});
}
