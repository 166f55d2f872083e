// Choosing parameters by name.
#pragma once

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

/// For each of `names`, whether a pattern is that name or the name of a struct around it. A pattern that
/// chooses nothing is refused.
inline std::vector<bool> chosen_by(const Names& patterns, const Names& names) {
  std::vector<bool> chosen(names.size());
  for (const std::string& pattern : patterns) {
    bool any = false;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::string& name = names[i];
      if (name.starts_with(pattern) && (name.size() == pattern.size() || name[pattern.size()] == '.'))
        any = chosen[i] = true;
    }
    if (!any) refuse_name(pattern, names);
  }
  return chosen;
}

}  // namespace tgraph::detail
