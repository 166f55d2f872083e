// The lines of a text file, as the token ids that the model gets.
#pragma once

#include "folder.hpp"

namespace embed {

struct Sentences {
  std::vector<std::vector<tgraph::i64>> ids;  // for each line, even an empty one
  std::vector<Index> cut_lines;               // those that were over the limit, counted from 1
  Index prompt_tokens = 0;                    // at the start of each, with the special token before them
};

/// Refuses a file that has no lines, or is not UTF-8.
Sentences read_sentences(const std::filesystem::path& path, const Config& config);

}  // namespace embed
