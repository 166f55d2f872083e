// What a stage of a chain is given: some rows of each of its tensors.
#pragma once

#include <cstddef>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

struct StageCode;

/// At least one row, which only for a reduction may be empty. An output is exactly an input, or apart from
/// them all.
struct Strip {
  /// In elements. A stage of maps counts on a step of 1, or of 0 where it was compiled for that.
  struct Tensor {
    std::byte* data;
    Index pitch;  // from row to row
    Index step;   // from column to column
  };

  Index rows;
  Index length;
  const Tensor* tensors;  // the inputs, then the outputs
  const StageCode* code;  // for a kernel that was not compiled for it
};

using StripFunction = void (*)(const Strip&);

}  // namespace tgraph::detail
