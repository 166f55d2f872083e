// The devices of the conformance suite. Each case runs on the simulated GPU, and on a real one if there is
// one.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "support/simulation.hpp"

namespace conformance {

using support::SimulationCounts;
using tgraph::cuda::Products;

class TestDevice {
 public:
  /// Skips the case if it is for CUDA and there is no GPU.
  explicit TestDevice(bool is_simulated);

  [[nodiscard]] std::shared_ptr<tgraph::Accelerator> open(Products products = Products::f32) const;

  /// What the simulated GPU has done in this case. Null for a real one.
  [[nodiscard]] SimulationCounts* counts() const { return counts_.get(); }

 private:
  std::unique_ptr<SimulationCounts> counts_;
};

}  // namespace conformance

/// Two cases with one body, which gets `device`.
#define DEVICE_CASE(function, name)                                                         \
  void function(const conformance::TestDevice& device);                                     \
  TEST_CASE("simulated: " name, "[simulated]") { function(conformance::TestDevice(true)); } \
  TEST_CASE("cuda: " name, "[cuda]") { function(conformance::TestDevice(false)); }          \
  void function(const conformance::TestDevice& device)
