// The one exception type that tgraph throws, and the helper that words it.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace tgraph {

/// Bad input or an impossible request. The message names the call, the cause and the values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

// Not constexpr on purpose: reached while a graph is compiled, it stops the build at the message.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

}  // namespace detail
}  // namespace tgraph
