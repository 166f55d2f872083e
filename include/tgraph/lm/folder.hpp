// What a language model's folder holds: its files, and the tensors in them.
#pragma once

#include <tgraph/io/checkpoint_file.hpp>
#include <tgraph/io/tensor_map.hpp>
#include <tgraph/lm/config.hpp>
#include <tgraph/text/file_names.hpp>

namespace tgraph::lm {

namespace files {

inline constexpr const char *config = "config.json", *weights = "model.safetensors",
                            *index = "model.safetensors.index.json",
                            *generation_config = "generation_config.json",
                            *checkpoint = detail::checkpoint_name,
                            *chat_template = detail::tokenizing::template_file,
                            *adapter_config = "adapter_config.json",
                            *adapter_weights = "adapter_model.safetensors";
/// The model's config in a folder of adapters. With a config.json there, transformers would not look for the
/// base.
inline constexpr const char* base_config = "base_config.json";
/// In place of `weights`, as `save_weights` writes quantized ones.
inline constexpr const char* quantized = "quantized.safetensors";
/// Of weights, which are not read.
inline constexpr std::array other_formats = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                             "tf_model.h5", "flax_model.msgpack"};

}  // namespace files

/// A link that leads nowhere counts, so that reading it gives an Error.
inline bool has_file(const std::filesystem::path& folder, std::string_view name) {
  return detail::is_there(folder / name);
}

/// Whole weights, in any format.
inline bool has_model(const std::filesystem::path& folder) {
  return detail::is_there(SafetensorsFile::path_in(folder)) || has_file(folder, files::quantized) ||
         std::ranges::any_of(files::other_formats, [&](const char* name) { return has_file(folder, name); });
}

inline bool has_adapter(const std::filesystem::path& folder) {
  return has_file(folder, files::adapter_config) || has_file(folder, files::adapter_weights);
}

/// The folder's file of weights; none if it has no weights at all. Any that cannot be read from there are
/// refused, so that a caller does not take the folder for a config alone.
inline std::optional<std::filesystem::path> find_weights(const std::filesystem::path& folder) {
  using detail::fail;
  std::filesystem::path weights = SafetensorsFile::path_in(folder);
  if (detail::is_there(weights)) return weights;
  if (has_file(folder, files::quantized)) return folder / files::quantized;
  if (has_adapter(folder)) fail(folder.string(), " holds an adapter, and not the model that it is for.");
  for (const char* other : files::other_formats) {
    if (has_file(folder, other)) fail(weights.string(), " is missing, and ", other, " is not supported.");
  }
  std::error_code ignored;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = file.filename().string();
    if (detail::is_there(file) &&
        (name == files::checkpoint || (name.starts_with("model") && name.ends_with(".safetensors"))))
      fail(weights.string(), " is missing, and ", name, " does not stand in for it.");
  }
  return std::nullopt;
}

/// The files that loading a folder may read and saving it may replace, whether or not they exist.
inline std::vector<std::filesystem::path> model_files(const std::filesystem::path& folder) {
  using namespace files;
  std::vector<std::filesystem::path> all;
  for (const char* name : {checkpoint, weights, quantized, files::index, adapter_weights, adapter_config,
                           config, base_config, generation_config})
    all.push_back(folder / name);
  for (const char* name : other_formats) all.push_back(folder / name);
  for (const std::string_view name : detail::tokenizing::all_files) all.push_back(folder / name);
  if (!has_file(folder, files::index)) return all;
  std::error_code ignored;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = file.filename().string();
    if (name.starts_with("model-") && name.ends_with(".safetensors")) all.push_back(file);
  }
  return all;
}

/// The names and shapes that transformers has for the model's parameters.
inline TensorMap tensors_of(const Config& config) {
  using enum StoredTensor::Rows;
  TensorMap map{config.is_gpt2() ? "transformer." : "model."};
  const auto add = [&](const std::string& module, std::vector<int> weight = {},
                       StoredTensor::Rows rows = outputs) {
    const int biases = weight.empty() ? 1 : weight[rows == outputs ? 0 : 1];
    map.tensors.push_back({map.prefix + module + ".weight", std::move(weight), rows});
    map.tensors.push_back({map.prefix + module + ".bias", {biases}});
  };
  if (config.is_gpt2()) {
    for (const char* table : {"wte", "wpe"}) add(table, {}, entries);
    for (const char* norm : {"h.{}.ln_1", "h.{}.ln_2", "ln_f"}) add(norm);
    add("h.{}.attn.c_attn", {1, 3}, inputs);
    add("h.{}.attn.c_proj", {2, 1}, inputs);
    for (const char* layer : {"h.{}.mlp.c_fc", "h.{}.mlp.c_proj"}) add(layer, {1, 1}, inputs);
    map.ignored = {"*.attn.bias", "*.attn.masked_bias"};  // old causal masks
  } else {
    add("embed_tokens", {}, entries);
    add("norm");
    for (const char* plain : {"input_layernorm", "post_attention_layernorm", "self_attn.q_norm",
                              "self_attn.k_norm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"})
      add(std::string("layers.{}.") + plain);
    add("layers.{}.self_attn.q_proj", {3, 1});
    for (const char* layer : {"layers.{}.self_attn.k_proj", "layers.{}.self_attn.v_proj"}) add(layer, {2, 1});
    add("layers.{}.self_attn.o_proj", {1, 3});
    map.tensors.push_back({"lm_head.weight"});
    map.ignored = {"*rotary_emb.inv_freq"};
  }
  map.tied = {{"lm_head.weight", map.tensors[0].name}};
  return map;
}

}  // namespace tgraph::lm
