// The tokenizer that goes with a model. It keeps the library's, which is slow to compile, to one source file.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config.hpp"

namespace gpt {

using tgraph::i64;

/// What a tokenizer may consist of.
std::span<const std::string_view> tokenizer_files();

class Tokenizer {
 public:
  /// With no tokenizer in the folder, tokens are bytes. That is refused for weights that other tokens may
  /// have trained.
  Tokenizer(const std::filesystem::path& folder, const Config& config);

  [[nodiscard]] bool is_bytes() const { return is_bytes_; }
  [[nodiscard]] Index size() const;

  /// The text must be UTF-8, unless tokens are bytes.
  [[nodiscard]] std::vector<i64> encode(std::string_view text) const;

  /// Decodes a text as it grows, and returns whole characters only.
  std::string add(i64 id);
  std::string finish();

 private:
  struct Inside;

  bool is_bytes_;
  std::shared_ptr<Inside> inside_;
};

}  // namespace gpt
