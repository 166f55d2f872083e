// How `generate` goes on from a prompt: as the flags say, and else as the model's folder does.
#pragma once

#include <optional>
#include <vector>

#include "config.hpp"
#include "flags.hpp"

namespace gpt {

struct Generation {
  Sampling sampling;
  std::optional<tgraph::i64> start;  // stands for an empty prompt
  std::vector<tgraph::i64> stops;
  std::vector<tgraph::i64> suppressed;
  double repetition_penalty = 1;
  Index no_repeat_ngram_size = 0;
  Index least_tokens = 0, most_tokens = 0;  // to add

  /// Lowers the logits of the tokens that should not follow `tokens`, of which `added` are new.
  void penalize(std::span<float> logits, std::span<const tgraph::i64> tokens, Index added) const;
};

/// From generation_config.json, or else config.json. A key that is not implemented is refused by name.
Generation read_generation(const Flags& flags, const Config& config, Index prompt_length);

}  // namespace gpt
