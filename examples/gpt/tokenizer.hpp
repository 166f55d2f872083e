// The tokenizer and the chat format that go with a model. It keeps the library's, which are slow to compile,
// to one source file.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tgraph/text/message.hpp>
#include <vector>

#include "flags.hpp"

namespace gpt {

class Tokenizer {
 public:
  /// With no tokenizer in the config's folder, tokens are bytes. That is refused for weights that other
  /// tokens may have trained.
  explicit Tokenizer(const Config& config);

  /// Puts in the config what a saved model could not tell otherwise: that tokens are bytes, or a named chat
  /// format.
  void mark(Config& config) const;
  [[nodiscard]] Index size() const;

  /// The text must be UTF-8, unless tokens are bytes.
  [[nodiscard]] std::vector<i64> encode(std::string_view words) const;

  void encode_file(const std::string& file, const std::function<void(std::span<const i64>)>& listener) const;

  /// Decodes a text as it grows, and returns whole characters only.
  std::string add(i64 id);
  std::string finish();

  /// The three below need this first. The template is that of --adapter if it has one, and else the model's.
  void start_chat(const Flags& flags);
  [[nodiscard]] i64 end_of_turn() const;
  [[nodiscard]] std::vector<i64> prompt(const tg::Conversation& messages) const;
  void for_each_example(const std::string& file, const std::function<void(tg::Example)>& visit) const;

 private:
  struct Inside;
  std::shared_ptr<Inside> inside_;
};

}  // namespace gpt
