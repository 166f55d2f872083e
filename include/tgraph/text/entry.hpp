// A place in a JSON file, for walking nested settings. It knows its key, so that every error names it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <tgraph/io/json_file.hpp>
#include <utility>
#include <vector>

namespace tgraph::detail::tokenizing {

using Json = JsonFile::Json;

class Entry {
 public:
  /// Of a file that does not exist: it has no keys.
  Entry() = default;
  explicit Entry(const JsonFile& file) : file_(&file), value_(&file.root()) {}

  [[nodiscard]] bool is_stated() const { return value_ != nullptr; }
  /// Stated, and not null.
  explicit operator bool() const { return !json().is_null(); }
  [[nodiscard]] const Json& json() const {
    static const Json null;
    return value_ == nullptr ? null : *value_;
  }
  [[nodiscard]] const std::string& name() const { return name_; }

  Entry operator[](const std::string& name) const {
    if (*this && !value_->is_object()) must_be("an object");
    return child(name, json().contains(name) ? &value_->at(name) : nullptr);
  }

  /// Of a list. Null has none.
  [[nodiscard]] std::vector<Entry> items() const {
    if (*this && !value_->is_array()) must_be("a list");
    return children();
  }

  /// Of an object, by name. Null has none.
  [[nodiscard]] std::vector<Entry> members() const {
    if (*this && !value_->is_object()) must_be("an object");
    return children();
  }

  [[nodiscard]] bool flag(bool fallback) const {
    if (*this && !value_->is_boolean()) must_be("true or false");
    return *this ? value_->get<bool>() : fallback;
  }

  [[nodiscard]] std::string string() const {
    if (!json().is_string()) must_be("a string");
    return value_->get<std::string>();
  }
  [[nodiscard]] std::string string(const std::string& fallback) const { return *this ? string() : fallback; }

  [[nodiscard]] Index integer(Index least, Index most) const {
    return file_->integer(json(), key_, least, most);
  }

  /// The position of this string among `names`. Any other is refused.
  [[nodiscard]] std::size_t choice(std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, string());
    if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
    std::string known;
    for (const std::string_view each : names) known += text(known.empty() ? "" : ", ", each);
    unsupported(known);
  }

  /// Refuses a value other than null and those `supported`.
  void require(std::initializer_list<Json> supported) const {
    if (*this && std::ranges::find(supported, json()) == supported.end()) {
      refuse("is ", description(), ", which is not supported");
    }
  }

  [[noreturn]] void unsupported(std::string_view known) const {
    refuse("is ", description(), ", but only these are supported: ", known);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    file_->refuse(key_, " ", cause...);
  }

 private:
  [[nodiscard]] Entry child(const std::string& name, const Json* value) const {
    Entry entry;
    entry.file_ = file_;
    entry.value_ = value;
    entry.key_ = key_.empty() ? name : key_ + "/" + name;
    entry.name_ = name;
    return entry;
  }

  [[nodiscard]] std::vector<Entry> children() const {
    std::vector<Entry> entries;
    for (const auto& item : json().items()) entries.push_back(child(item.key(), &item.value()));
    return entries;
  }

  [[nodiscard]] std::string description() const {
    return is_stated() ? JsonFile::describe(json()) : "missing";
  }
  [[noreturn]] void must_be(const char* kind) const { refuse("is ", description(), ", but must be ", kind); }

  const JsonFile* file_ = nullptr;
  const Json* value_ = nullptr;
  std::string key_, name_;
};

}  // namespace tgraph::detail::tokenizing
