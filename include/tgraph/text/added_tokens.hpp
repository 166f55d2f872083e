// Added tokens, which stand for themselves wherever a text spells them, and how they are found.
#pragma once

#include <algorithm>
#include <bitset>
#include <optional>
#include <span>
#include <string>
#include <tgraph/text/entry.hpp>
#include <tgraph/text/pattern.hpp>
#include <tgraph/text/unicode.hpp>
#include <tuple>
#include <vector>

namespace tgraph::detail::tokenizing {

struct AddedToken {
  std::string content;
  bool special = true;
  std::optional<bool> normalized = std::nullopt;
  bool lstrip = false, rstrip = false;  // it takes the white space on that side along
  bool single_word = false;             // it does not match within a word
  i64 id = 0;

  /// Whether it is looked for after the normalizers have run.
  [[nodiscard]] bool is_normalized() const { return normalized.value_or(!special); }
};

/// A token is written as its text, and is then special, or as an object that also says how to match it.
inline AddedToken read_token(const Entry& entry) {
  const Entry content = entry.json().is_object() ? entry["content"] : entry;
  if (!content.json().is_string() || content.string().empty()) entry.refuse("is not a token");
  AddedToken token{.content = content.string()};
  if (entry.json().is_string()) return token;
  token.special = entry["special"].flag(false);
  if (entry["normalized"]) token.normalized = entry["normalized"].flag(true);
  token.lstrip = entry["lstrip"].flag(false);
  token.rstrip = entry["rstrip"].flag(false);
  token.single_word = entry["single_word"].flag(false);
  return token;
}

class TokenFinder {
 public:
  TokenFinder() = default;

  /// With `split_special`, a special token is left in the text as if it were not one.
  TokenFinder(std::vector<AddedToken> tokens, bool split_special)
      : tokens_(std::move(tokens)), split_special_(split_special) {
    std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
    std::ranges::sort(tokens_, {}, [](const AddedToken& token) { return std::tie(token.content, token.id); });
    for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  }

  /// In the order of the text, appends the ids of the tokens and calls `plain` with each part between them.
  /// A token stays text where `hides(token, offset)`.
  void split(std::string_view text, std::vector<i64>& ids, const auto& hides, const auto& plain) const {
    std::size_t done = 0, space_end = 0;
    for (std::size_t at = 0; at < text.size();) {
      const AddedToken* token = longest_at(text.substr(at));
      std::size_t begin = at;
      at += token == nullptr ? 1 : token->content.size();
      if (token == nullptr || (token->special && split_special_) || hides(*token, begin)) continue;
      if (token->single_word && touches_word(text.substr(0, begin), text.substr(at))) continue;
      if (token->lstrip) {
        begin = done + without_trailing_space(text.substr(done, std::max(begin, done) - done)).size();
      }
      // The search goes on within the space that a token takes along, so its end may be known already.
      if (token->rstrip && space_end < at)
        space_end = text.size() - without_leading_space(text.substr(at)).size();
      if (done < begin) plain(text.substr(done, begin - done));
      done = token->rstrip ? space_end : at;
      if (begin < done) ids.push_back(token->id);
    }
    if (done < text.size()) plain(text.substr(done));
  }

 private:
  /// Sorted tokens serve as a trie: those with a given start are a range, and the start itself comes first.
  [[nodiscard]] const AddedToken* longest_at(std::string_view text) const {
    if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
    const AddedToken* longest = nullptr;
    std::span<const AddedToken> candidates = tokens_;
    for (std::size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
      candidates = std::ranges::equal_range(candidates, text.substr(i, 1), {}, [i](const AddedToken& token) {
        return std::string_view(token.content).substr(i, 1);
      });
      if (!candidates.empty() && candidates.front().content.size() == i + 1) longest = &candidates.front();
    }
    return longest;
  }

  static bool touches_word(std::string_view before, std::string_view after) {
    static const Pattern letter(text("[", word_characters, "]"));
    return letter.occurs_in(before.substr(before.size() - last_character(before).bytes)) ||
           letter.occurs_in(after.substr(0, first_character(after).bytes));
  }

  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
  bool split_special_ = false;
};

}  // namespace tgraph::detail::tokenizing
