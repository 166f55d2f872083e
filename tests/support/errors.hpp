// Errors as values, for checks that run on other threads or ranks than the test framework.
#pragma once

#include <string>
#include <tgraph/core/error.hpp>

namespace tgraph::test {

/// The message of the `Error` that `action` throws, or nothing.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace tgraph::test
