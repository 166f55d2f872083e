// WordPiece: a word is cut into the longest known piece, again and again.
#pragma once

#include <algorithm>
#include <string>
#include <tgraph/text/vocabulary.hpp>
#include <vector>

namespace tgraph::detail::tokenizing {

struct WordPiece {
  /// A word with any part left over is unknown as a whole.
  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<i64>& ids) const {
    if (std::ssize(word) - std::ranges::count_if(word, continues_character) > longest_word) {
      return ids.push_back(unknown);
    }
    const std::size_t before = ids.size();
    while (!word.empty()) {
      const std::size_t marked = ids.size() == before ? 0 : prefix.size();
      std::string piece = prefix.substr(0, marked).append(word.substr(0, longest_token));
      std::optional<i64> id;
      // A piece that ends within a character is no token, so it is enough to step by bytes.
      for (; piece.size() > marked; piece.pop_back()) {
        id = vocabulary.id_of(piece);
        if (id) break;
      }
      if (!id) {
        ids.resize(before);
        return ids.push_back(unknown);
      }
      ids.push_back(*id);
      word.remove_prefix(piece.size() - marked);
    }
  }

  i64 unknown = 0;
  std::size_t longest_token = 0;  // in bytes
  std::string prefix = "##";      // of a piece that continues a word
  Index longest_word = 100;       // in characters; a longer word is unknown, whatever it is made of
};

}  // namespace tgraph::detail::tokenizing
