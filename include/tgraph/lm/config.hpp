// A language model's sizes and settings, from the config.json of a Hugging Face folder.
#pragma once

#include <tgraph/io/json_file.hpp>
#include <tgraph/lm/dimensions.hpp>
#include <tgraph/tensor/options.hpp>

namespace tgraph::lm {

struct Config {
  std::filesystem::path folder;
  /// The `model_type`: "gpt2" is a `Gpt2`, and "llama", "mistral", "qwen2" and "qwen3" are a `Llama`.
  std::string type = "gpt2";
  Index vocab = 0, positions = 0, embed = 0, hidden = 0, layers = 0;
  Index heads = 0, group = 1, features = 0;  // `heads` are those of the keys, each with a group of queries
  double initializer_range = 0.02;
  /// For `Options::weights`: int8 or int4 if the folder's are quantized.
  DType weights = DType::f32;
  /// For `Options::settings`.
  std::map<std::string, double, std::less<>> settings;
  /// The file's text, to save again.
  std::string json;
  /// To save in place of the folder's, unless it is empty.
  std::string chat_template;

  [[nodiscard]] bool is_gpt2() const { return type == "gpt2"; }

  [[nodiscard]] bool has(Setting setting) const {
    const auto found = settings.find(setting.name);
    return found != settings.end() && found->second != 0;
  }

  /// For batches of up to `rows` sequences of up to `length` tokens. Biases get no weight decay.
  [[nodiscard]] Options options(Index rows, Index length) const {
    Options made{.sizes = {size<Vocab>(vocab), size<Position>(positions), size<Embed>(embed),
                           size<Head>(heads), size<Group>(group), size<Feature>(features),
                           size<Hidden>(hidden), size<Layer>(layers), size<Batch>(rows), size<Seq>(length)},
                 .settings = settings,
                 .weights = weights};
    if (is_gpt2() || has(settings::qkv_bias)) made.no_decay = {"*.bias"};
    return made;
  }
};

}  // namespace tgraph::lm

namespace tgraph::detail {

inline constexpr const char* quantized_key = "tgraph_weights";

class ConfigReader : JsonFile {
 public:
  explicit ConfigReader(const std::filesystem::path& folder, const std::string& name)
      : JsonFile(folder / name) {
    config_.folder = folder;
    config_.json = text();
  }

  lm::Config read() && {
    require("model_type", {"gpt2", "llama", "mistral", "qwen2", "qwen3"});
    config_.type = root().value("model_type", "gpt2");
    require("add_cross_attention", {false});
    require("is_causal", {true});
    require("is_encoder_decoder", {false});
    require("transformers_weights", {nullptr, "model.safetensors"});
    require("loss_type", {nullptr, "ForCausalLM"});
    for (const char* key : {"quantization_config", "attention_chunk_size"}) require(key, {nullptr});
    for (const char* key : {"auto_map", "per_layer_config", "pruned_heads"})
      require(key, {Json::object(), nullptr});
    require(quantized_key, {nullptr, "int8", "int4"});
    if (const Json* format = stated(quantized_key))
      config_.weights = *format == "int8" ? DType::int8 : DType::int4;
    config_.initializer_range = number("initializer_range", 0.02, 1e3);
    config_.is_gpt2() ? read_gpt2() : read_llama();

    // Far above any model, and low enough that no product of sizes overflows.
    constexpr double max_parameters = 1e12;
    const auto wide = [](Index count) { return static_cast<double>(count); };
    const double block =
        2 * wide(config_.heads * (config_.group + 1)) * wide(config_.features) + 2 * wide(config_.hidden);
    const double rows =
        wide(config_.vocab + (config_.is_gpt2() ? config_.positions : 0)) + wide(config_.layers) * block;
    if (rows * wide(config_.embed) > max_parameters)
      refuse("the model would have over ", rows * wide(config_.embed), " parameters, and the limit is ",
             max_parameters);
    return config_;
  }

 private:
  static constexpr Index max_layers = Index{1} << 12;

