// peft's adapter_config.json: which modules have adapters, and of what rank and scale.
#pragma once

#include <cmath>
#include <map>
#include <tgraph/io/json_file.hpp>
#include <tgraph/text/pattern.hpp>

namespace tgraph::detail {

/// It refuses, by name, a setting under which peft would not compute what merged weights do. A module is
/// named as in PyTorch, as `transformer.h.0.attn.c_attn`.
class AdapterConfig : public JsonFile {
 public:
  explicit AdapterConfig(const std::filesystem::path& path) : JsonFile(path) {
    require("peft_type", {"LORA"});
    require("task_type", {"CAUSAL_LM", "FEATURE_EXTRACTION", nullptr});
    // The others, such as pissa, olora, corda and loftq, also change the weights under the adapter.
    require("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal", "mica", "nora"});
    require("bias", {"none", "all", "lora_only"});
    for (const char* key : {"use_rslora", "lora_bias"}) require(key, {false, true});
    for (const char* key : {"use_dora", "use_qalora"}) require(key, {false, nullptr});
    for (const char* key :
         {"alora_invocation_tokens", "layer_replication", "target_parameters", "trainable_token_indices"})
      require(key, {nullptr, Json::array()});
    // An empty object turns these variants on, with their defaults.
    for (const char* key :
         {"arrow_config", "kasa_config", "monteclora_config", "use_bdlora", "velora_config"})
      require(key, {nullptr});
    refuse_other_keys(
        "", {"alpha_pattern", "bias", "exclude_modules", "init_lora_weights", "layers_pattern",
             "layers_to_transform", "lora_alpha", "lora_bias", "modules_to_save", "peft_type", "r",
             "rank_pattern", "target_modules", "task_type", "use_rslora",
             // Descriptions, and settings of training or of initialization.
             "astra_config", "auto_mapping", "base_model_name_or_path", "corda_config", "eva_config",
             "inference_mode", "loftq_config", "lora_dropout", "lora_ga_config", "megatron_core",
             "merge_weights", "peft_version", "qalora_group_size", "revision", "runtime_config",
             // peft takes the first from the layer's type, and the tensors show whether the tie holds.
             "fan_in_fan_out", "ensure_weight_tying"});
    const auto in_order = nlohmann::ordered_json::parse(text());
    for (const std::string key : {"rank_pattern", "alpha_pattern"}) {
      if (!has(key)) continue;
      if (!root()[key].is_object()) refuse(key, " is ", describe(root()[key]), ", but must be an object");
      for (const auto& entry : in_order[key].items()) patterns_[key].push_back(entry.key());
    }
  }

  [[nodiscard]] bool has(const std::string& key) const {
    return root().contains(key) && !is_off(root()[key]);
  }

  [[nodiscard]] Index rank(const std::string& module) const {
    const auto [key, value] = setting_for(module, "r", "rank_pattern");
    return integer(value, key, 1, 1 << 20);
  }

  [[nodiscard]] double scale(const std::string& module) const {
    const auto [key, alpha] = setting_for(module, "lora_alpha", "alpha_pattern");
    if (!alpha.is_number()) refuse(key, " is ", describe(alpha), ", but must be a number");
    const auto r = static_cast<double>(rank(module));
    return alpha.get<double>() / (has("use_rslora") ? std::sqrt(r) : r);
  }

  /// Whether training took the module whole.
  [[nodiscard]] bool saves(const std::string& module) const {
    return std::ranges::any_of(words("modules_to_save"), [&](const std::string& word) {
      return matches("modules_to_save", R"((.*\.)?)" + word + R"((\..*)?)", module);
    });
  }

  /// The key by which peft gives the module no adapter, or null if it gives it one.
  [[nodiscard]] const char* leaves_out(const std::string& module, bool is_linear) const {
    if (selects("exclude_modules", module)) return "exclude_modules";
    if (saves(module)) return "modules_to_save";
    const Json targets = root().value("target_modules", Json());
    if (targets.is_null()) {
      if (!module.ends_with(".c_attn") && !module.ends_with(".q_proj") && !module.ends_with(".v_proj"))
        return "target_modules";
    } else if (targets == "all-linear") {
      if (!is_linear || module == "lm_head") return "target_modules";
    } else if (!selects("target_modules", module)) {
      return "target_modules";
    } else if (targets.is_string() || std::ranges::count(words("target_modules"), module) > 0) {
      return nullptr;
    }
    return is_in_layers(module) ? nullptr : "layers_to_transform";
  }

 private:
  /// Whether the regular expression, which is the value of `key`, matches all of the module's name.
  [[nodiscard]] bool matches(const std::string& key, const std::string& pattern,
                             const std::string& module) const {
    const auto units = [](const std::string& word) { return reinterpret_cast<PCRE2_SPTR8>(word.data()); };
    int error = 0;
    PCRE2_SIZE offset = 0;
    const std::unique_ptr<pcre2_code_8, decltype(&pcre2_code_free_8)> code(
        pcre2_compile_8(units(pattern), pattern.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset,
                        nullptr),
        pcre2_code_free_8);
    const std::unique_ptr<pcre2_match_data_8, decltype(&pcre2_match_data_free_8)> match(
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    const int found = pcre2_match_8(code.get(), units(module), module.size(), 0, 0, match.get(), nullptr);
    if (found < PCRE2_ERROR_NOMATCH) refuse(key, " has a regular expression that is invalid or too slow");
    return found >= 0;
  }

  /// A list of strings, or one.
  [[nodiscard]] std::vector<std::string> words(const std::string& key) const {
    std::vector<std::string> all;
    if (!has(key)) return all;
    for (const Json& word : root()[key]) {
      if (!word.is_string()) refuse(key, " has ", describe(word), ", but must have names");
      all.push_back(word.get<std::string>());
    }
    return all;
  }

  /// A string is a regular expression, and a list has the ends of names.
  [[nodiscard]] bool selects(const std::string& key, const std::string& module) const {
    return std::ranges::any_of(words(key), [&](const std::string& word) {
      return root()[key].is_string() ? matches(key, word, module) : ("." + module).ends_with("." + word);
    });
  }

  [[nodiscard]] bool is_in_layers(const std::string& module) const {
    if (!has("layers_to_transform")) return true;
    std::vector<std::string> stacks = words("layers_pattern");
    if (stacks.empty()) stacks = {"[^.]*"};
    for (const Json& layer : root()["layers_to_transform"]) {
      const std::string index = std::to_string(integer(layer, "layers_to_transform", 0, 1 << 20));
      for (const std::string& stack : stacks) {
        if (matches("layers_pattern", R"((.*\.)?)" + stack + R"(\.)" + index + R"(\..*)", module))
          return true;
      }
    }
    return false;
  }

  /// The value of the first of `patterns` that matches, or else of `key`; and where it is from.
  [[nodiscard]] std::pair<std::string, Json> setting_for(const std::string& module, const std::string& key,
                                                         const std::string& patterns) const {
    for (const std::string& pattern : patterns_.at(patterns)) {
      if (matches(patterns, R"((.*\.)?()" + pattern + ")", module))
        return {patterns + "/" + pattern, root()[patterns][pattern]};
    }
    return {key, root().value(key, Json(8))};  // peft's default for both
  }

  /// In the file's order.
  std::map<std::string, std::vector<std::string>> patterns_ = {{"rank_pattern", {}}, {"alpha_pattern", {}}};
};

}  // namespace tgraph::detail
