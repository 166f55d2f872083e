// The steps that rewrite a text before it is cut into words, and their names in tokenizer.json.
#pragma once

#include <functional>
#include <string>
#include <tgraph/text/entry.hpp>
#include <tgraph/text/pattern.hpp>
#include <tgraph/text/unicode.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

using Normalizer = std::function<std::string(std::string_view)>;

/// Replacements in a row could otherwise double a text again and again.
inline constexpr std::size_t most_growth = 64;

inline std::string normalized(const std::vector<Normalizer>& steps, std::string_view text) {
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = step(result);
    if (result.size() > most_growth * (text.size() + 1))
      fail("the tokenizer's normalizers make the text over ", most_growth, " times as long.");
  }
  return result;
}

/// `rewrite(code, out)` appends what a character becomes.
template <class Rewrite>
Normalizer by_character(Rewrite rewrite) {
  return [rewrite](std::string_view text) {
    std::string out;
    out.reserve(text.size());
    for_each_character(text, [&](Code code) { rewrite(code, out); });
    return out;
  };
}

inline Normalizer normal_form(bool compatible, bool composed) {
  return [=](std::string_view text) {
    std::vector<Code> codes = decomposed(text, compatible);
    if (composed) compose(codes);
    std::string out;
    for (const Code code : codes) append_character(out, code);
    return out;
  };
}

inline void lower_case(Code code, std::string& out) {
  append_character(out, utf8proc_tolower(code));
  if (code == 0x130) append_character(out, 0x307);  // İ, the one letter whose lower case is two characters
}

inline void drop_marks(Code code, std::string& out) {
  if (!is_mark_in_unicode_9(code)) append_character(out, code);
}

/// Spacing marks stay, since they are the vowels of Indic scripts.
inline void drop_nonspacing_marks(Code code, std::string& out) {
  if (category_in_unicode_8(code) != UTF8PROC_CATEGORY_MN) append_character(out, code);
}

inline void drop_controls(Code code, std::string& out) {
  const utf8proc_category_t category = category_in_unicode_8(code);
  const bool control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                       category == UTF8PROC_CATEGORY_CO || code == 0xFFFD;
  if (!control || code == '\t' || code == '\n' || code == '\r')
    append_character(out, is_space(code) ? ' ' : code);
}

inline void space_ideographs(Code code, std::string& out) {
  // Hugging Face's list, which is no Unicode property: it lacks the later extensions and the start of E.
  static constexpr CodeRange blocks[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                         {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                         {0x2F800, 0x2FA1F}};
  const bool ideograph = is_among(code, blocks);
  if (ideograph) out += ' ';
  append_character(out, code);
  if (ideograph) out += ' ';
}

inline std::string read_insertion(const Entry& entry) {
  std::string inserted = entry.string();
  if (inserted.size() > most_growth) entry.refuse("is longer than ", most_growth, " bytes");
  return inserted;
}

inline Normalizer replacing(const Pattern& pattern, const std::string& content) {
  return [=](std::string_view text) {
    std::string out;
    std::size_t done = 0;
    pattern.for_each_match(text, [&](std::size_t begin, std::size_t end) {
      out.append(text.substr(done, begin - done)).append(content);
      done = end;
    });
    return out.append(text.substr(done));
  };
}

inline std::vector<Normalizer> bert_normalizers(bool clean, const Entry& ideographs,
                                                const Entry& strip_accents, const Entry& lower) {
  std::vector<Normalizer> steps;
  if (clean) steps.push_back(by_character(drop_controls));
  if (ideographs.flag(true)) steps.push_back(by_character(space_ideographs));
  if (strip_accents.flag(lower.flag(true))) {
    steps.push_back(normal_form(false, false));
    steps.push_back(by_character(drop_nonspacing_marks));
  }
  if (lower.flag(true)) steps.push_back(by_character(lower_case));
  return steps;
}

inline std::vector<Normalizer> read_normalizers(const Entry& entry) {
  if (!entry) return {};
  const std::string type = entry["type"].string();
  if (type == "BertNormalizer") {
    return bert_normalizers(entry["clean_text"].flag(true), entry["handle_chinese_chars"],
                            entry["strip_accents"], entry["lowercase"]);
  }
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return {normal_form(type.starts_with("NFK"), type.ends_with('C'))};
  }
  if (type == "Lowercase") return {by_character(lower_case)};
  if (type == "StripAccents") return {by_character(drop_marks)};
  if (type == "Replace") return {replacing(read_pattern(entry["pattern"]), read_insertion(entry["content"]))};
  if (type == "Prepend") {
    return {[start = read_insertion(entry["prepend"])](std::string_view text) {
      return text.empty() ? "" : start + std::string(text);
    }};
  }
  if (type != "Sequence") {
    entry["type"].unsupported(
        "BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase, StripAccents, Replace, Prepend, Sequence");
  }
  std::vector<Normalizer> steps;
  for (const Entry& item : entry["normalizers"].items()) {
    for (Normalizer& step : read_normalizers(item)) steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace tgraph::detail::tokenizing
