// Chooses between a folder's tokenizer and bytes.
#include "tokenizer.hpp"

#include <tgraph/text/tokenizer.hpp>

#include "folder.hpp"
#include "saved_run.hpp"

namespace gpt {
namespace {

namespace tg = tgraph;

tg::Tokenizer bytes_for(const std::filesystem::path& folder, const Config& config) {
  if (config.vocab > most_byte_tokens && !config.tokens_are_bytes && has_weights(folder) &&
      !is_run_without_settings(folder)) {
    tg::detail::fail(
        folder.string(), " has no tokenizer.json or vocab.json, and its ", config.vocab,
        " tokens are not bytes. Copy the model's tokenizer there, or, if bytes trained it, add \"",
        tokens_key, R"(": "bytes" to config.json.)");
  }
  return tg::Tokenizer::bytes();
}

}  // namespace

struct Tokenizer::Inside {
  explicit Inside(const tg::Tokenizer& of) : tokenizer(of), stream(of) {}

  tg::Tokenizer tokenizer;
  tg::TextStream stream;
};

std::span<const std::string_view> tokenizer_files() { return tg::Tokenizer::file_names; }

Tokenizer::Tokenizer(const std::filesystem::path& folder, const Config& config)
    : is_bytes_(!tg::Tokenizer::is_in(folder)),
      inside_(std::make_shared<Inside>(is_bytes_ ? bytes_for(folder, config) : tg::Tokenizer(folder))) {
  // transformers takes a GPT-2's tokenizer for a BPE, unless one of these says otherwise.
  if (!inside_->tokenizer.is_byte_level() && !is_there(folder / "tokenizer.json") &&
      !is_there(folder / "tokenizer_config.json"))
    tg::detail::fail(folder.string(), " has vocab.txt, but no tokenizer_config.json to say how it is used.");
}

Index Tokenizer::size() const { return inside_->tokenizer.size(); }
std::vector<i64> Tokenizer::encode(std::string_view text) const { return inside_->tokenizer.encode(text); }
std::string Tokenizer::add(i64 id) { return inside_->stream.add(id); }
std::string Tokenizer::finish() { return inside_->stream.finish(); }

}  // namespace gpt
