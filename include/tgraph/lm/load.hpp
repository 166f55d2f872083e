// A language model's weights: from its folder, from an adapter's, or at random.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/weights.hpp>
#include <tgraph/lm/adapter.hpp>

namespace tgraph::detail {

inline void map_quantized(const ParameterViews& weights, const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  for (const std::string& name : file.names()) {
    if (StoredBlocks::is_in(file, name)) continue;
    std::vector<f32> values(static_cast<std::size_t>(element_count(file.shape(name)).value_or(0)));
    file.read<f32>(name, values);
    if (!all_finite(values)) fail(path.string(), ": ", name, " has values that are not finite.");
  }
  load_store(weights.store(), file, true);
}

}  // namespace tgraph::detail

namespace tgraph::lm {

/// Adds a peft LoRA folder into the weights. Collective if there are `ranks`.
inline void merge_adapter(const ParameterViews& weights, const Config& config,
                          const std::filesystem::path& folder, Communicator* ranks = nullptr) {
  if (weights.makeup().format != DType::f32)
    detail::fail("the adapter in ", folder.string(), " would be rounded away if it were merged into ",
                 detail::name_of(weights.makeup().format),
                 " weights. Merge it before they are quantized, or keep it apart with lm::lora_of and "
                 "lm::load_adapter.");
  const std::vector<detail::MappedTensor> tensors = detail::mapped_tensors(weights, tensors_of(config));
  detail::Adapter adapter(folder, config);
  // Once to find any fault, before a weight changes.
  for (const detail::MappedTensor& tensor : tensors) adapter.take(tensor.name, tensor.shape, tensor.rows);
  adapter.finish();
  weights.makeup().has_other_changes = true;
  for (const detail::MappedTensor& tensor : tensors) {
    const std::optional<detail::LowRank> term = adapter.take(tensor.name, tensor.shape, tensor.rows);
    if (!term) continue;
    run_together(ranks, [&] {
      std::vector<f32> before;
      tensor.view.load([&](Index first, std::span<f32> run) {
        for (constexpr std::size_t slab = 1U << 18U; !run.empty();
             run = run.subspan(before.size()), first += Index{slab}) {
          before.resize(std::min(slab, run.size()));
          tensor.view.copy_to(first, before, nullptr);
          term->add_to(first, before);
          std::ranges::copy(before, run.begin());
        }
      });
    });
  }
}

/// The `Options::lora` that makes room for a peft LoRA folder.
inline Lora lora_of(const Config& config, const std::filesystem::path& folder) {
  return detail::Adapter(folder, config).lora(tensors_of(config));
}

/// Sets the weights' adapters to those of a peft LoRA folder, which must have one rank and replace no tensor.
inline void load_adapter(const ParameterViews& weights, const Config& config,
                         const std::filesystem::path& folder) {
  using namespace detail;
  const TensorMap map = tensors_of(config);
  const std::vector<MappedTensor> factors = as_peft(weights, map).first;
  Adapter adapter(folder, config);
  std::vector<std::pair<ParameterView<f32>, std::vector<f32>>> values;
  for (const MappedTensor& tensor : mapped_tensors(weights, map)) {
    std::optional<LowRank> term = adapter.take(tensor.name, tensor.shape, tensor.rows);
    const auto first =
                   std::ranges::find(factors, text(peft_wrappers, module_of(tensor.name), ".lora_A.weight"),
                                     &MappedTensor::name),
               second =
                   std::ranges::find(factors, text(peft_wrappers, module_of(tensor.name), ".lora_B.weight"),
                                     &MappedTensor::name);
    const bool has_room = first != factors.end() && tensor.shape.size() == 2;
    if (term && (!has_room || !term->base.empty() || term->rank != first->shape[0]))
      fail("the adapter in ", folder.string(), " changes ", tensor.name,
           " in a way that the weights' adapters cannot hold. Merge it into weights that are not quantized.");
    if (!has_room) continue;
    auto [a, b] = term ? std::move(*term).factors(tensor.rows)
                       : std::pair(std::vector<f32>(),
                                   std::vector<f32>(static_cast<std::size_t>(second->view.count())));
    const double ratio =
        !term || term->scale == weights.makeup().lora_scale ? 1 : term->scale / weights.makeup().lora_scale;
    for (f32& value : b) value = static_cast<f32>(ratio * double{value});
    if (!all_finite(b)) fail("the adapter overflows the weights: see its lora_alpha.");
    if (term) values.emplace_back(first->view, std::move(a));
    values.emplace_back(second->view, std::move(b));
  }
  adapter.finish();
  for (const auto& [view, factor] : values) view.assign(factor);
}

/// From the config's folder. Quantized weights in it are mapped. As in transformers, an adapter that lies
/// beside the weights is part of the model. Collective if there are `ranks`, each of which reads only its own
/// pieces.
inline void load(const ParameterViews& weights, const Config& config, Communicator* ranks = nullptr) {
  run_together(ranks, [&] {
    if (config.weights != DType::f32) return detail::map_quantized(weights, config.folder / files::quantized);
    const std::optional<std::filesystem::path> file = find_weights(config.folder);
    if (!file) detail::fail(config.folder.string(), " has no ", files::weights, ".");
    if (file->filename() == files::quantized)
      detail::fail(file->string(), " is there, but ", files::config, " does not give its format as ",
                   detail::quantized_key, ".");
    load_weights(weights, *file, tensors_of(config));
  });
  if (!has_adapter(config.folder)) return;
  if (weights.makeup().format == DType::f32 || weights.adapters().empty())
    return merge_adapter(weights, config, config.folder, ranks);
  run_together(ranks, [&] { load_adapter(weights, config, config.folder); });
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
