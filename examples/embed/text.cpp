// Cuts files into lines, and converts between UTF-8 and code points with utf8proc.
#include "text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <common/files.hpp>
#include <tgraph/core/error.hpp>

namespace embed {

using tgraph::detail::fail;

std::u32string decode(std::string_view text) {
  std::u32string decoded;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t c = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes + at, std::ssize(text) - at, &c);
    if (length < 0) fail("not valid UTF-8 at byte ", at + 1, ".");
    decoded += static_cast<char32_t>(c);
    at += length;
  }
  return decoded;
}

std::string encode(std::u32string_view text) {
  std::string encoded;
  for (const char32_t c : text) {
    utf8proc_uint8_t bytes[4];
    encoded.append(bytes, bytes + utf8proc_encode_char(static_cast<utf8proc_int32_t>(c), bytes));
  }
  return encoded;
}

bool is_space(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
  return (c >= U'\t' && c <= U'\r') || c == U'\x85' || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::vector<std::string> read_lines(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  const std::string content = common::read_file(path);
  std::string_view rest = content;
  if (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());
  std::vector<std::string> lines;
  while (!rest.empty()) {
    const std::string& line = lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n")));
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
    try {
      decode(line);
    } catch (const tgraph::Error& error) {
      fail(path.string(), ", line ", lines.size(), ": ", error.what());
    }
  }
  return lines;
}

std::vector<std::string> read_sentences(const std::filesystem::path& path) {
  std::vector<std::string> lines = read_lines(path);
  std::erase_if(lines, [](const std::string& line) { return std::ranges::all_of(decode(line), is_space); });
  if (lines.empty()) fail(path.string(), " is empty or blank: there is nothing to embed.");
  return lines;
}

}  // namespace embed
