// Chooses between a folder's tokenizer and bytes.
#include "tokenizer.hpp"

#include <tgraph/lm/folder.hpp>
#include <tgraph/text/chat.hpp>
#include <tgraph/text/long_text.hpp>

#include "saved_run.hpp"

namespace gpt {
namespace {

/// A vocabulary up to this size is taken for bytes if the folder has no tokenizer. Past it, the key says so.
constexpr Index most_byte_tokens = 512;
constexpr const char* tokens_key = "tgraph_tokens";

tg::Tokenizer tokenizer_for(const Config& config) {
  const auto& folder = config.folder;
  const auto marked = nlohmann::json::parse(config.json).value(tokens_key, nlohmann::json());
  if (!marked.is_null() && marked != "bytes")
    fail((folder / lm::files::config).string(), ": ", tokens_key, " is ", marked,
         R"(, but only "bytes" is supported.)");
  if (tg::Tokenizer::is_in(folder)) return tg::Tokenizer(folder);
  if (config.vocab > most_byte_tokens && marked.is_null() &&
      (lm::has_model(folder) || lm::has_file(folder, lm::files::checkpoint)) &&
      !is_run_without_settings(folder)) {
    fail(folder.string(), " has no tokenizer.json or vocab.json, and its ", config.vocab,
         " tokens are not bytes. Copy the model's tokenizer there, or, if bytes trained it, add \"",
         tokens_key, R"(": "bytes" to config.json.)");
  }
  return tg::Tokenizer::bytes();
}

}  // namespace

struct Tokenizer::Inside {
  explicit Inside(const Config& config)
      : folder(config.folder), tokenizer(tokenizer_for(config)), stream(tokenizer) {}

  std::filesystem::path folder;
  tg::Tokenizer tokenizer;
  tg::TextStream stream;
  std::unique_ptr<tg::Chat> chat;
};

Tokenizer::Tokenizer(const Config& config) : inside_(std::make_shared<Inside>(config)) {
  // transformers takes a GPT-2's tokenizer for a BPE, unless one of these says otherwise.
  if (!inside_->tokenizer.is_byte_level() && !lm::has_file(config.folder, "tokenizer.json") &&
      !lm::has_file(config.folder, "tokenizer_config.json"))
    fail(config.folder.string(), " has vocab.txt, but no tokenizer_config.json to say how it is used.");
}

void Tokenizer::mark(Config& config) const {
  if (inside_->chat) config.chat_template = inside_->chat->new_template();
  if (tg::Tokenizer::is_in(inside_->folder) || config.vocab <= most_byte_tokens) return;
  auto json = nlohmann::json::parse(config.json);
  json[tokens_key] = "bytes";
  config.json = json.dump();
}

Index Tokenizer::size() const { return inside_->tokenizer.size(); }
std::vector<i64> Tokenizer::encode(std::string_view words) const { return inside_->tokenizer.encode(words); }
void Tokenizer::encode_file(const std::string& file,
                            const std::function<void(std::span<const i64>)>& listener) const {
  tg::encode_file(inside_->tokenizer, file, listener);
}
std::string Tokenizer::add(i64 id) { return inside_->stream.add(id); }
std::string Tokenizer::finish() { return inside_->stream.finish(); }

void Tokenizer::start_chat(const Flags& flags) {
  const bool is_adapters = flags.adapter && lm::has_file(*flags.adapter, lm::files::chat_template);
  try {
    inside_->chat = std::make_unique<tg::Chat>(inside_->tokenizer, is_adapters ? *flags.adapter : flags.model,
                                               flags.chat_format);
  } catch (const tg::Chat::UnknownFormat& error) {
    fail(error.what(), " Name the format with --chat-format chatml, llama3 or mistral.");
  }
}

i64 Tokenizer::end_of_turn() const { return inside_->chat->end_of_turn(); }
std::vector<i64> Tokenizer::prompt(const tg::Conversation& messages) const {
  return inside_->chat->prompt(messages);
}
void Tokenizer::for_each_example(const std::string& file,
                                 const std::function<void(tg::Example)>& visit) const {
  inside_->chat->for_each_example(file, visit);
}

}  // namespace gpt
