// Reads the keys of transformers' GenerationConfig, and applies those that bar tokens.
#include "generation.hpp"

#include <common/known_keys.hpp>
#include <limits>
#include <set>

#include "folder.hpp"

namespace gpt {
namespace {

using common::JsonFile;
using tgraph::i64;

constexpr Index most_count = std::numeric_limits<std::int32_t>::max();

const JsonFile::Json* stated(const JsonFile& file, const char* key) {
  const JsonFile::Json* value = file.find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

void refuse_other_methods(const JsonFile& file) {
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
    const JsonFile::Json* value = file.find(key);
    if (value != nullptr && !common::is_off(*value)) file.require(key, {nullptr});
  }
  if (stated(file, "cache_implementation") != nullptr && *file.find("cache_implementation") == "quantized")
    file.require("cache_implementation", {nullptr});
}

Index read_count(const JsonFile& file, const char* key, Index fallback) {
  const JsonFile::Json* value = stated(file, key);
  return value == nullptr ? fallback : file.integer(*value, key, 0, most_count);
}

double read_number(const JsonFile& file, const char* key, double fallback, double most) {
  const JsonFile::Json* value = stated(file, key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || value->get<double>() < 0 || value->get<double>() > most)
    file.refuse(key, " is ", JsonFile::describe(*value), ", but must be a number from 0 to ", most);
  return value->get<double>();
}

/// One id or a list. Small models often keep GPT-2's, which they can never produce, and those are left out.
std::vector<i64> read_ids(const JsonFile& file, const char* key, std::vector<i64> ids, Index vocab) {
  if (const JsonFile::Json* value = file.find(key)) {
    ids.clear();
    for (const JsonFile::Json& id : value->is_object() ? JsonFile::Json::array({*value}) : *value)
      ids.push_back(file.integer(id, key, 0, most_count));
  }
  std::erase_if(ids, [&](i64 id) { return id >= vocab; });
  return ids;
}

Sampling read_sampling(const JsonFile& file, const Flags& flags) {
  file.require("do_sample", {nullptr, true, false});
  const JsonFile::Json* samples = stated(file, "do_sample");
  // A file that asks for sampling counts on transformers' defaults for the rest.
  Sampling how =
      samples != nullptr && *samples == true ? Sampling{.temperature = 1, .top_k = 50} : Sampling{};
  how = {read_number(file, "temperature", how.temperature, 1e6), read_count(file, "top_k", how.top_k),
         read_number(file, "top_p", how.top_p, 1), read_number(file, "min_p", how.min_p, 1)};
  if (samples != nullptr && *samples == false && !flags.top_k && !flags.top_p) how.temperature = 0;
  return {flags.temperature.value_or(how.temperature), flags.top_k.value_or(how.top_k),
          flags.top_p.value_or(how.top_p), how.min_p};
}

}  // namespace

Generation read_generation(const Flags& flags, const Config& config, Index prompt_length) {
  const std::filesystem::path folder = flags.model;
  const JsonFile model(folder / model_config);
  const JsonFile file = is_there(folder / generation_config) ? JsonFile(folder / generation_config) : model;
  refuse_other_methods(file);
  const auto special = [&](const char* key) {
    return read_ids(file, key, read_ids(model, key, {50256}, config.vocab), config.vocab);
  };

  Generation how;
  how.sampling = read_sampling(file, flags);
  how.stops = special("eos_token_id");
  const std::vector<i64> starts = special("bos_token_id");
  if (!starts.empty() || !how.stops.empty()) how.start = starts.empty() ? how.stops[0] : starts[0];
  how.suppressed = read_ids(file, "suppress_tokens", {}, config.vocab);
  how.repetition_penalty = read_number(file, "repetition_penalty", 1, 1e6);
  if (how.repetition_penalty == 0) file.refuse("repetition_penalty is 0, but must be above that");
  how.no_repeat_ngram_size = read_count(file, "no_repeat_ngram_size", 0);
  how.least_tokens = read_count(file, "min_new_tokens", read_count(file, "min_length", 0) - prompt_length);
  const Index length = read_count(file, "max_length", prompt_length + 64);
  if (!flags.tokens && stated(file, "max_new_tokens") == nullptr && length <= prompt_length)
    file.refuse("max_length is ", length, ", and the prompt has ", prompt_length, " tokens. Give --tokens");
  how.most_tokens = flags.tokens.value_or(read_count(file, "max_new_tokens", length - prompt_length));
  return how;
}

void Generation::penalize(std::span<float> logits, std::span<const i64> tokens, Index added) const {
  const auto change = [&](i64 id, const auto& to) {
    if (id < std::ssize(logits))
      logits[static_cast<std::size_t>(id)] = to(logits[static_cast<std::size_t>(id)]);
  };
  const auto bar = [&](i64 id) { change(id, [](float) { return std::numeric_limits<float>::lowest(); }); };
  if (repetition_penalty != 1) {
    const auto by = static_cast<float>(repetition_penalty);
    for (const i64 id : std::set(tokens.begin(), tokens.end()))
      change(id, [&](float logit) { return logit < 0 ? logit * by : logit / by; });
  }
  const auto gram = static_cast<std::size_t>(no_repeat_ngram_size);
  for (std::size_t at = 0; gram > 0 && at + gram <= tokens.size(); ++at) {
    if (std::ranges::equal(tokens.subspan(at, gram - 1), tokens.last(gram - 1))) bar(tokens[at + gram - 1]);
  }
  std::ranges::for_each(suppressed, bar);
  if (added < least_tokens) std::ranges::for_each(stops, bar);
}

}  // namespace gpt
