// The sizes and constants of a GPT-2, from the config.json of a Hugging Face folder.
#pragma once

#include <filesystem>
#include <string>
#include <tgraph/core/dtype.hpp>

namespace gpt {

using tgraph::Index;

/// A vocabulary up to this size is taken for bytes if the folder has no tokenizer. Past it, the key says so.
inline constexpr Index most_byte_tokens = 512;
inline constexpr const char* tokens_key = "tgraph_tokens";

struct Config {
  Index vocab = 0;
  Index positions = 0;
  Index embed = 0;
  Index heads = 0;
  Index layers = 0;
  Index hidden = 0;
  double epsilon = 0;
  double initializer_range = 0;
  double embedding_dropout = 0, attention_dropout = 0, residual_dropout = 0;
  bool tokens_are_bytes = false;
  std::string json;  // the file's text, to save again
};

/// Missing keys take Hugging Face's defaults, but for the dropout rates, which are then 0. A setting that
/// would change the arithmetic and is not implemented is refused by name.
Config read_config(const std::filesystem::path& folder, const char* name = "config.json");

}  // namespace gpt
