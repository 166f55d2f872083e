// A text file as its lines, whichever system saved it.
#pragma once

#include <string_view>
#include <tgraph/core/error.hpp>

#include "files.hpp"

namespace common {

/// Each line, without its LF, CRLF or CR, and the first without a byte order mark.
inline std::vector<std::string> read_lines(const std::filesystem::path& path,
                                           std::size_t most_bytes = SIZE_MAX) {
  const std::string content = read_file(path, most_bytes);
  std::string_view rest = content;
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF"))
    tgraph::detail::fail(path.string(), " is UTF-16; save it as UTF-8.");
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::vector<std::string> lines;
  while (!rest.empty()) {
    rest.remove_prefix(lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n"))).size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  return lines;
}

}  // namespace common
