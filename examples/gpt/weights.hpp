// The model's weights, from and to a Hugging Face folder.
#pragma once

#include <algorithm>
#include <set>
#include <tgraph/io/safetensors.hpp>

#include "config.hpp"
#include "folder.hpp"
#include "model.hpp"

namespace gpt {

using Weights = tgraph::Weights<model::Gpt>;

/// The one parameter that has several dimensions but is no matrix, and so takes no weight decay.
inline constexpr const char* factored_bias = "h.attn.c_attn.bias";

inline Weights zero_weights(const Config& config) {
  using namespace model;
  using tgraph::size;
  return Weights({size<Vocab>(config.vocab), size<Position>(config.positions), size<Embed>(config.embed),
                  size<Head>(config.heads), size<Feature>(config.embed / config.heads),
                  size<Hidden>(config.hidden), size<Layer>(config.layers)});
}

/// Calls `visit(name, shape, view)` for each tensor as a file has it: one layer, with heads not factored out.
template <class AnyWeights, class Visit>
void for_each_stored(AnyWeights& weights, const Config& config, const Visit& visit) {
  const auto store = [&](const std::string& name, const auto& view) {
    std::vector<Index> shape = view.sizes();
    if (name.ends_with("bias")) shape = {view.count()};
    if (shape.size() > 2) shape = {config.embed, view.count() / config.embed};
    visit(name, shape, view);
  };
  for (const std::string& name : weights.names()) {
    if (!name.starts_with("h.")) store(name, weights.at(name));
    for (Index layer = 0; name.starts_with("h.") && layer < config.layers; ++layer) {
      store("h." + std::to_string(layer) + name.substr(1), weights.at(name)[layer]);
    }
  }
}

/// GPT-2's initialization: projections into the residual stream shrink with depth.
inline Weights random_weights(const Config& config, std::uint64_t seed) {
  Weights weights = zero_weights(config);
  for (const std::string& name : weights.names()) {
    if (name.ends_with("bias")) continue;
    const double shrink =
        name.ends_with("c_proj.weight") ? std::sqrt(2 * static_cast<double>(config.layers)) : 1;
    if (name.find("ln_") == std::string::npos) {
      weights.at(name).randomize(seed, config.initializer_range / shrink);
    } else {
      weights.at(name).fill(1);
    }
  }
  return weights;
}

inline bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

inline Weights read_weights(const std::filesystem::path& path, const Config& config) {
  using tgraph::detail::fail;
  using tgraph::detail::shape_text;
  const tgraph::SafetensorsFile file(path);
  const std::vector<std::string> names = file.names();
  std::set<std::string> unread(names.begin(), names.end());
  const auto prefixed = [](const std::string& name) { return name.starts_with("transformer."); };
  const std::string prefix = std::ranges::any_of(names, prefixed) ? "transformer." : "";
  const auto read = [&](const std::string& name, const std::vector<Index>& shape, Index count) {
    if (file.shape(name) != shape) {
      fail(path.string(), ": ", name, " has shape ", shape_text(file.shape(name)),
           ", but config.json implies ", shape_text(shape), ".");
    }
    std::vector<float> values(static_cast<std::size_t>(count));
    file.read<float>(name, values);
    if (!all_finite(values)) fail(path.string(), ": ", name, " has values that are not finite.");
    unread.erase(name);
    return values;
  };

  // The output layer is tied to the embedding, and a file may hold either or both.
  const std::string head = "lm_head.weight";
  Weights weights = zero_weights(config);
  for_each_stored(weights, config, [&](const std::string& name, const auto& shape, const auto& view) {
    const bool tied = name == "wte.weight" && file.contains(head);
    const auto values =
        read(tied && !file.contains(prefix + name) ? head : prefix + name, shape, view.count());
    if (tied && read(head, shape, view.count()) != values) {
      fail(path.string(), ": ", head, " differs from ", name, ", but config.json ties them.");
    }
    view.assign(values);
  });
  for (const std::string& name : unread) {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;  // old causal masks
    fail(path.string(), ": the model that config.json describes has no place for ", name, ".");
  }
  return weights;
}

inline void save_weights(const Weights& weights, const Config& config, const std::filesystem::path& source,
                         const std::filesystem::path& destination) {
  tgraph::SafetensorsWriter writer;
  for_each_stored(weights, config, [&](const std::string& name, const auto& shape, const auto& view) {
    // No gradient follows the last update to show that it overflowed.
    if (!all_finite(view.values())) {
      tgraph::detail::fail("training diverged: ", name,
                           " is not finite, so nothing was saved. Try a lower --lr.");
    }
    writer.add<float>("transformer." + name, shape, view.values());
  });
  save_folder(destination, source, config, writer);
}

}  // namespace gpt
