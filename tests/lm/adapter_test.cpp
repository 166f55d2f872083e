// peft's adapter folders: each setting is obeyed, or refused by name.
#include <tgraph/lm/adapter.hpp>
#include "support/files.hpp"

namespace {

using Json = nlohmann::json;
using Shape = std::vector<tgraph::Index>;
using Rows = tgraph::StoredTensor::Rows;
using Values = std::vector<float>;

/// An adapter of rank 1 and alpha 2 on the `c_attn` of a model with two small layers, whose weights are
/// all 1.
struct Peft {
  Peft() {
    for (const char* layer : {"h.0", "h.1"}) adapt(layer + std::string(".attn.c_attn"));
  }

  void adapt(const std::string& module) {
    tensors["transformer." + module + ".lora_A.weight"] = {{1, 2}, {1, 2}};
    tensors["transformer." + module + ".lora_B.weight"] = {{2, 1}, {10, 100}};
  }

  void drop(const std::string& part) {
    std::erase_if(tensors, [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
  }

  /// The tensors that it changes. `more` is JSON text, to keep the order of its keys.
  std::map<std::string, Values> merged(const std::string& more = "{}") const {
    auto config = nlohmann::ordered_json::parse(R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2})");
    config.update(nlohmann::ordered_json::parse(more));
    folder.write(tgraph::lm::files::adapter_config, config.dump());
    tgraph::SafetensorsWriter writer;
    for (const auto& [name, tensor] : tensors)
      writer.add<float>("base_model.model." + name, tensor.first, tensor.second);
    writer.save(folder / tgraph::lm::files::adapter_weights);

    tgraph::detail::Adapter adapter(folder.path(), {});
    std::map<std::string, Values> changed;
    for (const std::string name :
         {"wte.weight", "wpe.weight", "h.0.attn.c_attn.weight", "h.0.attn.c_attn.bias", "h.0.mlp.c_fc.weight",
          "h.1.attn.c_attn.weight", "ln_f.bias"}) {
      const bool is_bias = name.ends_with("bias");
      const auto term = adapter.take("transformer." + name, is_bias ? Shape{2} : Shape{2, 2},
                                     name.starts_with("w") ? Rows::entries : Rows::inputs);
      if (!term) continue;
      const std::span<float> values = changed[name] = Values(is_bias ? 2 : 4, 1);
      term->add_to(0, values.first(1));
      term->add_to(1, values.subspan(1));
    }
    adapter.finish();
    return changed;
  }

  tgraph::test::ScratchFolder folder;
  std::map<std::string, std::pair<Shape, Values>> tensors;
  const std::string first = "h.0.attn.c_attn.weight", second = "h.1.attn.c_attn.weight";
  const Values adapted = {21, 201, 41, 401};
  const std::map<std::string, Values> plain = {{first, adapted}, {second, adapted}};
};

TEST_CASE_METHOD(Peft, "adapter: settings that do not change the result pass") {
  CHECK(merged() == plain);
  CHECK(merged(R"({"task_type": "CAUSAL_LM", "peft_version": "0.22.0", "inference_mode": true, "bias": "none",
                   "lora_dropout": 0.1, "megatron_core": "megatron.core", "qalora_group_size": 16,
                   "loftq_config": {}, "rank_pattern": {}, "use_dora": false, "modules_to_save": ["score"],
                   "fan_in_fan_out": false, "enable_lora": null, "use_later_idea": false})") == plain);
  for (const Json& start : Json{true, false, "gaussian", "eva", "orthogonal", "mica", "nora"})
    CHECK(merged(Json{{"init_lora_weights", start}}.dump()) == plain);
}

TEST_CASE_METHOD(Peft, "adapter: what cannot be merged is refused by name") {
  for (const std::string start : {"pissa", "pissa_niter_4", "olora", "corda", "astra", "loftq", "lora_ga"})
    CHECK_ERROR(merged(Json{{"init_lora_weights", start}}.dump()), "init_lora_weights is \"" + start);
  const Json refused = Json::parse(R"({
      "peft_type": "IA3", "task_type": "SEQ_CLS", "use_dora": true, "use_qalora": true, "kasa_config": {},
      "alora_invocation_tokens": [1], "layer_replication": [[0, 1]], "trainable_token_indices": [0],
      "target_parameters": ["c_fc.weight"], "enable_lora": [true, false, true], "megatron_config": {"a": 1},
      "use_later_idea": true, "later_scale": 0, "r": 0, "lora_alpha": "2", "rank_pattern": [1]})");
  for (const auto& [key, value] : refused.items())
    CHECK_ERROR(merged(Json{{key, value}}.dump()), key + " is ");
  CHECK_ERROR(merged(R"({"lora_alpha": 1e300})"), "overflows");

