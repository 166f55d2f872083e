// BPE: a word starts as a token for each byte or character, and neighbours merge in the order of a list.
#pragma once

#include <array>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <queue>
#include <tgraph/text/byte_spelling.hpp>
#include <tgraph/text/metaspace.hpp>
#include <tgraph/text/vocabulary.hpp>
#include <unordered_map>
#include <vector>

namespace tgraph::detail::tokenizing {

struct BpeSettings {
  bool whole_words_first = false;  // a word that is a token needs no merges
  std::optional<i64> unknown;      // for a byte that has no token
  bool fuse_unknown = false;
};

/// The token of a byte, for characters that have none.
inline std::string fallback_token(std::size_t byte) {
  std::array<char, 8> token{};
  std::snprintf(token.data(), token.size(), "<0x%02X>", static_cast<unsigned char>(byte));
  return token.data();
}

class Bpe {
 public:
  /// The earliest merge applies first. Errors name `source`. With `falls_back` the tokens spell characters,
  /// and otherwise bytes.
  Bpe(const Vocabulary& vocabulary, const std::vector<Merge>& merges, const std::filesystem::path& source,
      bool falls_back = false)
      : falls_back_(falls_back), spaces_part_(falls_back && vocabulary.id_of(space_mark)) {
    if (vocabulary.id_of("")) fail(source.parent_path().string(), ": a token is empty.");
    for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] =
          vocabulary
              .id_of(falls_back ? fallback_token(byte) : spelled(std::string(1, static_cast<char>(byte))))
              .value_or(no_token);
    }
    for (Index rank = 0; const Merge& merge : merges) {
      const auto id_of = [&](const std::string& token) {
        if (const auto id = vocabulary.id_of(token)) return *id;
        fail(source.string(), ": the merge '", merge.first, " ", merge.second, "' needs the token '", token,
             "', which is not in the vocabulary.");
      };
      const i64 left = id_of(merge.first), right = id_of(merge.second);
      rules_[key_of(left, right)] = {rank++, id_of(merge.first + merge.second)};
      if (merge.second.starts_with(space_mark) && !merge.first.ends_with(space_mark)) spaces_part_ = false;
    }
  }

  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<i64>& ids) const {
    if (settings.whole_words_first) {
      if (const auto id = vocabulary.id_of(falls_back_ ? std::string(word) : spelled(word)))
        return ids.push_back(*id);
    }
    for (std::size_t end = 0; !word.empty(); word.remove_prefix(end)) {
      end = first_part(word);
      std::vector<Symbol> symbols = falls_back_ ? characters(word.substr(0, end), vocabulary) : bytes(word);
      merge(symbols);
      for (std::size_t i = 0; i < symbols.size(); i = symbols[i].next) ids.push_back(symbols[i].id);
    }
  }

  [[nodiscard]] bool falls_back() const { return falls_back_; }

  BpeSettings settings;

 private:
  static constexpr i64 no_token = -1;

  struct Rule {
    Index rank;
    i64 result;
  };
  /// A link in the list of a word's tokens. One that was merged into its left neighbour has `no_token`.
  struct Symbol {
    i64 id;
    std::size_t previous, next;  // past the symbols, at either end
  };

  static i64 key_of(i64 left, i64 right) { return (left << 32) | right; }

  /// Llama's "word" is the whole text. Where no merge joins a word to the spaces after it, it comes apart
  /// there.
  [[nodiscard]] std::size_t first_part(std::string_view word) const {
    if (!spaces_part_) return word.size();
    std::size_t letter = 0;
    while (word.substr(letter).starts_with(space_mark)) letter += space_mark.size();
    return std::min(word.find(space_mark, letter), word.size());
  }

  [[nodiscard]] std::vector<Symbol> characters(std::string_view word, const Vocabulary& vocabulary) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    const auto add = [&](i64 id) { symbols.push_back({id, symbols.size() - 1, symbols.size() + 1}); };
    while (!word.empty()) {
      const std::string_view character = word.substr(0, first_character(word).bytes);
      word.remove_prefix(character.size());
      if (const auto id = vocabulary.id_of(character)) {
        add(*id);
        continue;
      }
      for (const char letter : character) {
        const auto byte = static_cast<unsigned char>(letter);
        if (byte_ids_[byte] == no_token) fail("the tokenizer has no token for the byte ", int{byte}, ".");
        add(byte_ids_[byte]);
      }
    }
    return symbols;
  }

  [[nodiscard]] std::vector<Symbol> bytes(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    bool after_unknown = false;
    for (const char letter : word) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool unknown = byte_ids_[byte] == no_token;
      if (unknown && !settings.unknown) fail("the tokenizer has no token for the byte ", int{byte}, ".");
      if (!(unknown && after_unknown && settings.fuse_unknown)) {
        symbols.push_back(
            {unknown ? *settings.unknown : byte_ids_[byte], symbols.size() - 1, symbols.size() + 1});
      }
      after_unknown = unknown;
    }
    return symbols;
  }

  // Always applies the leftmost of the best-ranked merges. A heap finds it in log n; entries that an
  // earlier merge has outdated are skipped when they come up.
  void merge(std::vector<Symbol>& symbols) const {
    const std::size_t end = symbols.size();
    const auto rule_at = [&](std::size_t i) -> const Rule* {
      if (i >= end || symbols[i].id == no_token || symbols[i].next == end) return nullptr;
      const auto found = rules_.find(key_of(symbols[i].id, symbols[symbols[i].next].id));
      return found == rules_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<Index, std::size_t>;  // rank, position
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](std::size_t i) {
      if (const Rule* rule = rule_at(i)) candidates.emplace(rule->rank, i);
    };

    for (std::size_t i = 0; i < end; ++i) offer(i);
    while (!candidates.empty()) {
      const auto [rank, i] = candidates.top();
      candidates.pop();
      const Rule* rule = rule_at(i);
      if (rule == nullptr || rule->rank != rank) continue;
      Symbol& right = symbols[symbols[i].next];
      symbols[i].id = rule->result;
      symbols[i].next = right.next;
      if (right.next != end) symbols[right.next].previous = i;
      right.id = no_token;
      offer(symbols[i].previous);
      offer(i);
    }
  }

  bool falls_back_, spaces_part_;
  std::array<i64, 256> byte_ids_{};
  std::unordered_map<i64, Rule> rules_;
};

}  // namespace tgraph::detail::tokenizing
