// Text files as lines of Unicode.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace embed {

/// Each line, without its LF, CRLF or CR, and the first without a byte order mark. Refuses invalid UTF-8.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// The lines that are not blank. Refuses a file that has none.
std::vector<std::string> read_sentences(const std::filesystem::path& path);

/// Refuses invalid UTF-8.
std::u32string decode(std::string_view text);

std::string encode(std::u32string_view text);

/// Unicode's White_Space.
bool is_space(char32_t c);

}  // namespace embed
