// The JSON files of a tokenizer's folder, and which of them has the last word on a setting in transformers 5.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tgraph/io/read_file.hpp>
#include <tgraph/text/entry.hpp>

namespace tgraph::detail::tokenizing {

/// A dangling link counts, or a broken copy of a download cache would pass for a folder without the file.
inline bool has_file(const std::filesystem::path& folder, std::string_view name) {
  return is_there(folder / name);
}

/// A JSON file that a folder may lack.
class OptionalFile {
 public:
  OptionalFile(const std::filesystem::path& folder, std::string_view name, bool wanted = true) {
    if (wanted && has_file(folder, name)) file_.emplace(folder / name);
  }

  explicit operator bool() const { return file_.has_value(); }
  const JsonFile& operator*() const { return *file_; }
  [[nodiscard]] Entry root() const { return file_ ? Entry(*file_) : Entry(); }
  Entry operator[](const std::string& key) const { return root()[key]; }

 private:
  std::optional<JsonFile> file_;
};

struct Settings {
  explicit Settings(const std::filesystem::path& path)
      : folder(path),
        config(path, "tokenizer_config.json"),
        lists_added_tokens(config["added_tokens_decoder"].is_stated()),
        special_tokens_map(path, "special_tokens_map.json", !lists_added_tokens),
        added_tokens(path, "added_tokens.json", !lists_added_tokens),
        tokenizer(path, "tokenizer.json"),
        model(path, "config.json") {}

  Entry operator[](const std::string& key) const {
    return special_tokens_map[key].is_stated() ? special_tokens_map[key] : config[key];
  }

  std::filesystem::path folder;
  OptionalFile config;
  bool lists_added_tokens;  // then the two older files are not read
  OptionalFile special_tokens_map, added_tokens, tokenizer, model;
};

}  // namespace tgraph::detail::tokenizing
