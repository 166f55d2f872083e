// A regular expression on UTF-8, matched by PCRE2, and the dialect in which tokenizer.json writes one.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>
#include <tgraph/text/entry.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <tgraph/core/error.hpp>

namespace tgraph::detail::tokenizing {

/// Copies share the compiled code, and threads may share one.
class Pattern {
 public:
  explicit Pattern(std::string_view source, std::uint32_t options = PCRE2_UCP | PCRE2_MULTILINE) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_ = {pcre2_compile_8(units(source), source.size(), options | PCRE2_UTF, &error, &offset, nullptr),
             pcre2_code_free_8};
    if (!code_) fail(describe(error));
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // only for speed, so it may fail
    std::uint32_t matches_empty = 0;
    pcre2_pattern_info_8(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty != 0) fail("it can match an empty text");
  }

  /// Calls `visit(begin, end)` for each match in `text`, which must be valid UTF-8.
  template <class Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    const std::unique_ptr<pcre2_match_data_8, decltype(&pcre2_match_data_free_8)> match(
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!match) throw std::bad_alloc();
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer_8(match.get());
    for (std::size_t at = 0; at < text.size(); at = bounds[1]) {
      // To check the text for each match would be quadratic.
      const int status =
          pcre2_match_8(code_.get(), units(text), text.size(), at, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) return;
      if (status < 0) fail("cannot split the text into words: ", describe(status), ".");
      visit(bounds[0], bounds[1]);
    }
  }

  [[nodiscard]] bool occurs_in(std::string_view text) const {
    bool found = false;
    for_each_match(text, [&](std::size_t /*begin*/, std::size_t /*end*/) { found = true; });
    return found;
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  static std::string describe(int error) {
    std::array<PCRE2_UCHAR8, 256> message{};
    pcre2_get_error_message_8(error, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

/// What \w is to Rust, for use between brackets.
inline constexpr std::string_view word_characters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

/// tokenizer.json's patterns are Oniguruma's. This takes the part of its syntax that means the same to PCRE2,
/// which is all that GPT-2, Llama and Qwen use, and refuses the rest.
inline Pattern oniguruma_pattern(std::string_view source) {
  // An escape, a counted repeat and what follows it, the opening of a group, && or any one character.
  static const Pattern part(
      R"((?s)\\[pP]\{[A-Z][a-z]?\}|\\.|\{\d*,?\d*\}[+?]?|\((?:\*|\?(?:<[=!]|i[:)]|.))|&&|.)");
  static const Pattern differs(
      R"(^(?:\\(?![sSdDfnrt]|[pP]\{)[[:alnum:]]|\{,|\{\d+\}\?|\{.*\}\+|\((?:\*|\?(?![:=!>]|<[=!]|i:))|&&))");
  std::string translated;
  bool in_brackets = false;
  part.for_each_match(source, [&](std::size_t begin, std::size_t end) {
    const std::string_view piece = source.substr(begin, end - begin);
    if (differs.occurs_in(piece) || (in_brackets && piece == "[")) fail("it has ", piece);
    if (piece == "[" || piece == "]") in_brackets = piece == "[";
    // PCRE2's \s would also take U+180E.
    translated += piece == "\\s" ? "\\p{White_Space}" : piece == "\\S" ? "\\P{White_Space}" : piece;
  });
  return Pattern(translated);
}

inline Pattern read_pattern(const Entry& entry) {
  const bool literal = entry["String"].is_stated();
  const Entry source = entry[literal ? "String" : "Regex"];
  const std::string written = source.string();
  try {
    return literal ? Pattern(written, PCRE2_LITERAL) : oniguruma_pattern(written);
  } catch (const Error& error) {
    source.refuse("is not supported: ", error.what());
  }
}

}  // namespace tgraph::detail::tokenizing
