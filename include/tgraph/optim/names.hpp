// Choosing parameters by name.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <tgraph/core/error.hpp>
#include <vector>

namespace tgraph::detail {

using Names = std::vector<std::string>;

[[noreturn]] inline void refuse_name(std::string_view name, const Names& known) {
  constexpr std::size_t most = 64;
  std::string list;
  for (std::size_t i = 0; i < known.size() && i <= most; ++i)
    list += text(i == 0 ? "" : ", ", i == most ? "..." : known[i]);
  fail("tgraph: there is no parameter '", name, "'. There are: ", list, ".");
}

inline int number_of(std::string_view name, const Names& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) refuse_name(name, names);
  return static_cast<int>(found - names.begin());
}

/// Whether `pattern` is the name that `parts` make with dots between them. With `loosely`, it may also be
/// that of a struct around it, and a `*` stands for any letters.
constexpr bool is_named(std::span<const std::string_view> parts, std::string_view pattern, bool loosely) {
  const auto letter = [parts](std::size_t at) {
    for (const std::string_view& part : parts) {
      if (at < part.size()) return part[at];
      if (at == part.size()) return &part == &parts.back() ? '\0' : '.';
      at -= part.size() + 1;
    }
    return '\0';
  };
  // After a mismatch, the last star takes one more letter.
  std::size_t star = std::string_view::npos, taken = 0;
  for (std::size_t p = 0, at = 0;;) {
    if (p == pattern.size() && (letter(at) == '\0' || (loosely && letter(at) == '.'))) return true;
    if (loosely && p < pattern.size() && pattern[p] == '*') {
      star = ++p;
      taken = at;
    } else if (p < pattern.size() && letter(at) != '\0' && letter(at) == pattern[p]) {
      ++p;
      ++at;
    } else if (star != std::string_view::npos && letter(taken) != '\0') {
      p = star;
      at = ++taken;
    } else {
      return false;
    }
  }
}

/// For each of `names`, whether a pattern names it loosely. A pattern that chooses nothing is refused.
inline std::vector<bool> chosen_by(const Names& patterns, const Names& names) {
  std::vector<bool> chosen(names.size());
  for (const std::string& pattern : patterns) {
    bool any = false;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::string_view name = names[i];
      if (is_named({&name, 1}, pattern, true)) any = chosen[i] = true;
    }
    if (!any) refuse_name(pattern, names);
  }
  return chosen;
}

}  // namespace tgraph::detail
