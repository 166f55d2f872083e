// BERT's WordPiece tokenizer, with the ids of Hugging Face's. Its Unicode tables are newer than theirs,
// so a few hundred marks and signs that Unicode has since added or reclassified get other ids.
#pragma once

#include <string>
#include <string_view>
#include <tgraph/core/dtype.hpp>
#include <unordered_map>
#include <vector>

namespace embed {

using tgraph::i64, tgraph::Index;

/// In characters. A longer word is unknown, whatever it is made of.
inline constexpr std::size_t longest_word = 100;

struct WordPiece {
  /// The ids of `text` between those of `first` and `last`, cut to `limit` in all, which is at least 2.
  [[nodiscard]] std::vector<i64> tokenize(std::string_view text, Index limit) const;

  /// They stand for themselves wherever a text spells them exactly.
  [[nodiscard]] std::vector<std::string> special_tokens() const { return {first, last, unknown, pad, mask}; }

  /// Has the special tokens. A piece that continues a word begins with "##".
  std::unordered_map<std::string, i64> ids;
  std::string first = "[CLS]";
  std::string last = "[SEP]";
  std::string unknown = "[UNK]";
  std::string pad = "[PAD]";
  std::string mask = "[MASK]";
  bool lower_case = true;
  bool strip_accents = true;
  bool split_ideographs = true;
};

}  // namespace embed
