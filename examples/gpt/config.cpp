// Reads and checks config.json.
#include "config.hpp"

#include <common/json_file.hpp>

namespace gpt {
namespace {

using common::JsonFile;
using Json = JsonFile::Json;

// Far above any GPT-2, and low enough that no product of sizes overflows.
constexpr Index max_extent = Index{1} << 24;
constexpr Index max_layers = Index{1} << 12;
constexpr double max_parameters = 1e11;

void refuse_other_arithmetic(const JsonFile& file) {
  file.require("model_type", {"gpt2"});
  file.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  file.require("add_cross_attention", {false});
  file.require("scale_attn_by_inverse_layer_idx", {false});
  file.require("scale_attn_weights", {true});
  file.require("tie_word_embeddings", {true});
  file.require("is_causal", {true});
  file.require("pruned_heads", {Json::object(), nullptr});
  file.require("is_encoder_decoder", {false});
  file.require("transformers_weights", {nullptr, "model.safetensors"});
  file.require("loss_type", {nullptr, "ForCausalLM"});
  file.require(tokens_key, {"bytes"});
  for (const char* key : {"quantization_config", "sliding_window", "attention_chunk_size", "layer_types"})
    file.require(key, {nullptr});
  for (const char* key : {"auto_map", "per_layer_config"}) file.require(key, {Json::object(), nullptr});
}

/// Hugging Face accepts a second name for most sizes, and lets it win.
Index read_size(const JsonFile& file, std::initializer_list<const char*> keys, Index fallback,
                Index most = max_extent) {
  for (const char* key : keys) {
    if (const Json* value = file.find(key)) return file.integer(*value, key, 1, most);
  }
  return fallback;
}

double read_constant(const JsonFile& file, const char* key, double fallback) {
  const Json* value = file.find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || value->get<double>() < 0 || value->get<double>() > 1e3) {
    file.refuse(key, " is ", JsonFile::describe(*value), ", but must be a number from 0 to 1000");
  }
  return value->get<double>();
}

double read_rate(const JsonFile& file, const char* key) {
  const double rate = read_constant(file, key, 0);
  if (rate >= 1) file.refuse(key, " is ", rate, ", but must be below 1");
  return rate;
}

double count_parameters(const Config& config) {
  const Index rows = config.vocab + config.positions + config.layers * (4 * config.embed + 2 * config.hidden);
  return static_cast<double>(rows) * static_cast<double>(config.embed);
}

}  // namespace

Config read_config(const std::filesystem::path& folder, const char* name) {
  const JsonFile file(folder / name);
  refuse_other_arithmetic(file);

  Config config;
  config.vocab = read_size(file, {"vocab_size"}, 50257);
  config.positions = read_size(file, {"max_position_embeddings", "n_positions"}, 1024);
  config.embed = read_size(file, {"hidden_size", "n_embd"}, 768);
  config.heads = read_size(file, {"num_attention_heads", "n_head"}, 12);
  config.layers = read_size(file, {"num_hidden_layers", "n_layer"}, 12, max_layers);
  const Json* inner = file.find("n_inner");
  config.hidden = inner == nullptr || inner->is_null() ? 4 * config.embed
                                                       : file.integer(*inner, "n_inner", 1, max_extent);
  config.epsilon = read_constant(file, "layer_norm_epsilon", 1e-5);
  config.initializer_range = read_constant(file, "initializer_range", 0.02);
  config.embedding_dropout = read_rate(file, "embd_pdrop");
  config.attention_dropout = read_rate(file, "attn_pdrop");
  config.residual_dropout = read_rate(file, "resid_pdrop");
  config.tokens_are_bytes = file.find(tokens_key) != nullptr;
  config.json = file.text();

  if (config.embed % config.heads != 0) {
    file.refuse("n_head is ", config.heads, ", which does not divide n_embd, ", config.embed);
  }
  if (const double parameters = count_parameters(config); parameters > max_parameters) {
    file.refuse("the model would have ", parameters, " parameters, and the limit is ", max_parameters);
  }
  return config;
}

}  // namespace gpt
