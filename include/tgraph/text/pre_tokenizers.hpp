// The steps that cut a text into the words that a model sees one at a time, and their names in
// tokenizer.json.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tgraph/text/entry.hpp>
#include <tgraph/text/metaspace.hpp>
#include <tgraph/text/pattern.hpp>
#include <tgraph/text/unicode.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

using TakeWord = std::function<void(std::string_view)>;
/// Takes a text that is not empty, and hands on words that are not.
using PreTokenizer = std::function<void(std::string_view, const TakeWord&)>;

struct PreTokenizers {
  /// Each step is a level of recursion.
  static constexpr std::size_t most_steps = 64;

  std::vector<PreTokenizer> steps;
  bool byte_level = false;                            // the model's tokens spell bytes
  std::optional<Metaspace> metaspace = std::nullopt;  // before the steps
};

inline void for_each_word(std::span<const PreTokenizer> steps, std::string_view text, const TakeWord& take) {
  if (steps.empty()) return take(text);
  if (steps.size() == 1) return steps.front()(text, take);
  steps.front()(text, [&](std::string_view word) { for_each_word(steps.subspan(1), word, take); });
}

/// Like a Pattern that matches one character.
struct CharacterClass {
  bool (*has)(Code);

  template <class Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    for (std::size_t at = 0; at < text.size();) {
      const Character character = first_character(text.substr(at));
      if (has(character.code)) visit(at, at + character.bytes);
      at += character.bytes;
    }
  }
};

/// What becomes of a delimiter.
enum class Delimiter { removed, isolated, joins_previous, joins_next, joins_its_kind };

inline Delimiter read_delimiter(const Entry& behavior) {
  return static_cast<Delimiter>(
      behavior.choice({"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}));
}

/// The matches are the delimiters, or with `invert` what lies between them is.
template <class Matcher>
PreTokenizer split_at(Matcher given, Delimiter fate, bool invert = false) {
  return [=, matcher = std::move(given)](std::string_view text, const TakeWord& take) {
    std::size_t begin = 0, end = 0;  // of the word so far
    bool after_delimiter = false;
    const auto end_word = [&] {
      if (begin < end && !(after_delimiter && fate == Delimiter::removed))
        take(text.substr(begin, end - begin));
      begin = end;
    };
    const auto advance = [&](std::size_t to, bool delimiter) {
      if (to == end) return;
      const bool joined = (fate == Delimiter::joins_previous && delimiter && !after_delimiter) ||
                          (fate == Delimiter::joins_next && after_delimiter && !delimiter) ||
                          (fate == Delimiter::joins_its_kind && delimiter == after_delimiter);
      if (!joined) end_word();
      end = to;
      after_delimiter = delimiter;
    };
    matcher.for_each_match(text, [&](std::size_t from, std::size_t to) {
      advance(from, invert);
      advance(to, !invert);
    });
    advance(text.size(), invert);
    end_word();
  };
}

inline void add_prefix_space(std::string_view text, const TakeWord& take) {
  text.starts_with(' ') ? take(text) : take(std::string(" ").append(text));
}

/// The words stay bytes: it is the model that knows how its tokens spell them.
inline PreTokenizers byte_level_pre_tokenizers(bool prefix_space, bool gpt2_words) {
  PreTokenizers result{.steps = {}, .byte_level = true};
  if (prefix_space) result.steps.emplace_back(add_prefix_space);
  if (gpt2_words) {
    result.steps.push_back(split_at(
        oniguruma_pattern(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Delimiter::isolated));
  }
  return result;
}

inline PreTokenizers qwen_pre_tokenizers(bool prefix_space) {
  PreTokenizers result = byte_level_pre_tokenizers(prefix_space, false);
  const Pattern words = oniguruma_pattern(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  result.steps.insert(result.steps.begin(), split_at(words, Delimiter::isolated));
  return result;
}

inline PreTokenizers bert_pre_tokenizers() {
  return {{split_at(CharacterClass{is_space}, Delimiter::removed),
           split_at(CharacterClass{is_punctuation}, Delimiter::isolated)}};
}

inline PreTokenizers read_pre_tokenizers(const Entry& entry) {
  if (!entry) return {};
  const std::string type = entry["type"].string();
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizers(entry["add_prefix_space"].flag(true), entry["use_regex"].flag(true));
  }
  if (type == "Metaspace") {
    PreTokenizers result{.steps = {}, .metaspace = read_metaspace(entry)};
    if (entry["split"].flag(true))
      result.steps.push_back(split_at(Pattern(space_mark, PCRE2_LITERAL), Delimiter::joins_next));
    return result;
  }
  if (type == "BertPreTokenizer") return bert_pre_tokenizers();
  if (type == "WhitespaceSplit") return {{split_at(CharacterClass{is_space}, Delimiter::removed)}};
  if (type == "Whitespace") {
    const Pattern words(text("[", word_characters, "]+|[^", word_characters, "\\p{White_Space}]+"));
    return {{split_at(words, Delimiter::removed, true)}};
  }
  if (type == "Punctuation") {
    const Entry behavior = entry["behavior"];
    return {{split_at(CharacterClass{is_punctuation},
                      behavior ? read_delimiter(behavior) : Delimiter::isolated)}};
  }
  if (type == "Digits") {
    const bool alone = entry["individual_digits"].flag(false);
    return {{split_at(CharacterClass{is_number}, alone ? Delimiter::isolated : Delimiter::joins_its_kind)}};
  }
  if (type == "Split") {
    return {{split_at(read_pattern(entry["pattern"]), read_delimiter(entry["behavior"]),
                      entry["invert"].flag(false))}};
  }
  if (type != "Sequence") {
    entry["type"].unsupported(
        "ByteLevel, Metaspace, BertPreTokenizer, Whitespace, WhitespaceSplit, Punctuation, Digits, Split, "
        "Sequence");
  }
  PreTokenizers all;
  for (const Entry& item : entry["pretokenizers"].items()) {
    if (all.byte_level) item.refuse("comes after ByteLevel, which is only supported as the last");
    const PreTokenizers part = read_pre_tokenizers(item);
    if (part.metaspace) {
      if (all.metaspace || !all.steps.empty())
        item.refuse("has Metaspace, which is only supported as the first");
      all.metaspace = part.metaspace;
    }
    all.steps.insert(all.steps.end(), part.steps.begin(), part.steps.end());
    all.byte_level = part.byte_level;
    if (all.steps.size() > PreTokenizers::most_steps) {
      entry.refuse("has more than ", PreTokenizers::most_steps, " steps");
    }
  }
  return all;
}

}  // namespace tgraph::detail::tokenizing
