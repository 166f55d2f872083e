// The reasons for which a region is refused.
#pragma once

#include <cstdint>

namespace tgraph {

/// Why a region cannot be chunked along a dimension.
enum class Obstacle : std::uint8_t {
  none,
  absent,          // no output has the dimension, or sums over it
  needed_whole,    // an op needs all of it at once
  users_disagree,  // one user wants a value in pieces, and another wants it whole or cut another way
  not_a_sum,       // it is reduced by a maximum or a minimum
  partial_read,    // a sum over it is read before the last piece is in
  overlap,         // windows make its pieces overlap where they must not
};

}  // namespace tgraph
