// A JSON value that can end when no memory is left. The library's own destructor allocates for every
// container that is not empty, which would abort the process just as a failed allocation unwinds the stack.
#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>

namespace tgraph::detail {

struct JsonTree {
  JsonTree() = default;  // NOLINT(bugprone-exception-escape): null allocates nothing
  /// `text` has passed `JsonLimits`.
  explicit JsonTree(const std::string& text) : JsonTree() { std::istringstream(text) >> root; }
  JsonTree(const JsonTree&) = delete;
  JsonTree& operator=(const JsonTree&) = delete;
  ~JsonTree() { empty(root); }  // NOLINT(bugprone-exception-escape)

  nlohmann::json root;

 private:
  static void empty(nlohmann::json& value) {
    if (!value.is_structured()) return;
    for (nlohmann::json& part : value) empty(part);
    value.clear();
  }
};

}  // namespace tgraph::detail
