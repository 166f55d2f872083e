// Reads and checks a folder's list of modules, their settings and the weights.
#include "folder.hpp"
#include <common/error.hpp>

#include <cmath>
#include <common/files.hpp>
#include <tgraph/io/json_file.hpp>
#include <tuple>

namespace embed {
namespace {

namespace fs = std::filesystem;
using common::fail;
using tgraph::JsonFile;
using Json = JsonFile::Json;

// Far above any BERT, and low enough that no product of sizes overflows.
constexpr Index max_extent = Index{1} << 24;
constexpr Index max_layers = Index{1} << 12;

Index read_size(const JsonFile& file, const char* key, Index fallback, Index most = max_extent) {
  const Json* value = file.find(key);
  return value == nullptr ? fallback : file.integer(*value, key, 1, most);
}

std::string read_word(const JsonFile& file, const std::string& key) {
  const Json* value = file.find(key);
  if (value == nullptr || !value->is_string()) file.refuse(key, " is missing or not a string");
  return value->get<std::string>();
}

/// Null if it is missing or null.
bool read_flag(const JsonFile& file, const std::string& key, bool fallback) {
  file.require(key, {true, false, nullptr});
  const Json* value = file.stated(key);
  return value == nullptr ? fallback : value->get<bool>();
}

/// Calls `read` if the file is there.
template <class Read>
void read_optional(const fs::path& path, const Read& read) {
  if (fs::exists(fs::symlink_status(path))) read(JsonFile(path));
}

/// The folder of each module.
std::vector<fs::path> read_modules(const fs::path& folder) {
  constexpr const char* kinds[] = {".Transformer", ".Pooling", ".Normalize"};
  constexpr const char* supported = ", but only Transformer, Pooling and perhaps Normalize are supported";
  const JsonFile file(folder / "modules.json", Json::value_t::array);
  std::vector<fs::path> folders;
  for (std::size_t i = 0; i < file.root().size(); ++i) {
    const std::string type = read_word(file, std::to_string(i) + "/type");
    if (i >= std::size(kinds) || !type.starts_with("sentence_transformers.") || !type.ends_with(kinds[i])) {
      file.refuse("module ", i, " is ", type, supported, ", in that order");
    }
    file.refuse_other_keys(std::to_string(i), {"idx", "kwargs", "name", "path", "type"});
    folders.push_back(folder / read_word(file, std::to_string(i) + "/path"));
  }
  if (folders.size() < 2) file.refuse("there is no Pooling module");
  return folders;
}

/// transformers keeps any key in a config, and published ones have many that BERT never reads. So other keys
/// pass.
void read_bert(const JsonFile& file, Config& config) {
  file.require("model_type", {"bert"});
  file.require("hidden_act", {"gelu", "gelu_python"});
  file.require("position_embedding_type", {"absolute"});
  file.require("is_decoder", {false});
  file.require("add_cross_attention", {false});
  file.require("is_causal", {false, nullptr});
  for (const char* key : {"pruned_heads", "per_layer_config"}) file.require(key, {Json::object(), nullptr});
  for (const char* key : {"quantization_config", "auto_map/AutoModel"}) file.require(key, {nullptr});
  file.require("transformers_weights", {"model.safetensors", nullptr});
  config.vocab = read_size(file, "vocab_size", 30522);
  config.positions = read_size(file, "max_position_embeddings", 512);
  config.token_types = read_size(file, "type_vocab_size", 2);
  config.embed = read_size(file, "hidden_size", 768);
  config.heads = read_size(file, "num_attention_heads", 12);
  config.hidden = read_size(file, "intermediate_size", 3072);
  config.layers = read_size(file, "num_hidden_layers", 12, max_layers);
  if (config.embed % config.heads != 0) {
    file.refuse("num_attention_heads is ", config.heads, ", which does not divide hidden_size, ",
                config.embed);
  }
  const Json epsilon = file.root().value("layer_norm_eps", Json(1e-12));
  if (!epsilon.is_number() || epsilon < 0 || epsilon > 1) {
    file.refuse("layer_norm_eps is ", JsonFile::describe(epsilon), ", but must be a number from 0 to 1");
  }
  config.epsilon = epsilon.get<double>();
}

void read_pooling(const JsonFile& file, Config& config) {
  // Each mode's name, and the key that turned it on before there was `pooling_mode`.
  constexpr std::tuple<Pooling, const char*, const char*> modes[] = {
      {Pooling::mean, "mean", "pooling_mode_mean_tokens"},
      {Pooling::cls, "cls", "pooling_mode_cls_token"},
      {Pooling::max, "max", "pooling_mode_max_tokens"},
      {Pooling::mean_sqrt_len_tokens, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
      {Pooling::weightedmean, "weightedmean", "pooling_mode_weightedmean_tokens"},
      {Pooling::lasttoken, "lasttoken", "pooling_mode_lasttoken"}};
  std::vector<std::string_view> known = {"embedding_dimension", "include_prompt", "pooling_mode",
                                         "word_embedding_dimension"};
  const Json* named = file.stated("pooling_mode");
  const char* chosen = nullptr;
  for (const auto& [mode, name, key] : modes) {
    known.emplace_back(key);
    if (named == nullptr ? !read_flag(file, key, false) : *named != name && *named != Json::array({name}))
      continue;
    if (chosen != nullptr)
      file.refuse(key, " is true, and so is ", chosen, ", but only one mode is supported");
    chosen = key;
    config.pooling = mode;
  }
  if (named != nullptr && chosen == nullptr)
    file.refuse("pooling_mode is ", JsonFile::describe(*named),
                ", but must be one mode, such as \"mean\" or \"cls\"");
  file.refuse_other_keys("", known);
  config.pools_prompt = read_flag(file, "include_prompt", true);
  for (const char* key : {"word_embedding_dimension", "embedding_dimension"}) {
    const Index width = read_size(file, key, config.embed);
    if (width != config.embed) file.refuse(key, " is ", width, ", but BERT's hidden_size is ", config.embed);
  }
}

void check_normalization(const JsonFile& file) {
  for (const char* key : {"module_input_name", "module_output_name"})
    file.require(key, {"sentence_embedding", nullptr});
  file.refuse_other_keys("", {"module_input_name", "module_output_name"});
}

void check_transformer(const JsonFile& file) {
  file.require("transformer_task", {"feature-extraction"});
  file.require("module_output_name", {"token_embeddings"});
  file.require("modality_config/text/method", {"forward"});
  file.require("modality_config/text/method_output_name", {"last_hidden_state"});
  file.refuse_other_keys(
      "", {"do_lower_case", "max_seq_length", "modality_config", "module_output_name", "processing_kwargs",
           "processor_kwargs", "tokenizer_args", "transformer_task", "model_args", "model_kwargs",
           // For speed, or for `encode_query` and `encode_document` alone.
           "backend", "unpad_inputs", "document_length", "query_expansion", "query_length"});
  file.refuse_other_keys("modality_config", {"text"});
  file.refuse_other_keys("processing_kwargs", {"common", "text", "audio", "chat_template", "image", "video"});
  for (const std::string place : {"processing_kwargs/common", "processing_kwargs/text"}) {
    file.require(place + "/truncation", {true, "longest_first", "only_first"});
    for (const char* key : {"/add_special_tokens", "/return_attention_mask"})
      file.require(place + key, {true});
    file.require(place + "/padding_side", {"right", nullptr});
    file.refuse_other_keys(place, {"add_special_tokens", "max_length", "pad_to_multiple_of", "padding",
                                   "padding_side", "return_attention_mask", "return_tensors", "truncation"});
  }
  // These override the other files, so that even false is a change.
  for (const char* place :
       {"config_args", "config_kwargs", "model_args", "model_kwargs", "processor_kwargs", "tokenizer_args"}) {
    const Json* arguments = file.stated(place);
    if (arguments == nullptr) continue;
    for (const auto& [key, value] : arguments->items()) {
      if (key != "model_max_length" && key != "trust_remote_code")
        file.refuse(place, "/", key, " is ", JsonFile::describe(value), ", which is not supported");
    }
  }
}

/// Without a limit of its own, sentence-transformers takes the lesser of the model's and the tokenizer's.
void read_transformer(const JsonFile& file, Config& config) {
  check_transformer(file);
  config.lowercase = read_flag(file, "do_lower_case", false);
  config.max_tokens = config.positions;
  read_optional(config.bert / "tokenizer_config.json", [&](const JsonFile& tokenizer) {
    // Padding on the left moves the positions, so that an embedding depends on its batch.
    tokenizer.require("padding_side", {"right", nullptr});
    const Json* inputs = tokenizer.stated("model_input_names");
    if (inputs != nullptr && std::find(inputs->begin(), inputs->end(), "attention_mask") == inputs->end())
      tokenizer.refuse("model_input_names lacks attention_mask, so that padding would count");
    const char* key = tokenizer.root().contains("model_max_length") ? "model_max_length" : "max_len";
    if (const Json* value = tokenizer.stated(key);
        value != nullptr && !(value->is_number() && *value >= config.positions))
      config.max_tokens = tokenizer.integer(*value, key, 2, config.positions);
  });
  for (const char* key :
       {"processing_kwargs/common/max_length", "processing_kwargs/text/max_length",
        "tokenizer_args/model_max_length", "processor_kwargs/model_max_length", "max_seq_length"}) {
    if (const Json* value = file.stated(key)) {
      config.max_tokens = file.integer(*value, key, 2, config.positions);
      break;
    }
  }
}

void read_whole(const JsonFile& file, Config& config) {
  file.require("model_type", {"SentenceTransformer"});
  file.refuse_other_keys("", {"default_prompt_name", "model_type", "prompts", "truncate_dim", "__version__",
                              "requirements", "similarity_fn_name"});
  if (const Json* width = file.stated("truncate_dim"))
    config.width = std::min(config.embed, file.integer(*width, "truncate_dim", 1, max_extent));
  if (file.stated("default_prompt_name") == nullptr) return;
  const std::string name = read_word(file, "default_prompt_name");
  const Json* prompts = file.find("prompts");
  if (prompts == nullptr || !prompts->contains(name))
    file.refuse("default_prompt_name is \"", name, "\", but prompts has no such one");
  const Json& prompt = prompts->at(name);
  if (!prompt.is_null() && !prompt.is_string()) file.refuse("prompts/", name, " is not a string");
  if (prompt.is_string()) config.prompt = prompt.get<std::string>();
}

}  // namespace

Config read_config(const fs::path& folder) {
  const std::vector<fs::path> modules = read_modules(folder);
  Config config;
  config.bert = modules[0];
  config.normalize = modules.size() == 3;
  if (const fs::path adapter = config.bert / "adapter_config.json"; fs::exists(adapter))
    fail(adapter.string(), ": adapters are not supported. Merge it into the model, and save that.");
  read_bert(JsonFile(config.bert / "config.json"), config);
  config.width = config.embed;
  read_transformer(JsonFile(config.bert / "sentence_bert_config.json"), config);
  read_pooling(JsonFile(modules[1] / "config.json"), config);
  if (config.normalize) read_optional(modules[2] / "config.json", check_normalization);
  read_optional(folder / "config_sentence_transformers.json",
                [&](const JsonFile& file) { read_whole(file, config); });
  return config;
}

}  // namespace embed
