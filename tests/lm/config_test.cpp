// config.json: defaults, ordinary variants, and what is refused.
#include <tgraph/lm/config.hpp>
#include "support/files.hpp"

using tgraph::Index, tgraph::lm::Config, tgraph::lm::read_config;

namespace {

Config parse(std::string_view json) {
  const tgraph::test::ScratchFolder folder;
  folder.write("config.json", json);
  return read_config(folder.path());
}

std::vector<Index> sizes(const Config& config) {
  return {config.vocab, config.positions, config.embed, config.heads, config.layers, config.hidden};
}

TEST_CASE("config: missing keys are those of GPT-2 124M") {
  const Config config = parse("{}");
  CHECK(sizes(config) == std::vector<Index>{50257, 1024, 768, 12, 12, 3072});
  CHECK(config.settings.at("epsilon") == 1e-5);
  CHECK(config.initializer_range == 0.02);
  CHECK(config.settings.at("attn_pdrop") == 0);
}

TEST_CASE("config: values are read through a BOM and CRLF") {
  const std::string json =
      "\xEF\xBB\xBF{\r\n"
      R"("vocab_size": 9, "n_positions": 8, "n_embd": 6, "n_head": 3, "n_layer": 2, "n_inner": 7,)"
      R"("layer_norm_epsilon": 0.5, "initializer_range": 1, "eos_token_id": 0, "attn_pdrop": 0.1,)"
      R"("activation_function": "gelu_pytorch_tanh", "pruned_heads": {})"
      "\r\n}";
  const Config config = parse(json);
  CHECK(sizes(config) == std::vector<Index>{9, 8, 6, 3, 2, 7});
  CHECK(config.settings.at("epsilon") == 0.5);
  CHECK(config.initializer_range == 1);
  CHECK(config.settings.at("attn_pdrop") == 0.1);
  CHECK(config.json == json);
}

TEST_CASE("config: other spellings that Hugging Face accepts") {
  CHECK(sizes(parse(R"({"max_position_embeddings": 8, "hidden_size": 6, "num_attention_heads": 3,
                        "num_hidden_layers": 2, "n_inner": null})")) ==
        std::vector<Index>{50257, 8, 6, 3, 2, 24});
}

TEST_CASE("config: an unsupported value is refused by name") {
  const std::pair<std::string, std::string> cases[] = {{"model_type", R"("gemma")"},
                                                       {"activation_function", R"("gelu")"},
                                                       {"add_cross_attention", "true"},
                                                       {"scale_attn_by_inverse_layer_idx", "true"},
                                                       {"scale_attn_weights", "false"},
                                                       {"tie_word_embeddings", "false"},
                                                       {"pruned_heads", R"({"0": [1]})"},
                                                       {"quantization_config", R"({"bits": 4})"},
                                                       {"n_embd", R"("768")"},
                                                       {"n_embd", "767.5"},
                                                       {"n_head", "0"},
                                                       {"n_head", "5"},
                                                       {"n_layer", "-1"},
                                                       {"n_inner", "0"},
                                                       {"n_positions", "null"},
                                                       {"vocab_size", "18446744073709551615"},
                                                       {"layer_norm_epsilon", "-1"},
                                                       {"initializer_range", "[]"},
                                                       {"resid_pdrop", "1"},
                                                       {"sliding_window", "8"},
                                                       {"auto_map", R"({"AutoModel": "own.Model"})"},
                                                       {"transformers_weights", R"("other.safetensors")"}};
  for (const auto& entry : cases) {
    CHECK_ERROR(parse("{\"" + entry.first + "\": " + entry.second + "}"),
                "config.json: " + entry.first + " is");
  }
  CHECK_ERROR(parse(R"({"n_embd": 12000000})"), "parameters");
}

TEST_CASE("config: each Llama family has the defaults of transformers") {
  const auto of = [](const std::string& type) { return parse(R"({"model_type": ")" + type + "\"}"); };
  CHECK(sizes(of("llama")) == std::vector<Index>{32000, 2048, 4096, 32, 32, 11008});
  CHECK(sizes(of("mistral")) == std::vector<Index>{32000, 131072, 4096, 8, 32, 14336});
  CHECK(sizes(of("qwen3")) == std::vector<Index>{151936, 32768, 4096, 32, 32, 22016});
  CHECK(of("mistral").settings.at("sliding_window") == 4096);
  CHECK(!of("qwen2").settings.contains("sliding_window"));
  CHECK(!parse(R"({"model_type": "mistral", "sliding_window": null})").settings.contains("sliding_window"));
  CHECK(parse(R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 0})")
            .settings.at("sliding_window") == 4096);
  CHECK(parse(R"({"model_type": "llama", "rope_theta": 5, "rope_parameters": {"rope_theta": 7}})")
            .settings.at("rope_theta") == 7);
}

TEST_CASE("config: what the Llama family cannot compute is refused by name") {
  const std::pair<std::string, std::string> cases[] = {
      {R"("hidden_act": "gelu")", "hidden_act is"},
      {R"("num_key_value_heads": 5)", "num_key_value_heads is"},
      {R"("head_dim": 7)", "head_dim is"},
      {R"("pad_token_id": 200000)", "pad_token_id is"},
      {R"("tie_word_embeddings": 1)", "tie_word_embeddings is"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is"},
      {R"("rope_theta": 0)", "rope_theta is"},
      {R"("rope_scaling": {"type": "yarn", "factor": 4})", "rope_scaling/type is"},
      {R"("rope_scaling": 3)", "rope_scaling is"},
      {R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "rope_scaling/low_freq_factor is"},
      {R"("rope_parameters": {"mrope_section": [1]})", "rope_parameters/mrope_section is"},
      {R"("use_sliding_window": true)", "only some layers a sliding window"},
      {R"("layer_types": ["full_attention"])", "layer_types is"}};
  for (const auto& entry : cases)
    CHECK_ERROR(parse(R"({"model_type": "qwen3", )" + entry.first + "}"), entry.second);
}

TEST_CASE("config: a missing or damaged file is named") {
  CHECK_ERROR(read_config(tgraph::test::ScratchFolder().path()), "config.json: No such file");
  CHECK_ERROR(parse(R"({"n_embd": )"), "config.json: not valid JSON");
  CHECK_ERROR(parse("[]"), "config.json: not a JSON object");
}

}  // namespace
