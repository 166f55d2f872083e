// Puts the prompt before each line, tokenizes it, and cuts it at the model's limit.
#include "sentences.hpp"
#include <common/error.hpp>

#include <common/files.hpp>
#include <tgraph/text/tokenizer.hpp>

namespace embed {
namespace {

using common::fail;
using tgraph::Tokenizer;

bool lowercases(const Tokenizer& tokenizer) {
  std::string upper, lower;
  for (char letter = 0; letter < 26; ++letter) {
    upper += {static_cast<char>('A' + letter), ' '};
    lower += {static_cast<char>('a' + letter), ' '};
  }
  return tokenizer.encode(upper) == tokenizer.encode(lower);
}

/// The tokenizer makes up ids for [CLS] and [SEP] if vocab.txt lacks them, but the model never learned those.
void check_vocabulary(const Tokenizer& tokenizer, const std::filesystem::path& folder) {
  if (exists(folder / "tokenizer.json") || exists(folder / "added_tokens.json") || tokenizer.is_byte_level())
    return;
  const Index listed = std::ssize(tgraph::read_lines(folder / "vocab.txt"));
  if (std::ranges::any_of(tokenizer.encode(""), [&](tgraph::i64 id) { return id >= listed; }))
    fail((folder / "vocab.txt").string(), " lacks the tokens that start and end a sentence.");
}

/// The special token that ends a sentence is no part of its prompt.
Index count_prompt(const Tokenizer& tokenizer, const Config& config) {
  if (config.prompt.empty()) return 0;
  const auto ids = tokenizer.encode(config.prompt, {.max_length = config.max_tokens}),
             frame = tokenizer.encode("");
  return std::ssize(ids) - (!frame.empty() && ids.back() == frame.back() ? 1 : 0);
}

}  // namespace

Sentences read_sentences(const std::filesystem::path& path, const Config& config) {
  const Tokenizer tokenizer(config.bert);
  check_vocabulary(tokenizer, config.bert);
  if (config.lowercase && !lowercases(tokenizer)) {
    fail((config.bert / "sentence_bert_config.json").string(),
         ": do_lower_case is true, but the tokenizer keeps case. Set do_lower_case in tokenizer_config.json "
         "too.");
  }
  Sentences sentences;
  sentences.prompt_tokens = count_prompt(tokenizer, config);
  for (const std::string& line : tgraph::read_lines(path)) {
    auto& ids = sentences.ids.emplace_back();
    try {
      ids = tokenizer.encode(config.prompt + line);
      if (std::ssize(ids) > config.max_tokens) {
        ids = tokenizer.encode(config.prompt + line, {.max_length = config.max_tokens});
        sentences.cut_lines.push_back(std::ssize(sentences.ids));
      }
      if (ids.empty()) fail("it has no tokens, and the tokenizer adds none.");
      if (const auto id = std::ranges::max(ids); id >= config.vocab)
        fail("the tokenizer gives id ", id, ", but the model's vocab_size is ", config.vocab, ".");
    } catch (const tgraph::Error& error) {
      fail(path.string(), ", line ", sentences.ids.size(), ": ", error.what());
    }
  }
  if (sentences.ids.empty()) fail(path.string(), " is empty: there is nothing to embed.");
  return sentences;
}

}  // namespace embed
