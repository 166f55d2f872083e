// Trains random graphs on meshes, and compares the outcomes.
#pragma once

#include "random_graph.hpp"

namespace support {

using tg::detail::Argument, tg::detail::Graph;

/// The graph with a mesh, even if no annotation happened to name one.
inline Graph training_graph(unsigned seed, const Features& features, tg::DType dtype = tg::DType::f64) {
  Graph graph = random_training_graph(seed, features, dtype);
  if (graph.axes.empty()) mesh_in(graph, {{"x"}});
  return graph;
}

/// Two groups. LAMB takes only weights that decay, since it would scale a direction of mere rounding up.
inline tg::Optimizer optimizer_for(const Graph& graph) {
  std::vector<std::string> matrices;
  for (const Argument& parameter : graph.parameters) {
    if (parameter.shape.size() - parameter.stacks.size() == 2) matrices.push_back(path_text(parameter.path));
  }
  return tg::Optimizer(tg::Momentum{.lr = 0.05, .weight_decay = 0.1})
      .with(matrices, tg::Lamb{.lr = 0.05, .eps = 0.1, .weight_decay = 0.1});
}

inline double distance(const Trained& a, const Trained& b) {
  return std::max(
      {difference(a.results, b.results), difference(a.weights, b.weights), difference(a.masters, b.masters)});
}

inline std::vector<Trained> on_mesh(const Graph& graph, const tg::Optimizer& optimizer,
                                    const tg::Options& options, const std::vector<int>& batches,
                                    const tg::detail::TileSizes& tiles = {},
                                    tg::detail::EarlyPart early = {}) {
  const auto& axes = options.mesh.axes();
  const tg::Index count = options.mesh.ranks() / (axes.contains("other") ? axes.at("other") : 1);
  std::vector<Trained> all(static_cast<std::size_t>(count));
  tg::run_ranks(static_cast<int>(count), [&](tg::Communicator& ranks) {
    tg::Options own = options;
    own.communicator = &ranks;
    all[static_cast<std::size_t>(ranks.rank())] = train(graph, optimizer, own, batches, tiles, early);
  });
  return all;
}

inline tg::MeshShape mesh_for(const Graph& graph, unsigned seed) {
  const char* meshes[] = {"x=2", "x=3", "x=4", "x=2,y=2", "x=3,y=2", "x=2,y=3", "x=2,y=2,z=2"};
  return tg::MeshShape(meshes[graph.axes.size() == 1 ? seed % 3 : graph.axes.size() == 2 ? 3 + seed % 3 : 6]);
}

}  // namespace support
