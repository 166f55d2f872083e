// The one exception type that tgraph throws, and the helper that words it.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <locale>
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

/// Anything that a stream prints, so that a message's code is a list of these and no more.
struct TextPart {
  const void* value;
  void (*print)(std::ostream&, const void*);

  explicit TextPart(const char* letters) : value(letters), print(print_letters) {}
  template <class T>
  explicit TextPart(const T& part) : value(&part), print(print_as<T>) {}

  static void print_letters(std::ostream& out, const void* letters) {
    out << static_cast<const char*>(letters);
  }
  template <class T>
  static void print_as(std::ostream& out, const void* part) {
    out << *static_cast<const T*>(part);
  }
};

[[gnu::noinline]] inline std::string joined(std::initializer_list<TextPart> parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const TextPart& part : parts) part.print(out, part.value);
  return out.str();
}

#ifdef __cpp_exceptions
[[noreturn, gnu::noinline]] inline void fail_with(std::initializer_list<TextPart> parts) {
  throw Error(joined(parts));
}
#endif

template <class... Parts>
std::string text(const Parts&... parts) {
  return joined({TextPart(parts)...});
}

// Not constexpr on purpose: reached while a graph is compiled, it stops the build at the message.
template <class... Parts>
[[noreturn]] void fail([[maybe_unused]] const Parts&... parts) {
#ifdef __cpp_exceptions
  fail_with({TextPart(parts)...});
#else
  std::abort();  // as the standard library does where it would throw
#endif
}

}  // namespace detail
}  // namespace tgraph
