// ZeRO and 16-bit storage on random training graphs, against the same graph on one rank in full precision.
#include <catch2/catch_test_macros.hpp>

#include "support/random_training.hpp"

using namespace support;
using namespace tg::detail;

namespace {

/// Of any rank from the run with no mesh, after a plain step and one of two micro-batches.
double worst_distance(unsigned seed, Features features, tg::Options options) {
  const Graph graph = training_graph(seed, features);
  features.ignores_annotations = true;
  options.clip = 2;
  const tg::Optimizer optimizer = optimizer_for(graph);
  const std::vector<Trained> sharded = on_mesh(graph, optimizer, options, {1, 2});
  const Trained expected =
      train(random_training_graph(seed, features), optimizer, {.clip = 2, .frozen = options.frozen}, {1, 2});
  double worst = 0;
  for (const Trained& rank : sharded) worst = std::max(worst, distance(rank, expected));
  return worst;
}

/// Whether `check` ran to its end. Only a refusal with these words may stop it.
bool unless_refused(std::string_view words, const auto& check) {
  try {
    check();
  } catch (const tg::Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CHECK(message.find(words) != std::string::npos);
    return false;
  }
  return true;
}

}  // namespace

TEST_CASE("every ZeRO stage trains random graphs as one rank does") {
  for (unsigned seed = 0; seed < 300 / thinning; ++seed) {
    const Features features{.dropout = true, .axes = 1 + static_cast<int>(seed % 5 / 2)};
    const Graph graph = training_graph(seed, features);
    for (int zero = 0; zero <= 3; ++zero) {
      CAPTURE(seed, zero);
      const tg::Options options{
          .mesh = mesh_for(graph, seed),
          .zero = zero,
          .zero_axis = seed % 2 == 0 ? "" : std::string(graph.axes[graph.axes.size() - 1]),
          .fuse_optimizer = seed % 7 != 0};
      CHECK(worst_distance(seed, features, options) < rounding);
    }
  }
}

TEST_CASE("ZeRO composes with sub-meshes") {
  const Features features{.axes = 2, .sub_meshes = true};
  for (unsigned seed = 0; seed < 150 / thinning; ++seed) {
    const bool has_other = training_graph(seed, features).axes.size() == 3;
    tg::MeshShape shape(has_other ? "x=2,y=3,other=3" : "x=2,y=3");
    if (has_other) shape = shape.with_ranks("other", {4, 1, 2});
    if (seed % 2 == 0) shape = shape.with_ranks("x", {3, 5, 0, 2, 1, 4});
    for (int zero = 0; zero <= 3; ++zero) {
      CAPTURE(seed, zero);
      CHECK(worst_distance(seed, features,
                           {.mesh = shape, .zero = zero, .zero_axis = seed % 3 == 0 ? "y" : "x"}) < rounding);
    }
  }
}

TEST_CASE("ZeRO composes with budgets") {
  int met = 0;
  for (unsigned seed = 0; seed < 150 / thinning; ++seed) {
    const tg::Options options{.budget = tg::Budget::percent(80),
                              .mesh = tg::MeshShape("x=3"),
                              .zero = 1 + static_cast<int>(seed % 3)};
    CAPTURE(seed);
    met += int{unless_refused("is too small", [&] {
      const double gap = worst_distance(seed, {.dropout = true, .axes = 1}, options);
      CHECK(gap < rounding);
    })};
  }
  CHECK(met > 30 / thinning);
}

TEST_CASE("ZeRO composes with frozen parameters") {
  int trained = 0;
  for (unsigned seed = 0; seed < 150 / thinning; ++seed) {
    const tg::Options options{.mesh = mesh_for(training_graph(seed, {.axes = 2}), seed),
                              .zero = static_cast<int>(seed % 4),
                              .frozen = {text("p", seed % 5)}};
    CAPTURE(seed);
    trained += int{unless_refused("nothing to train", [&] {
      const double gap = worst_distance(seed, {.axes = 2}, options);
      CHECK(gap < rounding);
    })};
  }
  CHECK(trained > 100 / thinning);
}

// A few graphs magnify a rounding some 50 times, in either type. A fault would not shrink with f16's three
// further bits, and would show in the count of accurate runs.
TEST_CASE("16-bit storage changes the gradients of random graphs only by its rounding") {
  const tg::Optimizer optimizer = tg::Sgd{.lr = 1};
  std::vector<double> roundings;  // of each run: its error, in roundings of its type
  for (unsigned seed = 0; seed < 300 / thinning; ++seed) {
    const Graph graph = training_graph(
        seed, {.dropout = true, .axes = 1 + static_cast<int>(seed % 2), .maxima = seed % 3 == 0},
        tg::DType::f32);
    const Trained expected = train(graph, optimizer, {}, {1});
    const auto check = [&]<class Half>(Half /*type*/, double unit) {
      tg::Options options{
          .mesh = mesh_for(graph, seed), .dtype = tg::dtype_of<Half>, .zero = static_cast<int>(seed / 2 % 4)};
      if (seed % 5 == 0) options.budget = tg::Budget::percent(85);
      CAPTURE(seed, unit);
      double gap = 0;
      for (Trained& rank : on_mesh(graph, optimizer, options, {1})) {
        gap = std::max(
            {gap, difference(rank.results, expected.results), difference(rank.masters, expected.masters)});
        for (std::vector<double>& master : rank.masters) {
          for (double& value : master) value = Half(static_cast<float>(value));
        }
        CHECK((rank.weights == rank.masters));
      }
      CHECK(roundings.emplace_back(gap / unit) < 64);
    };
    unless_refused("is too small", [&] {
      check(tg::bf16{}, 0x1p-8);
      check(tg::f16{}, 0x1p-11);
    });
  }
  CHECK(roundings.size() > 500 / thinning);
  CHECK(static_cast<double>(std::ranges::count_if(roundings, [](double error) { return error < 2; })) >
        0.95 * static_cast<double>(roundings.size()));
}
