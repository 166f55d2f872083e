// How the files of a byte-level tokenizer spell bytes: a visible Latin-1 character stands for itself, and the
// other bytes take the characters from U+0100 on.
#pragma once

#include <array>
#include <string>
#include <tgraph/text/utf8.hpp>

namespace tgraph::detail::tokenizing {

struct ByteSpelling {
  std::array<Code, 256> character_of{};
  std::array<int, 0x144> byte_of{};  // -1 for a character that spells none

  constexpr ByteSpelling() {
    byte_of.fill(-1);
    std::size_t spare = 0x100;
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const std::size_t code = visible ? byte : spare++;
      character_of[byte] = static_cast<Code>(code);
      byte_of[code] = static_cast<int>(byte);
    }
  }
};

inline constexpr ByteSpelling byte_spelling;

inline std::string spelled(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes)
    append_character(token, byte_spelling.character_of[static_cast<unsigned char>(byte)]);
  return token;
}

/// A token with any other character is plain text, as special tokens are.
inline std::string bytes_of(std::string_view token) {
  std::string bytes;
  bool plain = false;
  for_each_character(token, [&](Code code) {
    const auto index = static_cast<std::size_t>(code);
    plain = plain || index >= byte_spelling.byte_of.size() || byte_spelling.byte_of[index] < 0;
    if (!plain) bytes += static_cast<char>(byte_spelling.byte_of[index]);
  });
  return plain ? std::string(token) : bytes;
}

}  // namespace tgraph::detail::tokenizing
