// How to go on from a prompt, and the keys of transformers' GenerationConfig that say so.
#pragma once

#include <limits>
#include <tgraph/lm/folder.hpp>

namespace tgraph::lm {

struct Generation {
  /// Without it, the likeliest token comes, whatever the temperature.
  bool samples = true;
  // As in `SampleOptions`:
  double temperature = 0.8;
  Index top_k = 0;
  double top_p = 1, min_p = 0;
  /// As in `penalize_repeats`, for the tokens of the prompt and those added.
  double repetition_penalty = 1;
  /// No run of this many tokens comes twice. 0 allows all.
  Index no_repeat_ngram_size = 0;
  /// The tokens that end a text, and those that never come.
  std::vector<i64> stops = {}, suppressed = {};
  /// Only the tokens below this come, for a model whose vocabulary is padded past its tokenizer's.
  Index known_tokens = max_extent;
  /// Stands for an empty prompt.
  std::optional<i64> start = {};
  /// How many tokens to add. Without these, the lengths say it, which count the prompt too; or else 0 and 64.
  std::optional<Index> least_tokens = {}, most_tokens = {}, min_length = {}, max_length = {};
};

/// From the folder's generation_config.json, or else its config. A key that is not implemented is refused by
/// name.
inline Generation read_generation(const Config& config) {
  using Json = JsonFile::Json;
  const JsonFile model(config.folder /
                       (has_file(config.folder, files::config) ? files::config : files::base_config));
  const JsonFile file = has_file(config.folder, files::generation_config)
                            ? JsonFile(config.folder / files::generation_config)
                            : model;
  for (const char* key : {"num_beams", "num_beam_groups", "num_return_sequences", "typical_p",
                          "guidance_scale", "encoder_repetition_penalty"})
    file.require(key, {nullptr, 1});
  for (const char* key :
       {"epsilon_cutoff", "eta_cutoff", "penalty_alpha", "diversity_penalty", "encoder_no_repeat_ngram_size"})
    file.require(key, {nullptr, 0});
  for (const char* key :
       {"max_time", "stop_strings", "top_h", "bad_words_ids", "force_words_ids", "constraints",
        "sequence_bias", "forced_bos_token_id", "forced_eos_token_id", "begin_suppress_tokens",
        "exponential_decay_length_penalty", "token_healing", "watermarking_config", "dola_layers", "use_mtp",
        "is_assistant", "assistant_ensemble_weight"}) {
    if (const Json* value = file.find(key); value != nullptr && !JsonFile::is_off(*value))
      file.require(key, {nullptr});
  }
  if (file.root().value("cache_implementation", Json()) == "quantized")
    file.require("cache_implementation", {nullptr});
  file.require("do_sample", {nullptr, true, false});

  constexpr Index most = std::numeric_limits<i32>::max();
  const auto count = [&](const char* key) {
    const Json* value = file.stated(key);
    return value == nullptr ? std::nullopt : std::optional(file.integer(*value, key, 0, most));
  };
  // One id or a list. Small models often keep a large one's, which they can never produce, and those are left
  // out.
  const auto ids_in = [&](const JsonFile& source, const char* key, std::vector<i64> ids) {
    if (const Json* value = source.find(key)) {
      ids.clear();
      for (const Json& id : value->is_object() ? Json::array({*value}) : *value)
        ids.push_back(source.integer(id, key, 0, most));
    }
    std::erase_if(ids, [&](i64 id) { return id >= config.vocab; });
    return ids;
  };
  const auto special = [&](const char* key, i64 of_llama) {
    const i64 usual = config.is_gpt2() ? 50256 : config.type.starts_with("qwen") ? config.vocab : of_llama;
    return ids_in(file, key, ids_in(model, key, {usual}));
  };

  // A file that asks for sampling counts on transformers' defaults for the rest.
  const Json samples = file.root().value("do_sample", Json());
  Generation how = samples == true ? Generation{.temperature = 1, .top_k = 50} : Generation{};
  how.temperature = file.number("temperature", how.temperature, 1e6);
  how.samples = samples != false;
  how.top_k = count("top_k").value_or(how.top_k);
  how.top_p = file.number("top_p", 1, 1);
  how.min_p = file.number("min_p", 0, 1);
  how.repetition_penalty = file.number("repetition_penalty", 1, 1e6);
  if (how.repetition_penalty == 0) file.refuse("repetition_penalty is 0, but must be above that");
  how.no_repeat_ngram_size = count("no_repeat_ngram_size").value_or(0);
  how.stops = special("eos_token_id", 2);
  const std::vector<i64> starts = special("bos_token_id", 1);
  if (!starts.empty() || !how.stops.empty()) how.start = starts.empty() ? how.stops[0] : starts[0];
  how.suppressed = ids_in(file, "suppress_tokens", {});
  how.least_tokens = count("min_new_tokens"), how.most_tokens = count("max_new_tokens");
  how.min_length = count("min_length"), how.max_length = count("max_length");
  return how;
}

}  // namespace tgraph::lm
