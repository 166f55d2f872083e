// A JSON file from a model folder, whose errors name the file and the key.
#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <tgraph/io/json.hpp>
#include <tgraph/io/read_file.hpp>
#include <utility>

namespace tgraph {

class JsonFile {
 public:
  using Json = nlohmann::json;

  explicit JsonFile(std::filesystem::path path, Json::value_t kind = Json::value_t::object)
      : path_(std::move(path)), text_(read_file(path_, detail::most_table_bytes)) {
    if (const std::string fault = detail::JsonLimits::fault_of(text_); !fault.empty())
      refuse("not valid JSON: ", fault);
    root_ = Json::parse(text_);
    if (root_.type() != kind) refuse("not a JSON ", Json(kind).type_name());
  }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const Json& root() const { return root_; }

  /// The value at `key`, in which '/' descends; null if there is none.
  [[nodiscard]] const Json* find(const std::string& key) const {
    const Json::json_pointer pointer("/" + key);
    return root_.contains(pointer) ? &root_.at(pointer) : nullptr;
  }

  /// The same, but null also if the value is.
  [[nodiscard]] const Json* stated(const std::string& key) const {
    const Json* value = find(key);
    return value == nullptr || value->is_null() ? nullptr : value;
  }

  /// Null, false or empty: how a feature that is not in use is written.
  static bool is_off(const Json& value) {
    return value.empty() || value == false ||
           (value.is_string() && value.get_ref<const std::string&>().empty());
  }

  /// Refuses each key of the object at `place` that is neither `known` nor off, since a later version of the
  /// program that wrote it may have added one that changes the result. No `place` is the root.
  void refuse_other_keys(const std::string& place, const std::vector<std::string_view>& known) const {
    const Json* object = place.empty() ? &root_ : find(place);
    if (object == nullptr || is_off(*object)) return;
    if (!object->is_object()) refuse(place, " is ", describe(*object), ", but must be an object");
    for (const auto& [key, value] : object->items()) {
      if (is_off(value) || std::ranges::find(known, key) != known.end()) continue;
      refuse(place, place.empty() ? "" : "/", key, " is ", describe(value),
             ", which is not supported. If it does not change the result, remove it");
    }
  }

  /// The number at `key`, from 0 to `most`; `fallback` if none is stated.
  [[nodiscard]] double number(const std::string& key, double fallback, double most) const {
    const Json* value = stated(key);
    if (value == nullptr) return fallback;
    if (!value->is_number() || value->get<double>() < 0 || value->get<double>() > most)
      refuse(key, " is ", describe(*value), ", but must be a number from 0 to ", most);
    return value->get<double>();
  }

  /// Refuses a value at `key` other than those `supported`. A missing key passes.
  void require(const std::string& key, std::initializer_list<Json> supported) const {
    const Json* value = find(key);
    if (value == nullptr || std::ranges::find(supported, *value) != supported.end()) return;
    std::string choices;
    for (const Json& choice : supported) choices += (choices.empty() ? "" : " or ") + choice.dump();
    refuse(key, " is ", describe(*value), ", but only ", choices, " is supported");
  }

  /// `value` as an integer from `least` to `most`; an error calls it `what`.
  [[nodiscard]] Index integer(const Json& value, const std::string& what, Index least, Index most) const {
    if (!value.is_number_integer() || value.get<double>() < static_cast<double>(least) ||
        value.get<double>() > static_cast<double>(most)) {
      refuse(what, " is ", describe(value), ", but must be an integer from ", least, " to ", most);
    }
    return value.get<Index>();
  }

  static std::string describe(const Json& value) {
    return value.is_primitive() ? value.dump() : std::string("an ") + value.type_name();
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    detail::fail(path_.string(), ": ", cause..., ".");
  }

 private:
  std::filesystem::path path_;
  std::string text_;
  Json root_;
};

}  // namespace tgraph
