// Stands in for the module of `gpt --device cuda`, with the simulated GPU.
#include <gpt/gpu.hpp>

#include "simulated_gpu.hpp"

extern "C" void gpt_open_gpu(const char* products, bool /*under_mpi*/, gpt::Gpu* opened) {
  using tgraph::cuda::Products;
  static support::SimulationCounts counts;
  const std::string_view name = products;
  opened->accelerator = std::make_shared<tgraph::detail::cuda::Gpu<support::SimulatedDriver>>(
      support::SimulatedDriver(&counts, tgraph::Index{1} << 32), name == "bf16"  ? Products::bf16
                                                                 : name == "f16" ? Products::f16
                                                                                 : Products::f32);
}
