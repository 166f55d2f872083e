// Walks UTF-8 by characters with utf8proc, and makes valid UTF-8 of bytes that arrive one by one.
#pragma once

#include <utf8proc.h>
#include <tgraph/core/error.hpp>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace tgraph::detail::tokenizing {

using Code = utf8proc_int32_t;

struct Character {
  Code code;
  std::size_t bytes;  // 0 if the text is empty, or does not begin with a valid character
};

inline Character first_character(std::string_view text) {
  if (text.empty()) return {0, 0};
  if (static_cast<unsigned char>(text[0]) < 0x80) return {text[0], 1};
  Code code = 0;
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return {code, bytes < 0 ? 0 : static_cast<std::size_t>(bytes)};
}

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

[[noreturn]] inline void refuse_invalid(std::size_t offset) {
  fail("the text is not valid UTF-8 at byte offset ", offset, ".");
}

/// Of valid text.
inline Character last_character(std::string_view text) {
  std::size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  return first_character(text.substr(start));
}

/// The length of the valid UTF-8 that `text` begins with.
inline std::size_t valid_bytes(std::string_view text) {
  std::size_t at = 0;
  while (const std::size_t bytes = first_character(text.substr(at)).bytes) at += bytes;
  return at;
}

/// Of valid text.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character.code);
    text.remove_prefix(character.bytes);
  }
}

inline void append_character(std::string& text, Code code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

/// Holds back the start of a character until the rest comes. As in Rust and Python, a start that is broken
/// off becomes one U+FFFD, and so does each byte that starts nothing.
class Utf8Assembler {
 public:
  void add(char byte, std::string& text) {
    if (!held_.empty() && !can_become_valid(held_ + byte)) finish(text);
    held_ += byte;
    if (first_character(held_).bytes > 0) {
      text += std::exchange(held_, {});
    } else if (!can_become_valid(held_)) {
      finish(text);
    }
  }

  void finish(std::string& text) {
    if (!held_.empty()) append_character(text, 0xFFFD);
    held_.clear();
  }

 private:
  // Only a second byte has a narrower range than 80 to BF, and that range has one of those two ends.
  static bool can_become_valid(const std::string& start) {
    return first_character(start + "\x80\x80\x80").bytes > 0 ||
           first_character(start + "\xBF\xBF\xBF").bytes > 0;
  }

  std::string held_;
};

}  // namespace tgraph::detail::tokenizing
