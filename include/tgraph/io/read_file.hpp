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

}  // namespace detail

/// The bytes of a file or a pipe.
inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = SIZE_MAX) {
  std::error_code unknown;
  const std::uintmax_t size = std::filesystem::file_size(path, unknown);
  std::ifstream in(path, std::ios::binary);
  std::string content;
  std::array<char, 1U << 16U> buffer{};
  while (in) {
    if ((unknown ? content.size() : size) > most_bytes)
      detail::fail("cannot read ", path.string(), ": it has more than ", most_bytes, " bytes.");
    in.read(buffer.data(), buffer.size());
    content.append(buffer.data(), static_cast<std::size_t>(in.gcount()));
  }
  if (!in.eof())
    detail::fail("cannot read ", path.string(), ": ", std::generic_category().message(errno), ".");
  return content;
}

/// Each line of a text file, without its LF, CRLF or CR, and the first without a byte order mark.
inline std::vector<std::string> read_lines(const std::filesystem::path& path,
                                           std::size_t most_bytes = SIZE_MAX) {
  const std::string content = read_file(path, most_bytes);
  std::string_view rest = content;
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF"))
    detail::fail(path.string(), " is UTF-16; save it as UTF-8.");
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::vector<std::string> lines;
  while (!rest.empty()) {
    rest.remove_prefix(lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n"))).size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  return lines;
}

}  // namespace tgraph
