// What the kernels of `top_k`, `sample` and `cached_attention` ask of an accelerator.
#pragma once

#include <tgraph/core/error.hpp>
#include <tgraph/core/nest.hpp>

namespace tgraph::detail {

/// Each point of `starts` has a line of `count` elements in in[0], which lie `step` apart.
struct LineSet {
  Nest starts;
  Index count = 0, step = 0;
};

/// The `count` largest of each line go to the nest's result, and their indices to its in[1].
struct Ranking {
  Index count = 0, value_step = 0, index_step = 0;
};

/// As in `SampleOptions`. The draws are the nest's in[1]. A line whose largest logit is not finite gives -1.
struct Sampling {
  double temperature = 1;
  Index top_k = 0;
  double top_p = 1, min_p = 0;
};

constexpr Index widest_head(DType dtype) { return dtype == DType::f64 ? 64 : 128; }

inline void check_head(Index features, DType dtype) {
  if (features > widest_head(dtype)) {
    fail("tgraph::bind: a head of attention has ", features, " features, but the CUDA kernel for ",
         name_of(dtype), " takes at most ", widest_head(dtype), ". Use more heads.");
  }
}

}  // namespace tgraph::detail
