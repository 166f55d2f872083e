// Unicode as Hugging Face's tokenizers sees it. Its categories for BERT are those of Unicode 8, and its
// normal forms those of Unicode 9. utf8proc has the newest version, so what has changed since is undone here.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <tgraph/text/utf8.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

struct CodeRange {
  Code first, last;
};

inline bool is_among(Code code, std::span<const CodeRange> sorted) {
  if (code < sorted.front().first) return false;
  const auto range = std::ranges::lower_bound(sorted, code, {}, &CodeRange::last);
  return range != sorted.end() && range->first <= code;
}

// These two ask only about marks, punctuation, format characters, and characters that decompose or compose.
// A range may span others, but none that is older. scripts/check-tokenizers tries every code point.
inline bool is_after_unicode_9(Code code) {
  static constexpr CodeRange ranges[] = {
      {0x061D, 0x061D},   {0x07FD, 0x07FD},   {0x0890, 0x089F},   {0x08CA, 0x08D3},   {0x09FD, 0x09FE},
      {0x0A76, 0x0A76},   {0x0AFA, 0x0AFF},   {0x0B55, 0x0B55},   {0x0C04, 0x0C04},   {0x0C3C, 0x0C3C},
      {0x0C77, 0x0C77},   {0x0C84, 0x0C84},   {0x0CF3, 0x0D00},   {0x0D3B, 0x0D3C},   {0x0D81, 0x0D81},
      {0x0EBA, 0x0EBA},   {0x0ECE, 0x0ECE},   {0x1715, 0x1715},   {0x180F, 0x180F},   {0x1ABF, 0x1AEB},
      {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1CF7, 0x1CF7},   {0x1DF6, 0x1DFA},   {0x2E45, 0x2E5D},
      {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},   {0xAB66, 0xAB69},
      {0x105C9, 0x105E4}, {0x10781, 0x107BA}, {0x10D24, 0x10D6E}, {0x10EAB, 0x10F89}, {0x11070, 0x11074},
      {0x110C2, 0x110CD}, {0x11145, 0x11146}, {0x111CE, 0x111CF}, {0x11241, 0x11241}, {0x1133B, 0x1133B},
      {0x11382, 0x113E2}, {0x1145A, 0x1145A}, {0x1145E, 0x1145E}, {0x116B9, 0x116B9}, {0x1182C, 0x1183B},
      {0x11930, 0x11AA2}, {0x11B00, 0x11BE1}, {0x11D31, 0x11FFF}, {0x12FF1, 0x12FF2}, {0x13430, 0x13455},
      {0x1611E, 0x1612F}, {0x16D63, 0x16E9A}, {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87}, {0x16FE2, 0x16FF1},
      {0x1CCD6, 0x1CF46}, {0x1DF04, 0x1DF1E}, {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};
  return is_among(code, ranges);
}

inline bool is_after_unicode_8(Code code) {
  static constexpr CodeRange ranges[] = {
      {0x08D4, 0x08E2},   {0x1DFB, 0x1DFB},   {0x2E43, 0x2E44},   {0xA8C5, 0xA8C5},   {0x1123E, 0x1123E},
      {0x11435, 0x1145D}, {0x11660, 0x1166C}, {0x11C2F, 0x11CB6}, {0x1E000, 0x1E02A}, {0x1E944, 0x1E95F}};
  return is_among(code, ranges) || is_after_unicode_9(code);
}

inline utf8proc_category_t category_in_unicode_8(Code code) {
  switch (code) {
    case 0x166D:
    case 0x111C9:
      return UTF8PROC_CATEGORY_PO;
    case 0x1734:
    case 0x1171E:
      return UTF8PROC_CATEGORY_MN;
    case 0x1885:
    case 0x1886:
      return UTF8PROC_CATEGORY_LO;
    case 0xA9BD:
      return UTF8PROC_CATEGORY_MC;
    default:
      return is_after_unicode_8(code) ? UTF8PROC_CATEGORY_CN : utf8proc_category(code);
  }
}

inline bool is_mark_in_unicode_9(Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  if (code == 0x111C9 || is_after_unicode_9(code)) return false;
  return code == 0x1CF2 || code == 0x1CF3 ||
         (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME);
}

/// Unicode's White_Space.
inline bool is_space(Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

inline bool is_number(Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

/// All of ASCII's symbols count, as $ and ^ do.
inline bool is_punctuation(Code code) {
  const utf8proc_category_t category = category_in_unicode_8(code);
  return category >= UTF8PROC_CATEGORY_PC &&
         category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

inline std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code))
    text.remove_prefix(first_character(text).bytes);
  return text;
}

inline std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) text.remove_suffix(last_character(text).bytes);
  return text;
}

/// NFD, or NFKD if `compatible`. utf8proc_map would sort a run of marks in quadratic time.
inline std::vector<Code> decomposed(std::string_view text, bool compatible) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes;
  std::array<Code, 18> parts{};  // of U+FDFA, the most that there are
  for_each_character(text, [&](Code code) {
    if (code < 0x80 || is_after_unicode_9(code)) return codes.push_back(code);
    const auto count = utf8proc_decompose_char(code, parts.data(), std::ssize(parts), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });
  const auto order = [](Code code) {
    return code < 0x80 || is_after_unicode_9(code) ? 0 : int{utf8proc_get_property(code)->combining_class};
  };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), order);
    end = std::find_if_not(begin, codes.end(), order);
    if (end - begin < 2) continue;
    std::multimap<int, Code> marks;  // equals keep their order
    for (const Code mark : std::span(begin, end)) marks.emplace(order(mark), mark);
    std::ranges::transform(marks, begin, [](const auto& mark) { return mark.second; });
  }
  return codes;
}

/// Makes NFC of NFD, and NFKC of NFKD.
inline void compose(std::vector<Code>& codes) {
  std::vector<Code> composed;
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find_if(begin, codes.end(), is_after_unicode_9);
    const auto count = utf8proc_normalize_utf32(
        &*begin, end - begin, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    composed.insert(composed.end(), begin, begin + count);
    begin = std::find_if_not(end, codes.end(), is_after_unicode_9);
    composed.insert(composed.end(), end, begin);
  }
  codes = std::move(composed);
}

}  // namespace tgraph::detail::tokenizing
