// A language model's weights: from its folder, from an adapter's, or at random.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/lm/adapter.hpp>

namespace tgraph::lm {

/// Adds a peft LoRA folder into the weights. Collective if there are `ranks`, which sharded weights need.
inline void merge_adapter(const ParameterViews& weights, const Config& config,
                          const std::filesystem::path& folder, Communicator* ranks = nullptr) {
  const TensorMap map = tensors_of(config);
  const std::vector<detail::MappedTensor> tensors = detail::mapped_tensors(weights, map);
  detail::Adapter adapter(folder, map.prefix, config.has(settings::untied) ? "" : map.tied[0].second);
  // Once to find any fault, before a weight changes.
  for (const detail::MappedTensor& tensor : tensors) adapter.take(tensor.name, tensor.shape, tensor.rows);
  adapter.finish();
  weights.makeup().has_other_changes = true;
  for (const detail::MappedTensor& tensor : tensors) {
    const std::optional<detail::LowRank> term = adapter.take(tensor.name, tensor.shape, tensor.rows);
    if (!term) continue;
    const std::vector<f32> before = tensor.whole(ranks);
    run_together(ranks, [&] {
      tensor.view.load([&](Index first, std::span<f32> run) {
        std::copy_n(before.begin() + first, run.size(), run.begin());
        term->add_to(first, run);
      });
    });
  }
}

/// From the config's folder. As in transformers, an adapter that lies beside the weights is part of the
/// model. Collective if there are `ranks`, each of which reads only its own pieces.
inline void load(const ParameterViews& weights, const Config& config, Communicator* ranks = nullptr) {
  run_together(ranks, [&] {
    const std::optional<std::filesystem::path> file = find_weights(config.folder);
    if (!file) detail::fail(config.folder.string(), " has no ", files::weights, ".");
    load_weights(weights, *file, tensors_of(config));
  });
  if (has_adapter(config.folder)) merge_adapter(weights, config, config.folder, ranks);
}

/// As transformers starts the model. The values are the same on any mesh.
inline void randomize(const ParameterViews& weights, const Config& config, std::uint64_t seed) {
  for (const std::string& name : weights.names()) {
    if (std::ranges::count(weights.adapters(), name) > 0) continue;
    // GPT-2's projections into the residual stream shrink with depth.
    const double shrink =
        name.ends_with("c_proj.weight") ? std::sqrt(2 * static_cast<double>(config.layers)) : 1;
    if (name.ends_with("bias")) {
      weights.at(name).fill(0);
    } else if (name.find("ln_") != std::string::npos || name.ends_with("norm.weight")) {
      weights.at(name).fill(1);
    } else {
      weights.at(name).randomize(seed, config.initializer_range / shrink);
    }
  }
}

}  // namespace tgraph::lm
