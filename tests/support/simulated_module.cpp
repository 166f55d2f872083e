// Stands in for the module of `gpt --device cuda`, with the simulated GPU.
#include <gpt/gpu.hpp>

#include "simulation.hpp"

extern "C" void gpt_open_gpu(const gpt::GpuRequest* request, gpt::Gpu* opened) {
  using tgraph::cuda::Products;
  static support::SimulationCounts counts;
  const std::string_view name = request->products;
  opened->accelerator = support::open_simulated(name == "bf16"  ? Products::bf16
                                                : name == "f16" ? Products::f16
                                                                : Products::f32,
                                                counts);
}
