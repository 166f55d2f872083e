// The model's weights, from and to a Hugging Face folder.
#pragma once

#include <algorithm>
#include <set>
#include <tgraph/io/safetensors.hpp>

#include "adapter.hpp"
#include "config.hpp"
#include "destination.hpp"
#include "folder.hpp"
#include "model.hpp"

namespace gpt {

using Weights = tgraph::Weights<model::Gpt>;

/// The one parameter that has several dimensions but is no matrix, and so takes no weight decay.
inline constexpr const char* factored_bias = "h.attn.c_attn.bias";

inline tgraph::Sizes sizes_for(const Config& config, Index rows, Index length) {
  using namespace model;
  using tgraph::size;
  return {size<Vocab>(config.vocab),
          size<Position>(config.positions),
          size<Embed>(config.embed),
          size<Head>(config.heads),
          size<Feature>(config.embed / config.heads),
          size<Hidden>(config.hidden),
          size<Layer>(config.layers),
          size<model::Batch>(rows),
          size<Seq>(length)};
}

/// The weights, or the masters of a trainer: the parameters' names, and a view for each.
struct Parameters {
  template <class Struct>
  Parameters(tgraph::Weights<Struct>& weights)
      : at([&weights](const std::string& name) { return weights.at(name); }) {
    for (const std::string& name : weights.names())
      (name.find(".lora_") == std::string::npos ? names : adapters).push_back(name);
  }

  std::vector<std::string> names, adapters;
  std::function<tgraph::ParameterView<float>(const std::string&)> at;
};

/// Calls `visit(name, shape, view)` for each tensor as a file has it: one layer, with heads not factored out.
template <class Visit>
void for_each_stored(const Parameters& weights, const Config& config, const Visit& visit) {
  const auto store = [&](const std::string& name, const auto& view) {
    std::vector<Index> shape = view.sizes();
    if (name.ends_with("bias")) shape = {view.count()};
    if (shape.size() > 2) shape = {config.embed, view.count() / config.embed};
    visit(name, shape, view);
  };
  for (const std::string& name : weights.names) {
    const auto view = weights.at(name);
    if (!name.starts_with("h.")) store(name, view);
    for (Index layer = 0; name.starts_with("h.") && layer < config.layers; ++layer) {
      store("h." + std::to_string(layer) + name.substr(1), view[layer]);
    }
  }
}

/// GPT-2's initialization: projections into the residual stream shrink with depth.
inline void randomize(const Parameters& weights, const Config& config, std::uint64_t seed) {
  for (const std::string& name : weights.names) {
    if (name.ends_with("bias")) continue;
    const double shrink =
        name.ends_with("c_proj.weight") ? std::sqrt(2 * static_cast<double>(config.layers)) : 1;
    if (name.find("ln_") == std::string::npos) {
      weights.at(name).randomize(seed, config.initializer_range / shrink);
    } else {
      weights.at(name).fill(1);
    }
  }
}

/// As in peft: one factor has the variance of PyTorch's linear layers, and the other stays zero.
inline void randomize_adapters(const Parameters& weights, const Config& config, std::uint64_t seed) {
  for (const std::string& name : weights.adapters) {
    if (name.ends_with("lora_A"))
      weights.at(name).randomize(seed, 1 / std::sqrt(3 * static_cast<double>(config.embed)));
  }
}

inline bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

/// A rank reads only its own pieces.
inline void read_weights(const Parameters& weights, const std::filesystem::path& path, const Config& config) {
  using tgraph::detail::fail;
  using tgraph::detail::shape_text;
  const tgraph::SafetensorsFile file(path);
  const std::vector<std::string> names = file.names();
  std::set<std::string> unread(names.begin(), names.end());
  const auto prefixed = [](const std::string& name) { return name.starts_with("transformer."); };
  const std::string prefix = std::ranges::any_of(names, prefixed) ? "transformer." : "";
  const auto expect = [&](const std::string& name, const std::vector<Index>& shape) {
    if (file.shape(name) != shape) {
      fail(path.string(), ": ", name, " has shape ", shape_text(file.shape(name)),
           ", but config.json implies ", shape_text(shape), ".");
    }
    unread.erase(name);
  };

  // The output layer is tied to the embedding, and a file may hold either or both.
  const std::string head = "lm_head.weight";
  for_each_stored(weights, config, [&](const std::string& name, const auto& shape, const auto& view) {
    const bool tied = name == "wte.weight" && file.contains(head);
    const std::string stored = tied && !file.contains(prefix + name) ? head : prefix + name;
    expect(stored, shape);
    if (tied) expect(head, shape);
    view.load([&](Index first, std::span<float> run) {
      file.read<float>(stored, run, first);
      if (!all_finite(run)) fail(path.string(), ": ", stored, " has values that are not finite.");
      if (!tied) return;
      std::vector<float> twin(run.size());
      file.read<float>(head, twin, first);
      if (!std::ranges::equal(twin, run))
        fail(path.string(), ": ", head, " differs from ", name, ", but config.json ties them.");
    });
  });
  for (const std::string& name : unread) {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;  // old causal masks
    fail(path.string(), ": the model that config.json describes has no place for ", name, ".");
  }
}

/// Adds an adapter's products to the matrices that it is for.
inline void merge_adapter(const Parameters& weights, const std::filesystem::path& folder,
                          const Config& config, tgraph::Communicator* ranks) {
  Adapter adapter(folder);
  for_each_stored(weights, config, [&](const std::string& name, const auto& shape, const auto& view) {
    const std::optional<LowRank> term = adapter.take(name, shape);
    if (!term) return;
    const std::vector<float> before = ranks == nullptr ? view.values() : view.gathered(*ranks);
    view.load([&](Index first, std::span<float> run) {
      std::copy_n(before.begin() + first, run.size(), run.begin());
      term->add_to(first, run);
    });
  });
  adapter.finish();
}

/// The adapters, if there are any, and otherwise the model. Collective: the rank with a destination writes,
/// and the ranks gather one tensor at a time for it.
inline void stage_weights(tgraph::detail::StagedFiles& files, const Parameters& weights, const Config& config,
                          Destination* destination, tgraph::Communicator& ranks) {
  const bool is_adapter = !weights.adapters.empty();
  tgraph::SafetensorsWriter writer;
  std::map<std::string, std::function<std::vector<float>()>> gathers;  // to come, in the writer's order
  const auto add = [&](const std::string& name, const std::vector<Index>& shape,
                       const tgraph::ParameterView<float>& view) {
    gathers[name] = [name, view, &ranks] {
      std::vector<float> values = view.gathered(ranks);
      // No gradient follows the last update to show that it overflowed.
      if (all_finite(values)) return values;
      tgraph::detail::fail("training diverged: ", name,
                           " is not finite, so nothing was saved. Try a lower --lr.");
    };
    writer.add_lazily<float>((is_adapter ? adapter_prefix : "transformer.") + name, shape,
                             [name, &gathers] { return gathers.extract(name).mapped()(); });
  };
  if (!is_adapter) for_each_stored(weights, config, add);
  for (const std::string& name : weights.adapters) {
    for (Index layer = 0; layer < config.layers; ++layer) {
      const auto view = weights.at(name)[layer];
      const Index columns = view.sizes().back();
      add("h." + std::to_string(layer) + name.substr(1) + ".weight", {view.count() / columns, columns}, view);
    }
  }
  if (destination != nullptr) destination->stage(files, writer);
  // That leaves some if its folder has changed on the way, and the other ranks wait in them.
  for (const auto& [name, gather] : gathers) gather();
}

}  // namespace gpt
