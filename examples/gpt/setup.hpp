// What the flags make of a model: its config, its options and its weights.
#pragma once

#include <iostream>
#include <tgraph/io/machines.hpp>
#include <tgraph/lm/load.hpp>
#include <tgraph/lm/save.hpp>

#include "flags.hpp"

namespace gpt {

/// As in transformers, an adapter that lies beside whole weights is part of the model, and loads with it.
inline void settle_adapter(Flags& flags) {
  if (flags.resume || !lm::has_adapter(flags.model)) return;
  if (!lm::has_model(flags.model))
    fail(flags.model, " holds an adapter. Give it as --adapter, and its base as --model.");
  std::error_code ignored;
  if (flags.lora > 0 || (flags.adapter && !std::filesystem::equivalent(*flags.adapter, flags.model, ignored)))
    fail(flags.model,
         " has an adapter beside its weights, and cannot take a second. Run gpt merge on it first.");
  flags.adapter.reset();
}

inline Config config_for(const Flags& flags) {
  const bool is_adapters = flags.resume && lm::has_file(flags.model, lm::files::base_config);
  Config config = lm::read_config(flags.model, is_adapters ? lm::files::base_config : lm::files::config);
  if (flags.adapter && lm::has_file(*flags.adapter, lm::files::chat_template))
    config.chat_template =
        tg::read_file(std::filesystem::path(*flags.adapter) / lm::files::chat_template, 1U << 16U);
  return config;
}

/// A quantized folder stands for the flag, which a saved run then keeps.
inline void settle_weights(Flags& flags, const Config& config) {
  if (!flags.weights && config.weights != tg::DType::f32)
    flags.weights = config.weights == tg::DType::int8 ? "int8" : "int4";
  if (flags.weights && flags.command == "train" && flags.lora == 0 && flags.freeze.empty())
    fail("matrices such as ", config.is_gpt2() ? "h.attn.c_attn" : "layers.mlp.up_proj",
         ".weight are held in ", *flags.weights,
         ", and cannot be trained. Add --lora, or --freeze those that are to be quantized.");
  if (flags.weights && !flags.freeze.empty())
    flags.notices += text("weights: only the matrices of --freeze are in ", *flags.weights,
                          ", and a saved model has their rounded values\n");
}

/// The matrices of the modules that --lora-targets names by their ends, as peft does.
inline std::vector<std::string> lora_targets(const Flags& flags, const Config& config) {
  const std::string blocks = config.is_gpt2() ? "h" : "layers";
  if (flags.lora_targets.empty()) return {config.is_gpt2() ? "h.attn.c_attn" : blocks};
  const tg::TensorMap map = lm::tensors_of(config);
  std::vector<std::string> targets;
  for (const std::string& end : flags.lora_targets) {
    const std::size_t before = targets.size();
    if (end == "all-linear") targets.push_back(blocks);
    for (const tg::StoredTensor& tensor : map.tensors) {
      const std::string name = map.parameter_of(tensor);
      if (("." + name).ends_with("." + end + ".weight")) targets.push_back(name);
    }
    if (end == "lm_head" && !config.has(lm::settings::untied))
      fail(
          "--lora-targets: lm_head is tied to the embedding in this model, and cannot have an adapter of its "
          "own.");
    if (targets.size() == before)
      fail("--lora-targets: the model has no layer '", end, "'. It has ",
           config.is_gpt2() ? "c_attn, c_proj and c_fc."
                            : "q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj and down_proj.");
  }
  return targets;
}

inline tg::Options options_for(const Flags& flags, const Config& config, Index rows, Index length) {
  tg::Options options = config.options(rows, length);
  if (flags.budget) options.budget = tg::Budget(*flags.budget);
  options.mesh = tg::MeshShape(flags.mesh == "auto" ? text("auto=", flags.processes) : flags.mesh);
  if (flags.micro_batches) options.mesh = options.mesh.with_micro_batches(*flags.micro_batches);
  if (flags.machines) options.machines = tg::read_machines(*flags.machines);
  options.settings["sequence_parallel"] = flags.sequence_parallel ? 1 : 0;
  for (auto& [name, value] : options.settings) {
    if (name.ends_with("_pdrop")) value = flags.dropout.value_or(value);
  }
  options.dtype = flags.dtype == "f32"   ? tg::DType::f32
                  : flags.dtype == "f16" ? tg::DType::f16
                                         : tg::DType::bf16;
  if (flags.lora > 0) options.lora = {flags.lora, flags.alpha(), lora_targets(flags, config)};
  if (flags.weights) options.weights = flags.weights == "int8" ? tg::DType::int8 : tg::DType::int4;
  if (flags.command == "merge") options.weights = tg::DType::f32;
  // Quantized weights would round an adapter away, so it stays apart.
  if (options.weights != tg::DType::f32 && !flags.resume && (flags.adapter || lm::has_adapter(flags.model))) {
    if (flags.command == "train" || flags.command == "quantize")
      fail(flags.model, " has an adapter beside its weights. Run gpt merge on it before they are quantized.");
    options.lora = lm::lora_of(config, flags.adapter.value_or(flags.model));
  }
  options.zero = flags.zero;
  options.clip = flags.clip;
  options.one_pass = flags.one_pass;
  options.overlap = !flags.no_overlap;
  options.keep_gradients = flags.accumulate > 1;
  options.frozen = flags.freeze;
  options.seed = flags.seed;
  return options;
}

inline void initialize(const tg::ParameterViews& weights, const Flags& flags, const Config& config,
                       tg::Communicator* ranks) {
  config.weights != tg::DType::f32 || lm::find_weights(flags.model)
      ? lm::load(weights, config, ranks)
      : lm::randomize(weights, config, flags.seed);
  if (!flags.adapter) return;
  if (weights.adapters().empty()) return lm::merge_adapter(weights, config, *flags.adapter, ranks);
  tg::run_together(ranks, [&] { lm::load_adapter(weights, config, *flags.adapter); });
}

inline std::unique_ptr<lm::Destination> claim_destination(const Flags& flags, const Config& config,
                                                          tg::DType weights = tg::DType::f32) {
  const lm::SaveOptions options{.overwrite = flags.overwrite,
                                .resumes = flags.resume,
                                .weights = weights,
                                .notify = [](const std::string& line) { std::cout << line << '\n'; }};
  try {
    return std::make_unique<lm::Destination>(flags.save.value_or(""), config, flags.lora > 0, options);
  } catch (const lm::Destination::Occupied& error) {
    fail(error.what(),
         " Choose another folder, go on with a saved run by --resume, or replace the model's files by "
         "--overwrite.");
  }
}

/// Refuses a folder whose weights have been replaced since its checkpoint was saved.
inline void check_checkpoint_is_current(const Flags& flags, const Config& config) {
  if (const auto file = flags.overwrite ? std::nullopt : lm::newer_than_checkpoint(config))
    fail(file->string(),
         " has changed since the checkpoint beside it was saved, and resuming would lose that. ",
         "Train on from it by --model, or from the checkpoint by --resume with --save and --overwrite.");
}

}  // namespace gpt
