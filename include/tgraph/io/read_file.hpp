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

namespace tgraph::detail {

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

/// The bytes of a file or a pipe.
inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = SIZE_MAX) {
  std::error_code unknown;
  const std::uintmax_t size = std::filesystem::file_size(path, unknown);
  std::ifstream in(path, std::ios::binary);
  std::string content;
  std::array<char, 1U << 16U> buffer{};
  while (in) {
    if ((unknown ? content.size() : size) > most_bytes)
      fail("cannot read ", path.string(), ": it has more than ", most_bytes, " bytes.");
    in.read(buffer.data(), buffer.size());
    content.append(buffer.data(), static_cast<std::size_t>(in.gcount()));
  }
  if (!in.eof()) fail("cannot read ", path.string(), ": ", std::generic_category().message(errno), ".");
  return content;
}

}  // namespace tgraph::detail
