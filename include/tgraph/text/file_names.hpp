// The files that a tokenizer may consist of.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace tgraph::detail::tokenizing {

/// The vocabularies of SentencePiece, tiktoken, Mistral and fastBPE, which are not read.
inline constexpr std::array<std::string_view, 8> foreign_files = {
    "tokenizer.model",     "spiece.model", "sentencepiece.bpe.model",
    "sentencepiece.model", "spm.model",    "tiktoken.model",
    "tekken.json",         "bpe.codes"};

inline constexpr const char* template_file = "chat_template.jinja";

inline constexpr auto all_files = [] {
  constexpr std::array<std::string_view, 7> own = {"tokenizer.json",
                                                   "tokenizer_config.json",
                                                   "special_tokens_map.json",
                                                   "added_tokens.json",
                                                   "vocab.json",
                                                   "merges.txt",
                                                   "vocab.txt"};
  std::array<std::string_view, own.size() + foreign_files.size() + 1> names{};
  *std::ranges::copy(foreign_files, std::ranges::copy(own, names.begin()).out).out = template_file;
  return names;
}();

}  // namespace tgraph::detail::tokenizing
