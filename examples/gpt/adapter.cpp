// Reads an adapter and merges it into a tensor; writes an adapter's settings.
#include "adapter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cmath>
#include <common/known_keys.hpp>

namespace gpt {
namespace {

/// Of a tensor's name, before that of its module.
constexpr const char* peft_wrappers = "base_model.model.";

std::filesystem::path adapter_weights_in(const std::filesystem::path& folder) {
  if (!exists(folder / adapter_weights) && exists(folder / "adapter_model.bin")) {
    tgraph::detail::fail((folder / "adapter_model.bin").string(), " is a pickle, and only ", adapter_weights,
                         " is read. Load it in peft and call save_pretrained.");
  }
  return folder / adapter_weights;
}

}  // namespace

/// adapter_config.json. A module is named as in PyTorch, as `transformer.h.0.attn.c_attn`.
class Adapter::Settings : public common::JsonFile {
 public:
  explicit Settings(const std::filesystem::path& path) : JsonFile(path) {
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
    common::refuse_other_keys(
        *this, "",
        {"alpha_pattern", "bias", "exclude_modules", "init_lora_weights", "layers_pattern",
         "layers_to_transform", "lora_alpha", "lora_bias", "modules_to_save", "peft_type", "r",
         "rank_pattern", "target_modules", "task_type", "use_rslora",
         // Descriptions, and settings of training or of initialization.
         "astra_config", "auto_mapping", "base_model_name_or_path", "corda_config", "eva_config",
         "inference_mode", "loftq_config", "lora_dropout", "lora_ga_config", "megatron_core", "merge_weights",
         "peft_version", "qalora_group_size", "revision", "runtime_config",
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
    return root().contains(key) && !common::is_off(root()[key]);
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
  [[nodiscard]] const char* leaves_out(const std::string& module) const {
    if (selects("exclude_modules", module)) return "exclude_modules";
    if (saves(module)) return "modules_to_save";
    const Json targets = root().value("target_modules", Json());
    if (targets.is_null()) {
      if (!module.ends_with(".c_attn")) return "target_modules";
    } else if (targets == "all-linear") {
      if (module.find(".c_") == std::string::npos) return "target_modules";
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
    const auto units = [](const std::string& word) { return reinterpret_cast<PCRE2_SPTR>(word.data()); };
    int error = 0;
    PCRE2_SIZE offset = 0;
    const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
        pcre2_compile(units(pattern), pattern.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset,
                      nullptr),
        pcre2_code_free);
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const int found = pcre2_match(code.get(), units(module), module.size(), 0, 0, match.get(), nullptr);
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
    if (stacks.empty()) stacks = {"h"};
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

void LowRank::add_to(Index first, std::span<float> run) const {
  if (!base.empty()) std::copy_n(base.begin() + first, run.size(), run.begin());
  if (rank == 0) return;
  const Index inputs = std::ssize(a) / rank;
  for (float& weight : run) {
    const float* const column = a.data() + first / outputs;
    const float* const row = b.data() + first++ % outputs * rank;
    double sum = 0;
    for (Index r = 0; r < rank; ++r) sum += double{column[r * inputs]} * double{row[r]};
    weight = static_cast<float>(weight + scale * sum);
    if (!std::isfinite(weight))
      tgraph::detail::fail("the adapter overflows the weights: see its lora_alpha.");
  }
}

Adapter::Adapter(const std::filesystem::path& folder)
    : settings_(std::make_shared<Settings>(folder / adapter_config)),
      path_(adapter_weights_in(folder)),
      file_(path_) {
  for (const std::string& name : file_.names()) {
    if (name.starts_with(adapter_prefix)) body_ = "transformer.";
    // With `bias`, peft stores the biases of a saved module again, from the wrapper's two copies.
    if (name.find(".modules_to_save.") == std::string::npos &&
        name.find(".original_module.") == std::string::npos)
      unused_.insert(name);
    if (name.starts_with(std::string(peft_wrappers) + "lm_head.lora_") ||
        name.find(".wte.lora_") != std::string::npos) {
      settings_->refuse("target_modules puts an adapter on wte or lm_head (", name,
                        "), but here they are one matrix");
    }
  }
  if (unused_.empty()) tgraph::detail::fail(path_.string(), ": it has no tensors.");
}

std::vector<float> Adapter::read(const std::string& tensor, const std::vector<Index>& shape) {
  using tgraph::detail::shape_text;
  if (file_.shape(tensor) != shape) {
    tgraph::detail::fail(path_.string(), ": ", tensor, " has shape ", shape_text(file_.shape(tensor)),
                         ", but the model and the rank imply ", shape_text(shape), ".");
  }
  std::vector<float> values(static_cast<std::size_t>(*tgraph::detail::element_count(shape)));
  file_.read<float>(tensor, values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    tgraph::detail::fail(path_.string(), ": ", tensor, " has values that are not finite.");
  unused_.erase(tensor);
  return values;
}

/// The embedding is the output layer too, so an adapter replaces both by one matrix, or neither.
std::vector<float> Adapter::read_tied(const std::vector<Index>& shape) {
  const auto values_of = [&](const std::string& module) {
    const std::string tensor = peft_wrappers + module + ".weight";
    return file_.contains(tensor) || settings_->saves(module) ? read(tensor, shape) : std::vector<float>();
  };
  std::vector<float> values = values_of(body_ + "wte");
  if (!body_.empty() && values != values_of("lm_head"))
    settings_->refuse("modules_to_save trained wte and lm_head apart, but here they are one matrix");
  return values;
}

std::optional<LowRank> Adapter::take(const std::string& name, const std::vector<Index>& shape) {
  const std::size_t dot = name.rfind('.');
  const std::string module = body_ + name.substr(0, dot), stem = peft_wrappers + module;
  const std::string member = name.substr(dot);
  const bool is_table = name == "wpe.weight";
  const std::string a = stem + (is_table ? ".lora_embedding_A" : ".lora_A.weight"),
                    b = stem + (is_table ? ".lora_embedding_B" : ".lora_B.weight");
  // peft would skip a tensor that its settings leave out, and make up one that they ask for.
  const char* const left_out = settings_->leaves_out(module);
  if (left_out != nullptr && file_.contains(a))
    settings_->refuse(left_out, " leaves out ", module, ", but ", adapter_weights, " has an adapter for it");
  if (left_out == nullptr && !file_.contains(a))
    settings_->refuse("target_modules takes in ", module, ", but ", adapter_weights,
                      " has no adapter for it");

  LowRank term;
  const std::string whole = stem + (left_out == nullptr ? ".base_layer" : "") + member;
  if (name == "wte.weight") {
    term.base = read_tied(shape);
  } else if (file_.contains(whole)) {
    term.base = read(whole, shape);
  } else if (settings_->saves(module)) {
    settings_->refuse("modules_to_save takes in ", module, ", but ", adapter_weights, " lacks ", whole);
  }
  if (left_out == nullptr && (shape.size() == 2 || settings_->has("lora_bias"))) {
    const bool is_matrix = shape.size() == 2;
    term.rank = is_matrix ? settings_->rank(module) : 1;
    term.outputs = shape.back();
    term.scale = settings_->scale(module);
    term.a = is_matrix ? read(a, {term.rank, shape[0]}) : std::vector{1.0F};
    term.b = is_matrix ? read(b, {shape[1], term.rank}) : read(stem + ".lora_B.bias", shape);
  }
  if (term.rank == 0 && term.base.empty()) return std::nullopt;
  return term;
}

void Adapter::finish() const {
  if (!unused_.empty())
    tgraph::detail::fail(path_.string(), ": the model has no place for ", *unused_.begin(), ".");
}

}  // namespace gpt
