// The ways to make one vector of a sentence's tokens, under the names that sentence-transformers gives them.
#pragma once

namespace embed {

enum class Pooling { mean, cls, max, mean_sqrt_len_tokens, weightedmean, lasttoken };

}  // namespace embed
