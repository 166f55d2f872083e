// The check that `cuda::open` makes of a user's rules and functions.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <tgraph/cuda/probe.hpp>

#include "support/simulated_gpu.hpp"

namespace {

/// Has another value in each call, as one that nvcc has dropped may.
float unreliable() {
  static float calls = 0;
  return ++calls;
}

struct BadFunction {
  static auto apply(auto x) { return x * unreliable(); }
};

struct BadRule {
  double lr = 0;
  static constexpr auto state = tgraph::state_names();

  template <class T>
  [[nodiscard]] auto at_step(tgraph::Index /*step*/, bool /*decay*/) const {
    return [rate = T(lr)](auto& weight, auto gradient, auto* /*kept*/) {
      weight -= rate * gradient * unreliable();
    };
  }
};

TEST_CASE("a user's function that differs between the device and the host is refused", "[simulated]") {
  using Catch::Matchers::ContainsSubstring, support::Damped, support::Hypotenuse, tgraph::detail::cuda::probe;
  support::SimulationCounts counts;
  const support::SimulatedDriver driver(&counts, 1024);
  CHECK_NOTHROW(probe<Damped, Hypotenuse, tgraph::Lamb>(driver));
  CHECK_THROWS_WITH((probe<Damped, BadFunction>(driver)), ContainsSubstring("argument 2 gives other values"));
  CHECK_THROWS_WITH((probe<BadRule, Hypotenuse>(driver)), ContainsSubstring("argument 1 gives other values"));
}

}  // namespace
