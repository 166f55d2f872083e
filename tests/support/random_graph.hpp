// Seeded random models, and ways to run them. One seed gives the same model recorded or eager.
#pragma once

#include <vector>

#include "library.hpp"

namespace support {

/// Sanitizers make a random model six times slower, so there the long sweeps take a share of their seeds.
#ifdef TGRAPH_TESTS_SANITIZED
inline constexpr int thinning = 8;
#else
inline constexpr int thinning = 1;
#endif

struct Features {
  bool gradients = true;
  bool scans = true;
  int windows = 10;  // the percentage of ops that are convolutions or poolings
  bool dropout = false;
  bool regions = false;     // some ops go in `chunked` calls, legal or not
  int axes = 0;             // of the mesh; with any, some values are annotated
  bool sub_meshes = false;  // some go to coordinate 0 or 1 of an axis, or to a mesh with the one axis "other"
  bool maxima = true;       // whose gradients jump where rounding makes or breaks a tie
  bool ignores_annotations = false;  // the same model, with no mesh
  int calls = 0;                     // the percentage of ops that have several results, or whose gradient has
  bool writes_calls_out = false;     // the same model, from ops with one result
  int everyday = 0;                  // the percentage of ops that are composed ones, in f64
};

/// Each result, dense.
using Outputs = std::vector<std::vector<double>>;

/// The finished graph: f64 inputs, a few results, then the gradient for each input.
tg::detail::Graph random_graph(unsigned seed, const Features& features);

/// The same model with every op computed at once, scans unrolled. Annotations count if there is a
/// communicator.
Outputs run_eagerly(unsigned seed, const Features& features, tg::Options options = {});

tg::Sizes random_graph_sizes();

/// What `run` gives the input with this number.
std::vector<double> input_values(int input, tg::Index count);

/// Binds a graph whose inputs are f64, and runs it twice on fixed values. Dropout is on. The plan's summary
/// also gets its explanation.
Outputs run(const tg::detail::Graph& graph, tg::Options options = {}, tg::Plan* plan = nullptr,
            const tg::detail::TileSizes& tiles = {});

/// A training step on the loss of such a model, whose inputs are the parameters p0 to p4. p3 is stacked, and
/// p4 is stacked twice.
tg::detail::Graph random_training_graph(unsigned seed, const Features& features,
                                        tg::DType dtype = tg::DType::f64);

struct Trained {
  Outputs results;  // each step's loss and gradient norm
  Outputs weights;  // whole, at the end
  Outputs masters;
  tg::Plan plan;
  int early_layers = 0, early_wholes = 0;  // the updates in the backward pass, in scans and outside them
  std::string explanation;
};

/// From fixed weights, a step of each number of micro-batches.
Trained train(const tg::detail::Graph& graph, const tg::Optimizer& optimizer, tg::Options options,
              const std::vector<int>& batches, const tg::detail::TileSizes& tiles = {},
              tg::detail::EarlyPart early = {});

/// As `plan_for`. `optimizer` is null for a graph that does not train.
tg::Plan plan_of(const tg::detail::Graph& graph, const tg::Optimizer* optimizer, tg::Options options);

/// The largest difference, relative to the largest value of its result, or to 1.
double difference(const Outputs& a, const Outputs& b);

/// Sums in another order stay far below this in f64.
inline constexpr double rounding = 1e-10;

}  // namespace support
