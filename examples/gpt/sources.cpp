// Reads texts and conversations into batches.
#include "sources.hpp"

#include <tgraph/lm/config.hpp>

#include "tokenizer.hpp"

namespace gpt {
namespace {

/// By default, a row holds the longest conversation, up to this.
constexpr Index usual_most_length = 1024;

Batches conversations_in(const std::string& path, const Tokenizer& tokenizer, Index rows,
                         std::optional<Index> length, const Config& config, std::string& notices) {
  Examples examples;
  tokenizer.for_each_example(path, [&](const tg::Example& example) { examples.add(example, config); });
  std::string notice;
  Batches batches = Batches::from_examples(
      examples, rows, length.value_or(std::min({examples.longest(), usual_most_length, config.positions})),
      config, notice);
  notices += text(path, ": ", notice, "\n");
  return batches;
}

}  // namespace

Data load_data(Flags& flags, Config& config) {
  std::optional<Tokenizer> tokenizer;
  if (flags.text || flags.chat || flags.eval_text || flags.eval_chat) tokenizer.emplace(config);
  if (tokenizer && (flags.chat || flags.eval_chat)) tokenizer->start_chat(flags);
  if (tokenizer) tokenizer->mark(config);
  const std::optional<Index> given = flags.seq;
  const auto read = [&](const std::optional<std::string>& words, const std::optional<std::string>& chat,
                        Index rows, Index length) -> std::optional<Batches> {
    if (tokenizer && chat) return conversations_in(*chat, *tokenizer, rows, given, config, flags.notices);
    if (!tokenizer || !words) return std::nullopt;
    IdList ids;
    tokenizer->encode_file(*words, [&](std::span<const i64> more) { append_text(ids, more, config); });
    return Batches::from_tokens(std::move(ids), rows, length, config);
  };

  const Index seq = given.value_or(std::min<Index>(64, config.positions));
  std::optional<Batches> own = read(flags.text, flags.chat, flags.batch, seq);
  Data data{own ? std::move(*own) : Batches::from_file(flags.batches.value_or(""), config), {}};
  const Index length = data.batches.length();
  if (flags.text) flags.seq = seq;
  if (flags.text && length < seq)
    flags.notices += text("--seq is ", seq, ", but the text is too short: it has ", length + 1,
                          " tokens, so a sequence has ", length, "\n");
  if (!flags.steps) flags.steps = (data.batches.count() + flags.accumulate - 1) / flags.accumulate;
  data.held_out = read(flags.eval_text, flags.eval_chat, data.batches.rows(), flags.text ? seq : length);
  return data;
}

}  // namespace gpt
