// The tokenizer that a Hugging Face folder describes.
#pragma once

#include <filesystem>

#include "wordpiece.hpp"

namespace embed {

/// The pieces are those of tokenizer.json, or else of vocab.txt, and their ids must be below `vocab_size`.
/// The settings are those of tokenizer_config.json, or else BERT's.
WordPiece read_tokenizer(const std::filesystem::path& folder, Index vocab_size);

}  // namespace embed
