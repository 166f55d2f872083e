// Picks the next token from its logits.
#pragma once

#include <random>
#include <span>
#include <tgraph/core/dtype.hpp>

namespace gpt {

struct Sampling {
  double temperature = 0.8;  // 0 takes the likeliest token
  tgraph::Index top_k = 0;   // keeps this many of the likeliest; 0 keeps all
  double top_p = 1;          // then keeps the fewest of those that have this share of their probability
  double min_p = 0;          // then those that are at least this share as likely as the likeliest
};

tgraph::i64 sample(std::span<const float> logits, const Sampling& how, std::mt19937_64& random);

}  // namespace gpt
