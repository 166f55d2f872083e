// Compiles every CUDA kernel's body for the CPU.
#include "simulation.hpp"

#include "simulated_gpu.hpp"

std::shared_ptr<tgraph::Accelerator> support::open_simulated(tgraph::cuda::Products products,
                                                             SimulationCounts& counts) {
  const auto gpu = std::make_shared<tgraph::detail::cuda::Gpu<SimulatedDriver>>(
      SimulatedDriver(&counts, tgraph::Index{1} << 32), products);
  gpu->add<Damped, Hypotenuse>();
  return gpu;
}
