// Finds special tokens, normalizes the text between them, cuts it into words, and words into pieces.
#include "wordpiece.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <tgraph/core/error.hpp>

#include "text.hpp"

namespace embed {
namespace {

utf8proc_category_t category(char32_t c) { return utf8proc_category(static_cast<utf8proc_int32_t>(c)); }

bool is_dropped(char32_t c) {
  if (c == U'\t' || c == U'\n' || c == U'\r') return false;
  const utf8proc_category_t kind = category(c);
  return c == U'\uFFFD' || kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
         kind == UTF8PROC_CATEGORY_CO;
}

/// All of ASCII's symbols count, as $ and ^ do.
bool is_punctuation(char32_t c) {
  const auto last = c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
  return category(c) >= UTF8PROC_CATEGORY_PC && category(c) <= last;
}

/// Hugging Face's list, which is no Unicode property: it lacks the later extensions and the start of E.
bool is_ideograph(char32_t c) {
  constexpr std::pair<char32_t, char32_t> blocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(blocks, [c](auto block) { return c >= block.first && c <= block.second; });
}

/// NFD, less the nonspacing marks. UTF8PROC_STRIPMARK would take spacing marks too, which are Indic vowels.
std::u32string without_accents(const std::u32string& text) {
  const std::string bytes = encode(text);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                               std::ssize(bytes), &result, UTF8PROC_DECOMPOSE);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  if (length < 0) tgraph::detail::fail("cannot normalize the text: ", utf8proc_errmsg(length));
  std::u32string parts = decode({reinterpret_cast<const char*>(result), static_cast<std::size_t>(length)});
  std::erase_if(parts, [](char32_t c) { return category(c) == UTF8PROC_CATEGORY_MN; });
  return parts;
}

std::u32string lowered(const std::u32string& text) {
  std::u32string lower;
  for (const char32_t c : text) {
    lower += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(c)));
    if (c == U'İ') lower += U'\u0307';  // the one letter whose lower case is two characters
  }
  return lower;
}

std::u32string normalize(const WordPiece& rules, std::string_view text) {
  std::u32string clean;
  for (const char32_t c : decode(text)) {
    if (rules.split_ideographs && is_ideograph(c)) {
      clean += {U' ', c, U' '};
    } else if (!is_dropped(c)) {
      clean += is_space(c) ? U' ' : c;
    }
  }
  if (rules.strip_accents) clean = without_accents(clean);
  return rules.lower_case ? lowered(clean) : clean;
}

/// The longest known piece, again and again. A word with any part left over is unknown as a whole.
std::vector<i64> pieces_of(const WordPiece& rules, std::u32string_view word) {
  if (word.size() > longest_word) return {rules.ids.at(rules.unknown)};
  std::vector<i64> pieces;
  for (std::size_t length = word.size(); length > 0;) {
    const auto piece = rules.ids.find((pieces.empty() ? "" : "##") + encode(word.substr(0, length)));
    if (piece != rules.ids.end()) {
      pieces.push_back(piece->second);
      word.remove_prefix(length);
      length = word.size();
    } else if (--length == 0) {
      return {rules.ids.at(rules.unknown)};
    }
  }
  return pieces;
}

void append_words(const WordPiece& rules, std::string_view text, std::vector<i64>& ids) {
  const std::u32string normal = normalize(rules, text);
  const auto ends_word = [](char32_t c) { return c == U' ' || is_punctuation(c); };
  for (auto begin = normal.begin(), end = begin; begin != normal.end(); begin = end) {
    end = ends_word(*begin) ? begin + 1 : std::find_if(begin, normal.end(), ends_word);
    if (*begin != U' ') std::ranges::copy(pieces_of(rules, {begin, end}), std::back_inserter(ids));
  }
}

/// The length of the longest of `tokens` that `text` begins with, or 0.
std::size_t match(const std::vector<std::string>& tokens, std::string_view text) {
  std::size_t longest = 0;
  for (const std::string& token : tokens) {
    if (text.starts_with(token)) longest = std::max(longest, token.size());
  }
  return longest;
}

}  // namespace

std::vector<i64> WordPiece::tokenize(std::string_view text, Index limit) const {
  const std::vector<std::string> special = special_tokens();
  std::vector<i64> result = {ids.at(first)};
  while (!text.empty() && std::ssize(result) < limit) {
    std::size_t plain = 0;
    while (plain < text.size() && match(special, text.substr(plain)) == 0) ++plain;
    append_words(*this, text.substr(0, plain), result);
    const std::size_t length = match(special, text.substr(plain));
    if (length > 0) result.push_back(ids.at(std::string(text.substr(plain, length))));
    text.remove_prefix(plain + length);
  }
  result.resize(std::min(result.size(), static_cast<std::size_t>(limit - 1)));
  result.push_back(ids.at(last));
  result.shrink_to_fit();
  return result;
}

}  // namespace embed
