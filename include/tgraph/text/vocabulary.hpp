// A model's tokens and merges, read from tokenizer.json, from vocab.json and merges.txt, or from vocab.txt.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <tgraph/text/entry.hpp>
#include <tgraph/text/unicode.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tgraph::detail::tokenizing {

inline constexpr i64 largest_id = i64{1} << 24;

/// Tokens as the files spell them, and their ids.
class Vocabulary {
 public:
  static constexpr Index most_unused_ids = Index{1} << 16;

  /// A token that comes again takes the later id.
  void set(std::string token, i64 id) { ids_[std::move(token)] = id; }

  [[nodiscard]] std::optional<i64> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] Index count() const { return std::ssize(ids_); }

  /// The token of each id, which is empty for an unused one.
  [[nodiscard]] std::vector<std::string> by_id(const std::filesystem::path& source) const {
    std::vector<std::string> tokens;
    for (const auto& [token, id] : ids_) {
      if (id > count() + most_unused_ids) {
        fail(source.string(), ": a token has the id ", id, ", but there are only ", count(),
             " tokens, and at most ", most_unused_ids, " ids may be unused.");
      }
      const auto index = static_cast<std::size_t>(id);
      if (index >= tokens.size()) tokens.resize(index + 1);
      if (!tokens[index].empty()) fail(source.string(), ": two tokens have the id ", id, ".");
      tokens[index] = token;
    }
    return tokens;
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, i64, Hash, std::equal_to<>> ids_;
};

using Merge = std::pair<std::string, std::string>;

inline Vocabulary read_ids(const JsonFile& file, const Json& object) {
  Vocabulary vocabulary;
  for (const auto& [token, id] : object.items()) {
    vocabulary.set(token, file.integer(id, "the id of '" + token + "'", 0, largest_id));
  }
  return vocabulary;
}

/// Each line, without its LF, CRLF or CR, and the first without a byte order mark.
inline std::vector<std::string> read_lines(const std::filesystem::path& path) {
  const std::string content = read_file(path, most_table_bytes);
  std::string_view rest = content;
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF")) {
    fail(path.string(), ": it is UTF-16; save it as UTF-8.");
  }
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::vector<std::string> lines;
  while (!rest.empty()) {
    if (std::ssize(lines) > largest_id) fail(path.string(), ": it has more than ", largest_id, " lines.");
    const std::string& line = lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n")));
    if (const std::size_t valid = valid_bytes(line); valid < line.size()) {
      fail(path.string(), ", line ", lines.size(), ": not valid UTF-8 at byte ", valid + 1, ".");
    }
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  return lines;
}

/// A token's id is its line's number, so a blank line takes an id too, unless no token follows it.
inline Vocabulary read_vocab_txt(const std::filesystem::path& path) {
  std::vector<std::string> lines = read_lines(path);
  while (!lines.empty() && without_trailing_space(lines.back()).empty()) lines.pop_back();
  Vocabulary vocabulary;
  for (i64 id = 0; const std::string& line : lines)
    vocabulary.set(std::string(without_trailing_space(line)), id++);
  return vocabulary;
}

inline std::optional<Merge> split_merge(const std::string& line) {
  const auto space = line.find(' ');
  if (space == std::string::npos || space != line.rfind(' ')) return std::nullopt;
  return Merge(line.substr(0, space), line.substr(space + 1));
}

inline std::vector<Merge> read_merges_txt(const std::filesystem::path& path) {
  std::vector<Merge> merges;
  for (Index number = 0; const std::string& line : read_lines(path)) {
    ++number;
    if (line.empty() || line.starts_with("#version")) continue;
    const auto merge = split_merge(line);
    if (!merge) fail(path.string(), ": line ", number, " is not two tokens and a space between.");
    merges.push_back(*merge);
  }
  return merges;
}

inline std::vector<Merge> read_merges(const Entry& list) {
  if (!list.json().is_array()) list.refuse("is missing or not a list");
  std::vector<Merge> merges;
  for (const Json& item : list.json()) {
    // Older files spell a merge "a b", newer ones ["a", "b"].
    std::optional<Merge> merge;
    if (item.is_string()) {
      merge = split_merge(item.get<std::string>());
    } else if (item.is_array() && item.size() == 2 && item[0].is_string() && item[1].is_string()) {
      merge.emplace(item[0].get<std::string>(), item[1].get<std::string>());
    }
    if (!merge) list.refuse("is damaged: merge ", merges.size() + 1, " is not a pair of tokens");
    merges.push_back(*merge);
  }
  return merges;
}

}  // namespace tgraph::detail::tokenizing
