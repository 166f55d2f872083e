// Words a message, and ends a command with it.
#pragma once

#include <sstream>
#include <string>
#include <tgraph/core/error.hpp>

namespace common {

std::string text(const auto&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

[[noreturn]] void fail(const auto&... parts) { throw tgraph::Error(text(parts...)); }

/// As `[2,3]`.
std::string shape_text(const auto& sizes) {
  std::string all;
  for (const auto size : sizes) all += text(all.empty() ? "" : ",", size);
  return "[" + all + "]";
}

}  // namespace common