  void set(Setting setting, double value) { config_.settings[std::string(setting.name)] = value; }

  /// Hugging Face accepts a second name for some sizes, and lets it win.
  [[nodiscard]] Index extent(std::initializer_list<const char*> keys, Index fallback,
                             Index most = lm::max_extent) const {
    for (const char* key : keys) {
      if (const Json* value = find(key)) return integer(*value, key, 1, most);
    }
    return fallback;
  }

  /// For a key whose null stands for another value than its absence.
  [[nodiscard]] Index extent_or(const char* key, Index if_missing, Index if_null) const {
    return find(key) != nullptr && stated(key) == nullptr ? if_null : extent({key}, if_missing);
  }

  [[nodiscard]] bool flag(const char* key) const {
    require(key, {false, true, nullptr});
    return root().value(key, Json()) == true;
  }

  [[nodiscard]] double rate(const char* key) const {
    const double value = number(key, 0, 1e3);
    if (value >= 1) refuse(key, " is ", value, ", but must be below 1");
    return value;
  }

  void read_gpt2() {
    require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    require("scale_attn_by_inverse_layer_idx", {false});
    for (const char* key : {"scale_attn_weights", "tie_word_embeddings"}) require(key, {true});
    for (const char* key : {"sliding_window", "layer_types"}) require(key, {nullptr});
    config_.vocab = extent({"vocab_size"}, 50257);
    config_.positions = extent({"max_position_embeddings", "n_positions"}, 1024);
    config_.embed = extent({"hidden_size", "n_embd"}, 768);
    config_.heads = extent({"num_attention_heads", "n_head"}, 12);
    config_.layers = extent({"num_hidden_layers", "n_layer"}, 12, max_layers);
    config_.hidden = extent_or("n_inner", 4 * config_.embed, 4 * config_.embed);
    config_.features = config_.embed / config_.heads;
    if (config_.embed % config_.heads != 0)
      refuse("n_head is ", config_.heads, ", which does not divide n_embd, ", config_.embed);
    set(lm::settings::epsilon, number("layer_norm_epsilon", 1e-5, 1e3));
    for (const Setting setting :
         {lm::settings::embedding_dropout, lm::settings::attention_dropout, lm::settings::residual_dropout})
      set(setting, rate(std::string(setting.name).c_str()));
  }

  void read_llama() {
    using namespace lm::settings;
    const bool is_llama = config_.type == "llama", is_mistral = config_.type == "mistral",
               is_qwen3 = config_.type == "qwen3";
    const bool is_qwen = !is_llama && !is_mistral;
    require("hidden_act", {"silu", "swish"});
    config_.vocab = extent({"vocab_size"}, is_qwen ? 151936 : 32000);
    config_.positions = extent({"max_position_embeddings"}, is_llama ? 2048 : is_mistral ? 131072 : 32768);
    config_.embed = extent({"hidden_size"}, 4096);
    config_.hidden = extent({"intermediate_size"}, is_llama ? 11008 : is_mistral ? 14336 : 22016);
    config_.layers = extent({"num_hidden_layers"}, 32, max_layers);
    const Index queries = extent({"num_attention_heads"}, 32);
    config_.heads = extent_or("num_key_value_heads", is_llama ? queries : is_mistral ? 8 : 32, queries);
    config_.group = queries / config_.heads;
    if (queries % config_.heads != 0)
      refuse("num_key_value_heads is ", config_.heads, ", which does not divide num_attention_heads, ",
             queries);
    config_.features =
        extent_or("head_dim", is_qwen3 ? 128 : config_.embed / queries, config_.embed / queries);
    if (config_.features % 2 != 0 || config_.features == 0)
      refuse("head_dim is ", config_.features, ", but rotary embedding needs an even one");
    set(epsilon, number("rms_norm_eps", 1e-6, 1e3));
    set(attention_dropout, rate("attention_dropout"));
    const bool is_biased = (is_llama || is_qwen3) && flag("attention_bias");
    set(qkv_bias, is_biased || config_.type == "qwen2" ? 1 : 0);
    set(output_bias, is_biased ? 1 : 0);
    set(mlp_bias, is_llama && flag("mlp_bias") ? 1 : 0);
    set(qk_norm, is_qwen3 ? 1 : 0);
    set(untied, flag("tie_word_embeddings") ? 0 : 1);
    if (const Json* id = stated("pad_token_id"))
      set(padding_token,
          static_cast<double>(
              (integer(*id, "pad_token_id", -config_.vocab, config_.vocab - 1) + config_.vocab) %
              config_.vocab));
    read_window(is_mistral, is_qwen);
    read_rotary();
  }

