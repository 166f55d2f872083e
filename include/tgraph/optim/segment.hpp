// A run of elements in the optimizer's coalesced buffers.
#pragma once

#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

/// In elements. Lists of segments are sorted by offset and do not overlap; they may leave gaps.
struct Segment {
  Index offset = 0;
  Index count = 0;
  bool decay = false;  // whether the rule's weight decay applies here
};

}  // namespace tgraph::detail
