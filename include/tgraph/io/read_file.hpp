// A whole file in memory, or an Error that names the file and the cause.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <tgraph/core/error.hpp>
#include <utility>
#include <vector>

namespace tgraph {
namespace detail {

/// Of a config or a vocabulary.
inline constexpr std::size_t most_table_bytes = std::size_t{1} << 28U;

/// Where a save keeps both versions of a folder's files while it switches them.
inline constexpr const char* switch_folder = ".tgraph-switch";

/// A link that leads nowhere counts, so that reading it gives an error. One that a switch made does not: it
/// stands for a file that the folder has only in its other version.
inline bool is_there(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error)) return true;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  return !error && *target.begin() != switch_folder;
}

/// Calls `visit(bytes)` for each stretch of a file or a pipe.
void for_each_block(const std::filesystem::path& path, std::size_t most_bytes, const auto& visit) {
  std::error_code unknown;
  const std::uintmax_t size = std::filesystem::file_size(path, unknown);
  std::ifstream in(path, std::ios::binary);
  std::array<char, 1U << 16U> buffer{};
  for (std::size_t done = 0; in;) {
    if ((unknown ? done : size) > most_bytes)
      fail("cannot read ", path.string(), ": it has more than ", most_bytes, " bytes.");
    if (!in.read(buffer.data(), buffer.size()) && !in.eof()) break;
    done += static_cast<std::size_t>(in.gcount());
    visit(std::string_view(buffer.data(), static_cast<std::size_t>(in.gcount())));
  }
  if (!in.eof()) fail("cannot read ", path.string(), ": ", std::generic_category().message(errno), ".");
}

/// Calls `visit(line)` for each line that `read_lines` gives.
void for_each_line(const std::filesystem::path& path, std::size_t most_bytes, const auto& visit) {
  std::string line;
  bool is_first = true, follows_return = false;
  for_each_block(path, most_bytes, [&](std::string_view bytes) {
    if (is_first && (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")))
      fail(path.string(), " is UTF-16; save it as UTF-8.");
    if (std::exchange(is_first, false) && bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
    for (const char letter : bytes) {
      if (std::exchange(follows_return, letter == '\r') && letter == '\n') continue;
      letter == '\r' || letter == '\n' ? void(visit(std::exchange(line, {}))) : line.push_back(letter);
    }
  });
  if (!line.empty()) visit(std::move(line));
}

}  // namespace detail

/// The bytes of a file or a pipe.
inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = SIZE_MAX) {
  std::string content;
  detail::for_each_block(path, most_bytes, [&](std::string_view bytes) { content += bytes; });
  return content;
}

/// Each line of a text file, without its LF, CRLF or CR, and the first without a byte order mark.
inline std::vector<std::string> read_lines(const std::filesystem::path& path,
                                           std::size_t most_bytes = SIZE_MAX) {
  std::vector<std::string> lines;
  detail::for_each_line(path, most_bytes, [&](std::string line) { lines.push_back(std::move(line)); });
  return lines;
}

}  // namespace tgraph