  void read_window(bool is_mistral, bool is_qwen) {
    if (!is_mistral && !is_qwen) require("sliding_window", {nullptr});
    const bool may_slide = is_mistral || (is_qwen && flag("use_sliding_window"));
    const Index window = may_slide ? extent_or("sliding_window", 4096, 0) : 0;
    const Json* const given = is_qwen ? stated("max_window_layers") : nullptr;
    const Index first = given != nullptr ? integer(*given, "max_window_layers", 0, lm::max_extent)
                        : is_qwen        ? 28
                                         : 0;
    Index sliding = window == 0 ? 0 : std::max<Index>(config_.layers - first, 0);
    if (const Json* types = stated("layer_types")) {
      sliding = std::count(types->begin(), types->end(), "sliding_attention");
      if (!types->is_array() || (sliding > 0 && window == 0) || std::ssize(*types) != config_.layers ||
          sliding + std::count(types->begin(), types->end(), "full_attention") != config_.layers)
        refuse("layer_types is ", describe(*types),
               ", but must have full_attention for each layer, or with a window sliding_attention");
    }
    if (sliding != 0 && sliding != config_.layers)
      refuse(
          "layer_types or max_window_layers gives only some layers a sliding window, which is not supported");
    if (sliding != 0) set(lm::settings::window, static_cast<double>(window));
  }

  /// transformers 5 has these settings under one key, and reads the older ones too.
  void read_rotary() {
    using namespace lm::settings;
    const Json* const old = find("rope_scaling");
    const std::string place = old != nullptr && !is_off(*old) ? "rope_scaling" : "rope_parameters";
    const std::string kind_key = place + (stated(place + "/rope_type") != nullptr ? "/rope_type" : "/type");
    require(kind_key, {"default", "linear", "llama3", nullptr});
    refuse_other_keys(place,
                      {"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
                       "original_max_position_embeddings", "partial_rotary_factor"});

    const auto positive = [&](const std::string& key, double fallback) {
      const double value = number(key, fallback, 1e30);
      if (value == 0) refuse(key, " is 0 or missing, but must be above 0");
      return value;
    };
    for (const std::string& key : {place + "/partial_rotary_factor", std::string("partial_rotary_factor")})
      require(key, {1, nullptr});
    set(rope_base, positive(place + "/rope_theta", positive("rope_theta", 10'000)));
    const Json kind = stated(kind_key) != nullptr ? *find(kind_key) : Json("default");
    if (kind == "default") return;
    set(rope_factor, positive(place + "/factor", 0));
    if (kind == "linear") return;
    const std::string context = "original_max_position_embeddings";
    set(rope_context,
        positive(context, positive(place + "/" + context, static_cast<double>(config_.positions))));
    const double low = positive(place + "/low_freq_factor", 0),
                 high = positive(place + "/high_freq_factor", 0);
    if (high <= low) refuse(place, "/high_freq_factor is ", high, ", but must be above low_freq_factor");
    set(rope_low, low);
    set(rope_high, high);
  }

  lm::Config config_;
};

}  // namespace tgraph::detail

namespace tgraph::lm {

/// Missing keys take Hugging Face's defaults, but for the dropout rates, which are then 0. A setting that
/// would change the arithmetic and is not implemented is refused by name.
inline Config read_config(const std::filesystem::path& folder, const std::string& name = "config.json") {
  return detail::ConfigReader(folder, name).read();
}

}  // namespace tgraph::lm