  std::filesystem::rename(folder / tgraph::lm::files::adapter_weights, folder / "adapter_model.bin");
  CHECK_ERROR(tgraph::detail::Adapter(folder.path(), {}), "adapter_model.bin is a pickle");
}

TEST_CASE_METHOD(Peft, "adapter: the first pattern that matches sets a module's rank and alpha") {
  const auto scaled = merged(R"({"alpha_pattern": {"ttn": 9, "h\\.1\\..*": 1, "c_attn": 3}})");
  CHECK(scaled.at(first) == Values{31, 301, 61, 601});
  CHECK(scaled.at(second) == Values{11, 101, 21, 201});

  tensors["transformer.h.1.attn.c_attn.lora_A.weight"] = {{4, 2}, Values(8, 1)};
  tensors["transformer.h.1.attn.c_attn.lora_B.weight"] = {{2, 4}, Values(8, 1)};
  const std::string ranks = R"({"rank_pattern": {"^transformer.h.1.attn.c_attn": 4})";
  CHECK(merged(ranks + "}") == decltype(plain){{first, adapted}, {second, Values(4, 3)}});
  CHECK(merged(ranks + R"(, "use_rslora": true})").at(second) == Values(4, 5));
  CHECK_ERROR(merged(), "has shape [4,2]");
  CHECK_ERROR(merged(R"({"rank_pattern": {"[": 4}})"), "rank_pattern has a regular expression");
}

TEST_CASE_METHOD(Peft, "adapter: the targets must be the modules that have tensors") {
  CHECK(merged(R"({"target_modules": ["attn.c_attn", "q_proj"]})") == plain);
  CHECK(merged(R"({"target_modules": "all-linear", "exclude_modules": ".*mlp.*"})") == plain);
  CHECK_ERROR(merged(R"({"target_modules": "c_attn"})"), "target_modules leaves out transformer.h.0");
  CHECK_ERROR(merged(R"({"target_modules": ["c_attn", "c_fc"]})"), "takes in transformer.h.0.mlp.c_fc");
  CHECK_ERROR(merged(R"({"exclude_modules": ["1.attn.c_attn"]})"), "exclude_modules leaves out");
  CHECK_ERROR(merged(R"({"layers_to_transform": 0})"), "layers_to_transform leaves out transformer.h.1");

  drop("h.0");
  for (const char* only_second :
       {R"({"layers_to_transform": [1], "layers_pattern": "h"})", R"({"target_modules": ".*\\.1\\..*"})",
        R"({"target_modules": ["transformer.h.1.attn.c_attn"], "layers_to_transform": 0})"})
    CHECK(merged(only_second) == decltype(plain){{second, adapted}});
  drop("h.1");
  CHECK_ERROR(merged(), "it has no tensors");
}

TEST_CASE_METHOD(Peft, "adapter: trained biases and saved modules replace the base's") {
  tensors["transformer.h.0.attn.c_attn.base_layer.bias"] = {{2}, {5, 6}};
  tensors["transformer.ln_f.bias"] = tensors["transformer.ln_f.modules_to_save.bias"] = {{2}, {7, 8}};
  const auto biased = merged(R"({"bias": "all", "modules_to_save": ["ln_f"]})");
  CHECK(biased.at("h.0.attn.c_attn.bias") == Values{5, 6});
  CHECK(biased.at("ln_f.bias") == Values{7, 8});
  CHECK(biased.at(first) == adapted);
  CHECK_ERROR(merged(R"({"modules_to_save": ["mlp"]})"), "modules_to_save takes in transformer.h.0.mlp.c_fc");

  tensors["transformer.h.0.attn.c_attn.lora_B.bias"] = {{2}, {10, 20}};
  CHECK(merged(R"({"bias": "all", "lora_bias": true})").at("h.0.attn.c_attn.bias") == Values{25, 46});
  CHECK_ERROR(merged(), "no place for base_model.model.transformer.h.0.attn.c_attn.lora_B.bias");
}

TEST_CASE_METHOD(Peft, "adapter: the embedding and the output layer stay one matrix") {
  tensors["transformer.wpe.lora_embedding_A"] = {{1, 2}, {1, 2}};
  tensors["transformer.wpe.lora_embedding_B"] = {{2, 1}, {10, 100}};
  CHECK(merged(R"({"target_modules": ["wpe", "c_attn"]})").at("wpe.weight") == adapted);
  drop("wpe");

  tensors["transformer.wte.weight"] = {{2, 2}, {1, 2, 3, 4}};
  CHECK_ERROR(merged(R"({"modules_to_save": ["wte"]})"), "modules_to_save trained wte and lm_head apart");
  tensors["lm_head.weight"] = tensors["transformer.wte.weight"];
  CHECK(merged().at("wte.weight") == Values{1, 2, 3, 4});
  tensors["lm_head.weight"].second[3] = 5;
  CHECK_ERROR(merged(R"({"modules_to_save": ["wte", "lm_head"]})"), "one matrix");

  for (const char* name : {"transformer.wte.lora_embedding_A", "lm_head.lora_A.weight"}) {
    tensors[name] = {{1, 2}, {1, 2}};
    CHECK_ERROR(merged(), "target_modules puts an adapter on wte or lm_head");
    drop(name);
  }
}

TEST_CASE_METHOD(Peft, "adapter: one saved from a GPT2Model applies too") {
  for (const auto& [name, tensor] : std::exchange(tensors, {}))
    tensors[name.substr(name.find('.') + 1)] = tensor;
  CHECK(merged(R"({"task_type": "FEATURE_EXTRACTION", "target_modules": "h\\..*attn"})") == plain);
}

}  // namespace
