// What a launch tells `bind`.
#pragma once

#include <map>
#include <tgraph/comm/communicator.hpp>

#include <tgraph/plan/budget.hpp>
#include <tgraph/shard/mesh_shape.hpp>

namespace tgraph {

struct Options {
  /// The sizes that neither the types nor the weights give. For an input's dimension it is an upper bound.
  Sizes sizes = {};
  Budget budget = {};
  /// With none given, the mesh's first axis takes all ranks.
  MeshShape mesh = {};
  /// Null for one rank. It must outlive the program. All ranks bind and run together, with equal options,
  /// weights and inputs.
  Communicator* communicator = nullptr;
  /// For this rank. 0 divides OMP_NUM_THREADS among the ranks of the process.
  int threads = 0;
  /// Values for the model's Settings, by name.
  std::map<std::string, double, std::less<>> settings = {};

  // For a trainer:

  /// The most that the global gradient norm may be. 0 is no limit.
  double clip = 0;
  /// Weight decay applies to parameters of two dimensions or more, not counting layers, except these.
  std::vector<std::string> no_decay = {};
  /// Of dropout.
  std::uint64_t seed = 0;
};

}  // namespace tgraph
