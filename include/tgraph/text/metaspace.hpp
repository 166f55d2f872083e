// SentencePiece's way with spaces: they become a visible mark, and a text may get one in front.
#pragma once

#include <string>
#include <string_view>
#include <tgraph/text/entry.hpp>

namespace tgraph::detail::tokenizing {

inline constexpr std::string_view space_mark = "\xE2\x96\x81";  // U+2581

struct Metaspace {
  /// Which of the parts between added tokens get a mark in front.
  enum class Prepend { always, first, never };

  Prepend prepend = Prepend::always;

  [[nodiscard]] std::string marked(std::string_view part, bool starts_text) const {
    const bool wants_mark = prepend == Prepend::always || (prepend == Prepend::first && starts_text);
    std::string result(wants_mark && !part.starts_with(' ') && !part.starts_with(space_mark) ? space_mark
                                                                                             : "");
    for (const char byte : part) byte == ' ' ? result += space_mark : result += byte;
    return result;
  }
};

/// Old files have only `add_prefix_space`.
inline Metaspace read_metaspace(const Entry& entry) {
  entry["replacement"].require({space_mark});
  const Entry scheme = entry["prepend_scheme"];
  const bool adds = entry["add_prefix_space"].flag(true);
  if (!scheme) return {adds ? Metaspace::Prepend::always : Metaspace::Prepend::never};
  const auto prepend = static_cast<Metaspace::Prepend>(scheme.choice({"always", "first", "never"}));
  if (!adds && prepend != Metaspace::Prepend::never) scheme.refuse("contradicts add_prefix_space");
  return {prepend};
}

}  // namespace tgraph::detail::tokenizing
