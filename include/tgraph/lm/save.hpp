// Saves a language model, or its adapters, as a folder that transformers and peft load. All its files appear
// in one instant.
#pragma once

#include <charconv>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/io/weights.hpp>
#include <tgraph/lm/adapter.hpp>
#include <tgraph/lm/destination.hpp>

namespace tgraph {
namespace detail {

/// `checkpoint(files, folder)`, if there is one, stages that.
inline void save_folder(const ParameterViews& weights, const lm::Config& config, lm::Destination* destination,
                        Communicator* ranks,
                        const std::function<void(StagedFiles&, const std::filesystem::path&)>& checkpoint) {
  const TensorMap map = lm::tensors_of(config);
  const auto peft = as_peft(weights, map);
  run_together(ranks, [&] {
    if ((destination != nullptr) != (ranks == nullptr || ranks->rank() == 0))
      fail("tgraph::lm::save: the first rank needs a destination, and no other may have one.");
    if (destination != nullptr && destination->format() != DType::f32 &&
        (destination->format() != weights.makeup().format || !weights.adapters().empty()))
      fail("tgraph::lm::save: the destination is for weights in ", name_of(destination->format()),
           " with no adapters. Make such with tgraph::weights_for.");
    if (destination == nullptr || !destination->is_for_adapters()) return;
    if (weights.adapters().empty())
      fail("tgraph::lm::save: the destination is for adapters, but the weights have none.");
    if (weights.makeup().has_other_changes)
      fail(
          "tgraph::lm::save: other weights than the adapters have been trained or merged into, so those "
          "alone would lose that. Save the whole model.");
    destination->set_adapter_config(peft.second);
  });
  // All ranks have to gather the same tensors, and refuse the same values.
  std::vector<i64> asked(3);
  if (destination != nullptr)
    asked = {static_cast<i64>(destination->storage().dtype), destination->is_for_adapters() ? 1 : 0,
             destination->format() != DType::f32 ? 1 : 0};
  if (ranks != nullptr) ranks->broadcast(asked);
  SafetensorsWriter quantized;
  const Metadata metadata = asked[2] != 0 ? add_store(weights.store(), quantized, ranks) : Metadata{};
  for (bool is_saved = false; !is_saved; is_saved = ranks != nullptr ? ranks->any(is_saved) : is_saved) {
    TensorSaver saver(
        asked[1] != 0 || asked[2] != 0 ? peft.first : with_adapters_merged(weights, map, ranks),
        destination != nullptr ? destination->weights_name() : "",
        destination != nullptr ? destination->storage() : StorageOptions{static_cast<DType>(asked[0])},
        ranks);
    StagedFiles files;
    Verdict verdict;
    verdict.start(ranks);
    verdict.attempt([&] {
      if (destination == nullptr) return;
      destination->stage(files, [&](const std::filesystem::path& folder) {
        if (asked[2] != 0) stage_safetensors(files, folder / lm::files::quantized, quantized, metadata);
        std::set<std::string> written =
            asked[2] != 0 ? std::set<std::string>{lm::files::quantized} : saver.stage(files, folder);
        if (checkpoint) written.insert(lm::files::checkpoint);
        return written;
      });
    });
    saver.finish();
    verdict.reach();
    if (checkpoint) checkpoint(files, destination != nullptr ? destination->folder() : "");
    run_together(ranks, [&] { is_saved = destination != nullptr && destination->commit(files); });
  }
}

/// Whether the checkpoint has this tensor of a model's or an adapter's file, bit for bit.
inline bool holds_tensor(const SafetensorsFile& checkpoint, const SafetensorsFile& weights,
                         const std::string& stored, const TensorMap& map) {
  std::string name =
      map.without_prefix(stored.substr(stored.starts_with(peft_wrappers) ? peft_wrappers.size() : 0));
  Index layer = 0;
  if (const std::size_t dot = name.find('.'); dot != std::string::npos) {
    const char* const rest = std::from_chars(name.data() + dot + 1, name.data() + name.size(), layer).ptr;
    if (rest != name.data() + dot + 1) name = name.substr(0, dot) + rest;
  }
  name = "weight/" + (name.find(".lora_") == std::string::npos ? name : module_of(name));
  const Index count = element_count(weights.shape(stored)).value_or(0);
  if (!checkpoint.contains(name) || layer < 0) return false;
  std::optional<BlockStore> blocks;
  std::vector<Index> shape = checkpoint.shape(name);
  if (StoredBlocks::is_in(checkpoint, name)) {
    const StoredBlocks described(name, checkpoint);
    described.fill(blocks.emplace(described.slot(), "a weight of the checkpoint"), checkpoint, nullptr);
    shape = described.sizes();
  }
  if (layer >= element_count(shape).value_or(0) / std::max<Index>(count, 1)) return false;
  Stamp unused;
  const std::string dtype = weights.dtype(stored);
  constexpr Index block = 1 << 16;
  std::vector<f32> ours, theirs;
  for (Index first = 0; first < count; first += block) {
    ours.resize(static_cast<std::size_t>(std::min(block, count - first)));
    theirs.resize(ours.size());
    const Index at = layer * count + first;
    blocks ? HeldPiece(*blocks, unused)
                 .copy_to(reinterpret_cast<std::byte*>(ours.data()), at, at + std::ssize(ours), nullptr)
           : checkpoint.read<f32>(name, ours, at);
    weights.read<f32>(stored, theirs, first);
    for (f32& value : ours)
      value = dtype == "BF16" ? f32{bf16(value)} : dtype == "F16" ? f32{f16(value)} : value;
    if (ours != theirs) return false;
  }
  return true;
}

}  // namespace detail

namespace lm {

/// Saves the adapters, or the model with any adapters merged in, as the destination says. The config and the
/// tokenizer are those of the config's folder. Collective if there are `ranks`, of which only the first has a
/// destination.
inline void save(const ParameterViews& weights, const Config& config, Destination* destination,
                 Communicator* ranks = nullptr) {
  detail::save_folder(weights, config, destination, ranks, {});
}

/// The same with the trainer's masters and its checkpoint.
template <class Parameters, auto Loss>
void save(Weights<Parameters>& weights, Trainer<Loss>& trainer, const Config& config,
          Destination* destination, const Notes& notes = {}) {
  using namespace detail;
  save_folder(
      {weights, trainer}, config, destination, as_bound(BoundAccess::of(trainer)).ranks(),
      [&](StagedFiles& files, const std::filesystem::path& folder) {
        CheckpointWriter(state_of(as_bound(BoundAccess::use(trainer).runner))).stage(files, folder, notes);
      });
}

/// For one save, which claims the folder only meanwhile. It saves the adapters alone if they are all that has
/// changed.
inline void save(const ParameterViews& weights, const Config& config, const std::filesystem::path& folder,
                 const SaveOptions& options = {}, Communicator* ranks = nullptr) {
  std::optional<Destination> destination;
  const bool is_for_adapters =
      !weights.adapters().empty() && !weights.makeup().has_other_changes && !options.merges;
  run_together(ranks, [&] {
    if (ranks == nullptr || ranks->rank() == 0) destination.emplace(folder, config, is_for_adapters, options);
  });
  save(weights, config, destination ? &*destination : nullptr, ranks);
  run_together(ranks, [&] {
    if (destination) destination->check_is_as_asked();
  });
}

/// The file of weights or adapters in the config's folder, if it has changed since the checkpoint beside it
/// was saved, so that resuming would lose that.
inline std::optional<std::filesystem::path> newer_than_checkpoint(const Config& config) {
  namespace fs = std::filesystem;
  const fs::path& folder = config.folder;
  fs::path path = has_adapter(folder) ? folder / files::adapter_weights : SafetensorsFile::path_in(folder);
  if (!fs::exists(path)) return std::nullopt;
  const detail::CheckpointFile checkpoint(folder);
  // A kill could leave the weights of release 0.1.0 one save behind its checkpoint, and the new ones unnamed.
  if (checkpoint.tensors().metadata().at("version") == "1" &&
      std::any_of(fs::directory_iterator(folder), {},
                  [](const fs::path& file) { return detail::StagedFiles::is_temporary(file); }))
    return std::nullopt;
  std::optional<SafetensorsFile> weights;
  try {
    weights.emplace(path);
  } catch (const Error&) {
    return std::nullopt;  // a damaged file is no loss, and the next save mends it
  }
  const TensorMap map = tensors_of(config);
  for (const std::string& name : weights->names()) {
    if (detail::holds_tensor(checkpoint.tensors(), *weights, name, map)) continue;
    checkpoint.check_sums();
    if (checkpoint_notes(folder) != checkpoint.notes()) break;  // another run has just saved there
    return path;
  }
  return std::nullopt;
}

}  // namespace lm
}  // namespace tgraph
