// Weights alone, from and to safetensors that have the parameters' own names and shapes.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/stored_blocks.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph {
namespace detail {

inline constexpr const char* lora_scale_key = "lora_scale";
inline std::string lora_scale_text(const WeightStore& store) { return text(store.makeup.lora_scale); }

inline void load_store(const WeightStore& store, const SafetensorsFile& file, bool maps = false) {
  const File& source = SafetensorsAccess::file(file);
  const bool has_adapters = std::ranges::any_of(store.makeup.adapters,
                                                [&](const std::string& name) { return file.contains(name); });
  if (const auto stated = file.metadata().find(lora_scale_key);
      has_adapters && stated != file.metadata().end() && stated->second != lora_scale_text(store))
    source.refuse("its adapters have an alpha over rank of ", stated->second, ", but the weights' have ",
                  lora_scale_text(store));
  const auto for_each_parameter = [&](const auto& visit) {
    for (const std::string& name : store.names) {
      if (!has_adapters && store.makeup.is_adapter(name)) continue;
      const HeldPiece piece = store.piece(store.find(name));
      with_element(piece.dtype(), [&]<class T>(T /*type*/) { visit(name, ParameterView<T>(piece, name)); });
    }
  };
  for_each_parameter([&]<class T>(const std::string& name, const ParameterView<T>& view) {
    const bool has_blocks = std::same_as<T, f32> && StoredBlocks::is_in(file, name);
    const std::vector<Index> shape = has_blocks ? StoredBlocks(name, file).sizes() : file.shape(name);
    if (shape != view.sizes() || (!has_blocks && StoredBlocks::is_in(file, name)))
      source.refuse("tensor '", name, "' has the shape ", shape_text(shape), ", but the parameter has ",
                    shape_text(view.sizes()));
    if (!has_blocks) file.read(name, std::span<T>());  // which checks the type
  });
  for (const std::string& name : file.names()) {
    if (std::ranges::count(store.names, name) == 0) source.refuse("the model has no parameter '", name, "'");
  }
  const std::shared_ptr<void> mapping = maps ? source.map() : nullptr;
  for_each_parameter([&]<class T>(const std::string& name, const ParameterView<T>& view) {
    if (StoredBlocks::is_in(file, name))
      return StoredBlocks(name, file)
          .load(store.piece(store.find(name)), file,
                &SafetensorsAccess::file_with(file, name) == &source ? mapping : nullptr);
    view.load([&](Index first, std::span<T> run) { file.read(name, run, first); });
  });
}

/// Collective if there are `ranks`. Only the first rank's result counts.
inline std::shared_ptr<const BlockStore> whole_blocks(const WeightStore& store, int index, const Slot& whole,
                                                      Communicator* ranks) {
  const HeldPiece piece = store.piece(index);
  if (store.slot(index).is_everywhere || (ranks == nullptr && piece.is_whole())) return store.blocks[index];
  const ParameterView<f32> view(piece, store.blocks[index]->name);
  const std::vector<f32> values = ranks == nullptr ? view.values() : view.gathered(*ranks);
  if (ranks != nullptr && ranks->rank() != 0) return nullptr;
  auto blocks = std::make_shared<BlockStore>(whole, "a parameter to save");
  Stamp unused;
  ParameterView<f32>({*blocks, unused}, "").assign(values);
  return blocks;
}

/// The first rank's writer gets a copy of all the values but for blocks that it has whole. Returns the
/// metadata.
inline Metadata add_store(const WeightStore& store, SafetensorsWriter& writer, Communicator* ranks) {
  const bool writes = ranks == nullptr || ranks->rank() == 0;
  Metadata metadata;
  if (!store.makeup.adapters.empty()) metadata[lora_scale_key] = lora_scale_text(store);
  for (const std::string& name : store.names) {
    const int index = store.find(name);
    const DType dtype = store.slot(index).dtype;
    if (is_quantized(dtype)) {
      const StoredBlocks stored(name, store.slot(index));
      stored.add_to(writer, metadata, whole_blocks(store, index, stored.slot(), ranks));
      continue;
    }
    const auto add = [&]<class Stored>(Stored /*type*/) {
      const ParameterView<StoredValue<Stored>> view(store.piece(index), name);
      const auto values = ranks == nullptr ? view.values() : view.gathered(*ranks);
      if (!writes) return;
      const auto stored = std::make_unique<Stored[]>(values.size());
      std::ranges::transform(values, stored.get(), [](auto value) { return static_cast<Stored>(value); });
      writer.add<Stored>(name, view.sizes(), {stored.get(), values.size()});
    };
    dtype == DType::bf16 ? add(bf16{}) : dtype == DType::f16 ? add(f16{}) : with_element(dtype, add);
  }
  return metadata;
}

inline void save_store(const WeightStore& store, const std::filesystem::path& path,
                       Communicator* ranks = nullptr) {
  SafetensorsWriter writer;
  const Metadata metadata = add_store(store, writer, ranks);
  run_together(ranks, [&] {
    if (ranks == nullptr || ranks->rank() == 0) writer.save(path, metadata);
  });
}

}  // namespace detail

/// The file must have every parameter and nothing else, but it may have none of the adapters. Names, shapes
/// and types are checked before any weight changes. A rank reads only its own pieces.
template <class Parameters>
void load_weights(Weights<Parameters>& weights, const SafetensorsFile& file) {
  detail::load_store(*detail::WeightAccess::store(weights), file);
}

/// The same, but quantized parameters that the rank holds as the file does then lie in the file's own pages.
/// While they live, it may be replaced or removed, but not written to.
template <class Parameters>
void map_weights(Weights<Parameters>& weights, const std::filesystem::path& path) {
  detail::load_store(*detail::WeightAccess::store(weights), SafetensorsFile(path), true);
}

/// Replaces `path` atomically. Weights in fewer bits are saved as such.
template <class Parameters>
void save_weights(const Weights<Parameters>& weights, const std::filesystem::path& path) {
  detail::save_store(*detail::WeightAccess::store(weights), path);
}

/// The same for sharded weights. Collective; rank 0 writes.
template <class Parameters>
void save_weights(const Weights<Parameters>& weights, const std::filesystem::path& path,
                  Communicator& ranks) {
  detail::save_store(*detail::WeightAccess::store(weights), path, &ranks);
}

}  // namespace tgraph
