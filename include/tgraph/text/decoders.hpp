// From tokens back to text, a token at a time, and the decoders of tokenizer.json that say how.
#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <tgraph/text/byte_spelling.hpp>
#include <tgraph/text/entry.hpp>
#include <tgraph/text/metaspace.hpp>
#include <utility>
#include <vector>

namespace tgraph::detail::tokenizing {

struct DecoderSettings {
  enum class Kind { byte_level, byte_fallback, word_pieces, spaced };

  Kind kind = Kind::spaced;
  std::string prefix = "##";  // of a piece that continues a word
  bool tidy_pieces = true;    // WordPiece's "cleanup", which sees one token at a time
  bool tidy_text = false;     // transformers' "clean_up_tokenization_spaces", which sees across tokens
  bool strips_space = false;  // with byte fallback: the one that a text starts with
};

/// Llama's decoder, which is the one that gives a text back.
inline DecoderSettings read_fallback_decoder(const Entry& entry) {
  Json steps = Json::array({{{"type", "Replace"}, {"pattern", {{"String", space_mark}}}, {"content", " "}},
                            {{"type", "ByteFallback"}},
                            {{"type", "Fuse"}}});
  const bool strips = entry["decoders"].json() != steps;
  if (strips) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  if (entry["type"].string("") != "Sequence" || entry["decoders"].json() != steps) {
    entry.refuse("is not the one supported with byte_fallback: a Sequence of ", steps.dump(),
                 ", with or without the last");
  }
  return {.kind = DecoderSettings::Kind::byte_fallback, .strips_space = strips};
}

/// The bytes that a token of a BPE with byte fallback stands for.
inline std::string fallback_bytes(std::string_view token) {
  if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) {
    unsigned char byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) return {static_cast<char>(byte)};
  }
  std::string bytes;
  while (!token.empty()) {
    const bool is_space = token.starts_with(space_mark);
    bytes += is_space ? ' ' : token.front();
    token.remove_prefix(is_space ? space_mark.size() : 1);
  }
  return bytes;
}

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
    } else if (settings_.kind == DecoderSettings::Kind::byte_fallback) {
      for (const char byte : fallback_bytes(token)) {
        if (std::exchange(started_, true) || byte != ' ' || !settings_.strips_space)
          characters_.add(byte, text);
      }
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
