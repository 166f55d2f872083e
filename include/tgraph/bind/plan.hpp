// What `bind` tells of the plan that it made.
#pragma once

#include <string>
#include <tgraph/core/collective.hpp>
#include <tgraph/core/dtype.hpp>
#include <tgraph/shard/mesh_shape.hpp>
#include <vector>

namespace tgraph {

/// Options that round, and the least `total_budget` that would do with them.
struct Rounding {
  DType dtype = DType::f32, weights = DType::f32;
  bool adamw8 = false;
  Index least_bytes = 0;
};

/// Sizes are those of the fullest rank.
struct Plan {
  /// The arena: all but weights, gradients and optimizer state.
  Index activation_bytes = 0;
  /// The most that is alive at once with no chunks, recomputation, writing in place or kernel scratch.
  Index unchunked_activation_bytes = 0;
  /// Weights, gradients and optimizer state.
  Index state_bytes = 0;
  /// The time that loops and recomputation add, as a fraction, by the planner's estimate.
  double extra_work = 0;
  std::vector<Collective> collectives;
  /// A few lines for people to read. Their wording may change.
  std::string summary;
  /// The parts of `state_bytes`. The optimizer's has the masters. A gradient that is not kept is an
  /// activation.
  Index weight_bytes = 0, gradient_bytes = 0, optimizer_bytes = 0;
  /// What `total_budget` bounds: activations, `state_bytes` and the model's own state.
  Index total_bytes = 0;
  /// Whether some weights are updated during the backward pass.
  bool updates_early = false;
  /// With `Budget::least()` for a total: the ways to go lower.
  std::vector<Rounding> roundings = {};
  /// The time of a run or a step that the planner predicts on `Options::machines`.
  double seconds = 0;
  /// The options' mesh, with what was left open settled. After a search it also has the placements and the
  /// ZeRO stage, for `weights_for` and `bind` to go by.
  MeshShape mesh = {};
  /// Of a pipeline; otherwise 1.
  Index micro_batches = 1;
  /// After a search: the runners-up, and the annotations that would give this plan, for people to read.
  std::string search = {};
};

}  // namespace tgraph
