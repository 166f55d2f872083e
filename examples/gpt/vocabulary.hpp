// The tables of a byte-level BPE, read from either of the layouts that Hugging Face folders have.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gpt {

/// Tokens and merges are spelled as in the files, with one printable character for each byte.
struct Vocabulary {
  std::filesystem::path source;
  std::unordered_map<std::string, tgraph::i64> ids;
  std::vector<std::pair<std::string, std::string>> merges;  // the earliest applies first
  std::map<std::string, tgraph::i64> added;                 // plain text that is one token wherever it occurs
};

/// From vocab.json and merges.txt, or else tokenizer.json; empty if the folder has none of them.
std::optional<Vocabulary> read_vocabulary(const std::filesystem::path& folder);

}  // namespace gpt
