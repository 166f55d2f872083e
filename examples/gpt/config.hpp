// The sizes and constants of a GPT-2, from the config.json of a Hugging Face folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tgraph/core/dtype.hpp>

namespace gpt {

using tgraph::Index;

struct Config {
  Index vocab = 0;
  Index positions = 0;
  Index embed = 0;
  Index heads = 0;
  Index layers = 0;
  Index hidden = 0;
  double epsilon = 0;
  double initializer_range = 0;
  std::optional<Index> eos;  // empty unless it is in the vocabulary
  std::string json;          // the file's text, to save again
};

/// Missing keys take Hugging Face's defaults. A setting that would change the arithmetic and is not
/// implemented is refused by name; dropout rates are ignored.
Config read_config(const std::filesystem::path& folder);

}  // namespace gpt
