// Random graphs that are made and compiled to straight-line code with this file, beside bind with and without
// fusion.
#include <catch2/catch_test_macros.hpp>

#include "support/random_model.hpp"

// Each takes seconds to compile. Define others for a longer search.
#ifndef TGRAPH_STATIC_SEEDS
#define TGRAPH_STATIC_SEEDS 0, 1, 2, 3
#endif

using namespace tg::detail;
using tg::DType, tg::Index;

namespace {

/// Odd seeds have regions by hand, which give them chunk loops without a search.
template <unsigned Seed>
struct Drawn {
  static constexpr Graph make() {
    return support::model::recorded(Seed, {.windows = 20, .dropout = true, .regions = Seed % 2 == 1},
                                    DType::f64);
  }
};

template <unsigned Seed>
struct Source {
  static constexpr const auto& graph = Freezer<Drawn<Seed>>::graph;

  struct Maker {
    static constexpr fixed::StaticCode<Table> make() {
      const Graph thawed = graph.thaw();
      GlobalSizes sizes = fixed::static_sizes(thawed);
      sizes.set(thawed, support::model::sizes());
      sizes.solve(thawed);
      return fixed::static_code(thawed, sizes, true, {}, tg::no_budget);
    }
  };
  static constexpr const auto& code = fixed::FrozenCode<Maker>::code;
};

template <unsigned Seed>
void check_seed() {
  CAPTURE(Seed);
  using Code = Source<Seed>;
  const auto arena = std::make_unique<fixed::Room<Code::code.arena_bytes>>();
  arena->bytes.fill(std::byte{0xFF});
  const fixed::NoWeights weights;
  fixed::Run<Code, fixed::NoWeights> run{
      .weights = weights, .arena = arena->bytes.data(), .key = random_bits(0, 2)};
  support::Outputs inputs, outputs;
  [&]<int... I>(std::integer_sequence<int, I...>) {
    inputs = {support::input_values(I, std::integral_constant<Index, Code::code.inputs[I].count()>{})...};
    run.inputs = {inputs[I].data()...};
  }(std::make_integer_sequence<int, Code::code.inputs.size()>{});
  run.all();
  [&]<int... I>(std::integer_sequence<int, I...>) {
    const auto append = [&](const double* first, Index count) { outputs.emplace_back(first, first + count); };
    (append(run.template tensor<Code::code.results[I].address>(),
            std::integral_constant<Index, Code::code.results[I].count()>{}),
     ...);
  }(std::make_integer_sequence<int, Code::code.results.size()>{});

  const Graph graph = Code::graph.thaw();
  CHECK(support::difference(support::run(graph, {.fuse_kernels = false}), outputs) < support::rounding);
  CHECK(support::difference(support::run(graph), outputs) < support::rounding);
}

template <unsigned... Seeds>
void check_seeds() {
  (check_seed<Seeds>(), ...);
}

}  // namespace

TEST_CASE("random graphs agree static, fused and unfused", "[static]") { check_seeds<TGRAPH_STATIC_SEEDS>(); }
