// GPT-2's byte-level BPE, which gives the ids that Hugging Face's tokenizer gives.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <tgraph/core/dtype.hpp>
#include <vector>

namespace gpt {

using tgraph::i64;
using tgraph::Index;

class Tokenizer {
 public:
  /// From vocab.json and merges.txt, or else tokenizer.json. With none of them, tokens are bytes.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// The text must be UTF-8, unless tokens are bytes.
  [[nodiscard]] std::vector<i64> encode(std::string_view text) const;

  /// The bytes of a token, which may be part of a character. `id` must be below `size()`.
  [[nodiscard]] std::string decode(i64 id) const;

  [[nodiscard]] Index size() const { return std::ssize(tokens_); }

 private:
  class Encoder;

  std::vector<std::string> tokens_;
  std::shared_ptr<const Encoder> encoder_;  // null when tokens are bytes
};

}  // namespace gpt
