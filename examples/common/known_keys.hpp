// Refuses the keys of a settings file that its reader does not know, since a later version of the library
// that wrote it may have added one that changes the result.
#pragma once

#include <string_view>
#include <vector>

#include "json_file.hpp"

namespace common {

/// Null, false or empty: how these libraries write a feature that is not in use.
inline bool is_off(const nlohmann::json& value) {
  return value.empty() || value == false ||
         (value.is_string() && value.get_ref<const std::string&>().empty());
}

/// Refuses each key of the object at `place` that is neither `known` nor off. No `place` is the root.
inline void refuse_other_keys(const JsonFile& file, const std::string& place,
                              const std::vector<std::string_view>& known) {
  const nlohmann::json* object = place.empty() ? &file.root() : file.find(place);
  if (object == nullptr || is_off(*object)) return;
  if (!object->is_object())
    file.refuse(place, " is ", JsonFile::describe(*object), ", but must be an object");
  for (const auto& [key, value] : object->items()) {
    if (is_off(value) || std::ranges::find(known, key) != known.end()) continue;
    file.refuse(place, place.empty() ? "" : "/", key, " is ", JsonFile::describe(value),
                ", which is not supported. If it does not change the result, remove it");
  }
}

}  // namespace common
