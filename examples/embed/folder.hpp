// A sentence-transformers folder: its settings.
#pragma once

#include <filesystem>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <vector>

#include "pooling.hpp"

namespace embed {

using tgraph::Index;

struct Config {
  std::filesystem::path bert;  // the folder of the BERT model and its tokenizer
  Index vocab = 0;
  Index positions = 0;
  Index token_types = 0;
  Index embed = 0;
  Index heads = 0;
  Index hidden = 0;
  Index layers = 0;
  double epsilon = 0;
  Index max_tokens = 0;    // in a sentence, the special ones included
  bool lowercase = false;  // before the tokenizer
  std::string prompt;      // goes before each sentence
  bool pools_prompt = true;
  Pooling pooling = Pooling::mean;
  bool normalize = false;
  Index width = 0;  // the numbers of an embedding that are kept, after it is normalized
};

/// What `SentenceTransformer(folder).encode` does. Refuses, by name, anything but BERT, then one mode of
/// pooling, then perhaps normalization.
Config read_config(const std::filesystem::path& folder);

}  // namespace embed
