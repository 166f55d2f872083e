// Reads an adapter and merges it into a matrix; writes an adapter's settings.
#include "adapter.hpp"

#include <cmath>
#include <common/json_file.hpp>

namespace gpt {

void LowRank::add_to(Index first, std::span<float> run) const {
  const Index inputs = std::ssize(a) / rank;
  for (float& weight : run) {
    const float* const column = a.data() + first / outputs;
    const float* const row = b.data() + first++ % outputs * rank;
    double sum = 0;
    for (Index r = 0; r < rank; ++r) sum += double{column[r * inputs]} * double{row[r]};
    weight = static_cast<float>(weight + scale * sum);
  }
}

Adapter::Adapter(const std::filesystem::path& folder) : path_(folder / adapter_weights), file_(path_) {
  using Json = nlohmann::json;
  const common::JsonFile config(folder / adapter_config);
  config.require("peft_type", {"LORA"});
  config.require("use_dora", {false});
  config.require("use_rslora", {false, true});
  for (const char* key : {"rank_pattern", "alpha_pattern"}) config.require(key, {Json::object(), nullptr});
  for (const char* key : {"layer_replication", "alora_invocation_tokens"}) config.require(key, {nullptr});
  // The defaults are peft's.
  rank_ = config.integer(config.root().value("r", Json(8)), "r", 1, 1 << 20);
  const Json alpha = config.root().value("lora_alpha", Json(8));
  if (!alpha.is_number())
    config.refuse("lora_alpha is ", common::JsonFile::describe(alpha), ", but must be a number");
  const auto rank = static_cast<double>(rank_);
  scale_ =
      alpha.get<double>() / (config.root().value("use_rslora", Json(false)) == true ? std::sqrt(rank) : rank);
  for (const std::string& name : file_.names()) unused_.insert(name);
}

std::optional<LowRank> Adapter::take(const std::string& name, const std::vector<Index>& shape) {
  using tgraph::detail::shape_text;
  const std::string stem = adapter_prefix + name.substr(0, name.rfind('.'));
  if (shape.size() != 2 || !file_.contains(stem + ".lora_A.weight")) return std::nullopt;
  const auto read = [&](const std::string& tensor, const std::vector<Index>& wanted) {
    if (file_.shape(tensor) != wanted) {
      tgraph::detail::fail(path_.string(), ": ", tensor, " has shape ", shape_text(file_.shape(tensor)),
                           ", but the model and the rank imply ", shape_text(wanted), ".");
    }
    std::vector<float> values(static_cast<std::size_t>(wanted[0] * wanted[1]));
    file_.read<float>(tensor, values);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      tgraph::detail::fail(path_.string(), ": ", tensor, " has values that are not finite.");
    unused_.erase(tensor);
    return values;
  };
  LowRank term{rank_, shape[1], scale_, read(stem + ".lora_A.weight", {rank_, shape[0]}), {}};
  term.b = read(stem + ".lora_B.weight", {shape[1], rank_});
  return term;
}

void Adapter::finish() const {
  if (!unused_.empty())
    tgraph::detail::fail(path_.string(), ": the model has no place for ", *unused_.begin(), ".");
}

void stage_adapter_config(tgraph::detail::StagedFiles& files, const std::filesystem::path& destination,
                          const std::filesystem::path& source, Index rank, double alpha) {
  using Json = nlohmann::json;
  Json base = source.string();
  if (std::filesystem::exists(source / adapter_config))
    base = common::JsonFile(source / adapter_config).root().value("base_model_name_or_path", base);
  const Json config = {{"peft_type", "LORA"},
                       {"task_type", "CAUSAL_LM"},
                       {"base_model_name_or_path", base},
                       {"r", rank},
                       {"lora_alpha", alpha},
                       {"lora_dropout", 0.0},
                       {"bias", "none"},
                       {"target_modules", Json::array({"c_attn"})},
                       {"fan_in_fan_out", true},
                       {"inference_mode", true}};
  files.write(destination / adapter_config, [&](tgraph::detail::File& file) {
    file.write(config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  });
}

}  // namespace gpt
