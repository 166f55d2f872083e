// What `bind` tells of the plan that it made.
#pragma once

#include <string>
#include <tgraph/core/collective.hpp>
#include <vector>

namespace tgraph {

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
};

}  // namespace tgraph
