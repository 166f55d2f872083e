// Opens the simulated GPU of simulated_gpu.hpp, whose kernels are compiled once, in simulation.cpp.
#pragma once

#include <atomic>
#include <tgraph/cuda/contract.hpp>
#include <tgraph/device/accelerator.hpp>
#include <tgraph/optim/rule.hpp>

namespace support {

/// A user's update rule and a user's pointwise function, which the tests' GPUs are opened with.
struct Damped {
  double lr = 0.1;
  static constexpr auto state = tgraph::state_names("size");

  template <class T>
  [[nodiscard]] auto at_step(tgraph::Index step, bool /*decay*/) const {
    return [is_odd = step % 2 == 1, rate = T(lr)](auto& weight, auto gradient, auto* size) {
      *size = tgraph::math::max(T(0.5) * *size, tgraph::math::abs(gradient));
      weight -= (is_odd ? rate : 2 * rate) * tgraph::math::tanh(gradient) / (T(1) + *size);
    };
  }
};

struct Hypotenuse {
  static constexpr std::string_view name = "hypotenuse";
  static constexpr auto apply(auto x, auto y) { return tgraph::math::sqrt(x * x + y * y); }
};

struct SimulationCounts {
  std::atomic<int> launches = 0, groups = 0, gemms = 0, biases = 0, waits = 0, recordings = 0, replays = 0;
  /// Set by a test: the next call of cuBLAS fails.
  std::atomic<bool> gemm_fails = false;
  /// Set by a test: cuBLAS has no kernel for any product.
  std::atomic<bool> gemm_declines = false;
};

/// It refuses a block of more than 4 GiB. `counts` must outlive it.
std::shared_ptr<tgraph::Accelerator> open_simulated(tgraph::cuda::Products products,
                                                    SimulationCounts& counts);

}  // namespace support
