// A sentence-transformers folder: its settings and its file of weights.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <vector>

#include "pooling.hpp"

namespace tgraph {
class SafetensorsFile;
}  // namespace tgraph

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

/// BERT's model.safetensors.
class Checkpoint {
 public:
  explicit Checkpoint(const Config& config);
  ~Checkpoint();

  /// Refuses a tensor of another shape, or with values that are not finite.
  std::vector<float> read(const std::string& name, const std::vector<Index>& shape);

  /// Refuses a tensor that was not read, unless it has no part in an embedding.
  void check_all_read() const;

 private:
  std::string path_;
  std::unique_ptr<tgraph::SafetensorsFile> file_;
  std::set<std::string> unread_;
};

}  // namespace embed
