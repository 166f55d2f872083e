// Reads and checks a folder's list of modules, their settings and the weights.
#include "folder.hpp"

#include <cmath>
#include <common/json_file.hpp>
#include <tgraph/io/safetensors.hpp>

namespace embed {
namespace {

namespace fs = std::filesystem;
using common::JsonFile;
using tgraph::detail::fail;
using tgraph::detail::shape_text;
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
    folders.push_back(folder / read_word(file, std::to_string(i) + "/path"));
  }
  if (folders.size() < 2) file.refuse("there is no Pooling module");
  return folders;
}

void read_bert(const JsonFile& file, Config& config) {
  file.require("model_type", {"bert"});
  file.require("hidden_act", {"gelu"});
  file.require("position_embedding_type", {"absolute"});
  file.require("is_decoder", {false});
  file.require("add_cross_attention", {false});
  file.require("pruned_heads", {Json::object(), nullptr});
  file.require("quantization_config", {nullptr});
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

void check_pooling(const JsonFile& file, const Config& config) {
  for (const std::string mode :
       {"cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"}) {
    file.require("pooling_mode_" + mode, {false});
  }
  file.require("pooling_mode_mean_tokens", {true});
  file.require("pooling_mode", {"mean", nullptr});
  for (const char* key : {"word_embedding_dimension", "embedding_dimension"}) {
    const Index width = read_size(file, key, config.embed);
    if (width != config.embed) file.refuse(key, " is ", width, ", but BERT's hidden_size is ", config.embed);
  }
}

/// Without max_seq_length, sentence-transformers takes the lesser of the model's and the tokenizer's limits.
Index read_max_tokens(const Config& config) {
  const JsonFile file(config.bert / "sentence_bert_config.json");
  file.require("do_lower_case", {false});
  if (const Json* value = file.find("max_seq_length"); value != nullptr && !value->is_null()) {
    return file.integer(*value, "max_seq_length", 2, config.positions);
  }
  if (const fs::path path = config.bert / "tokenizer_config.json"; fs::exists(path)) {
    const JsonFile tokenizer(path);
    const Json* value = tokenizer.find("model_max_length");
    if (value != nullptr && value->is_number() && *value < config.positions) {
      return tokenizer.integer(*value, "model_max_length", 2, config.positions);
    }
  }
  return file.integer(config.positions, "max_position_embeddings", 2, max_extent);
}

}  // namespace

Config read_config(const fs::path& folder) {
  const std::vector<fs::path> modules = read_modules(folder);
  Config config;
  config.bert = modules[0];
  config.normalize = modules.size() == 3;
  read_bert(JsonFile(config.bert / "config.json"), config);
  check_pooling(JsonFile(modules[1] / "config.json"), config);
  config.max_tokens = read_max_tokens(config);
  if (const fs::path path = folder / "config_sentence_transformers.json"; fs::exists(path)) {
    JsonFile(path).require("default_prompt_name", {nullptr});
  }
  return config;
}

Checkpoint::Checkpoint(const Config& config)
    : path_(tgraph::SafetensorsFile::path_in(config.bert).string()),
      file_(std::make_unique<tgraph::SafetensorsFile>(path_)) {
  for (const std::string& name : file_->names()) unread_.insert(name);
}

Checkpoint::~Checkpoint() = default;

std::vector<float> Checkpoint::read(const std::string& name, const std::vector<Index>& shape) {
  if (file_->shape(name) != shape) {
    fail(path_, ": ", name, " has shape ", shape_text(file_->shape(name)), ", but config.json implies ",
         shape_text(shape), ".");
  }
  std::size_t count = 1;
  for (const Index size : shape) count *= static_cast<std::size_t>(size);
  std::vector<float> values(count);
  file_->read<float>(name, values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail(path_, ": ", name, " has values that are not finite.");
  }
  unread_.erase(name);
  return values;
}

void Checkpoint::check_all_read() const {
  for (const std::string& name : unread_) {
    if (name.starts_with("pooler.") || name == "embeddings.position_ids") continue;
    fail(path_, ": the model that config.json describes has no place for ", name, ".");
  }
}

}  // namespace embed
