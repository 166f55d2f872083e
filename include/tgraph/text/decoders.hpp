// From tokens back to text, a token at a time, and the decoders of tokenizer.json that say how.
#pragma once

#include <string>
#include <string_view>
#include <tgraph/text/byte_spelling.hpp>
#include <tgraph/text/entry.hpp>
#include <utility>
#include <vector>

namespace tgraph::detail::tokenizing {

struct DecoderSettings {
  enum class Kind { byte_level, word_pieces, spaced };

  Kind kind = Kind::spaced;
  std::string prefix = "##";  // of a piece that continues a word
  bool tidy_pieces = true;    // WordPiece's "cleanup", which sees one token at a time
  bool tidy_text = false;     // transformers' "clean_up_tokenization_spaces", which sees across tokens
};

inline DecoderSettings read_decoder(const Entry& entry, bool byte_level) {
  if (entry && entry["type"].string() != (byte_level ? "ByteLevel" : "WordPiece")) {
    entry["type"].unsupported("ByteLevel with a BPE model, WordPiece with a WordPiece model");
  }
  if (byte_level) return {.kind = DecoderSettings::Kind::byte_level};
  if (!entry) return {};
  return {.kind = DecoderSettings::Kind::word_pieces,
          .prefix = entry["prefix"].string("##"),
          .tidy_pieces = entry["cleanup"].flag(true)};
}

/// Takes the space away before punctuation and English contractions, in a text that comes in parts.
class Tidier {
 public:
  /// Unless this part is the `last`, an end that a later part could make a match of is held back.
  std::string add(std::string part, bool last) {
    for (Rule& rule : rules_) {
      std::string rest = std::exchange(rule.held, {}) + part;
      part.clear();
      for (std::string_view view = rest; !view.empty();) {
        if (view.starts_with(rule.from)) {
          part += rule.to;
          view.remove_prefix(rule.from.size());
        } else if (!last && rule.from.starts_with(view)) {
          rule.held = std::exchange(view, {});
        } else {
          part += view.front();
          view.remove_prefix(1);
        }
      }
    }
    return part;
  }

 private:
  struct Rule {
    std::string_view from, to;
    std::string held = {};
  };

  // Each sees the result of those before it.
  std::vector<Rule> rules_ = {{" .", "."},     {" ?", "?"},     {" !", "!"},   {" ,", ","},
                              {" ' ", "'"},    {" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"},
                              {" 've", "'ve"}, {" 're", "'re"}};
};

/// What it returns is always valid UTF-8.
class Decoder {
 public:
  explicit Decoder(DecoderSettings settings) : settings_(std::move(settings)) {}

  std::string add(std::string_view token) {
    std::string text;
    if (settings_.kind == DecoderSettings::Kind::byte_level) {
      for (const char byte : bytes_of(token)) characters_.add(byte, text);
    } else if (!token.empty()) {
      const bool pieces = settings_.kind == DecoderSettings::Kind::word_pieces;
      if (started_ && pieces && token.starts_with(settings_.prefix)) {
        token.remove_prefix(settings_.prefix.size());
      } else if (started_) {
        text = " ";
      }
      text += token;
      if (pieces && settings_.tidy_pieces) text = Tidier().add(text, true);
      started_ = true;
    }
    return settings_.tidy_text ? tidier_.add(text, false) : text;
  }

  /// What was held back. The next token begins a new text.
  std::string finish() {
    std::string text;
    characters_.finish(text);
    started_ = false;
    return settings_.tidy_text ? tidier_.add(text, true) : text;
  }

 private:
  DecoderSettings settings_;
  Utf8Assembler characters_;
  Tidier tidier_;
  bool started_ = false;
};

}  // namespace tgraph::detail::tokenizing
