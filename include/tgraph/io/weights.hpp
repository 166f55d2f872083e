// Weights alone, from and to safetensors that have the parameters' own names and shapes.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph {
namespace detail {

inline constexpr const char* lora_scale_key = "lora_scale";
inline std::string lora_scale_text(const WeightStore& store) { return text(store.makeup.lora_scale); }

inline void load_store(const WeightStore& store, const SafetensorsFile& file) {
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
    if (file.shape(name) != view.sizes())
      source.refuse("tensor '", name, "' has the shape ", shape_text(file.shape(name)),
                    ", but the parameter has ", shape_text(view.sizes()));
    file.read(name, std::span<T>());  // which checks the type
  });
  for (const std::string& name : file.names()) {
    if (std::ranges::count(store.names, name) == 0) source.refuse("the model has no parameter '", name, "'");
  }
  for_each_parameter([&]<class T>(const std::string& name, const ParameterView<T>& view) {
    view.load([&](Index first, std::span<T> run) { file.read(name, run, first); });
  });
}

/// The first rank holds a copy of all the values until it has written them.
inline void save_store(const WeightStore& store, const std::filesystem::path& path,
                       Communicator* ranks = nullptr) {
  const bool writes = ranks == nullptr || ranks->rank() == 0;
  SafetensorsWriter writer;
  for (const std::string& name : store.names) {
    const HeldPiece piece = store.piece(store.find(name));
    const auto add = [&]<class Stored>(Stored /*type*/) {
      const ParameterView<StoredValue<Stored>> view(piece, name);
      const auto values = ranks == nullptr ? view.values() : view.gathered(*ranks);
      if (!writes) return;
      const auto stored = std::make_unique<Stored[]>(values.size());
      std::ranges::transform(values, stored.get(), [](auto value) { return static_cast<Stored>(value); });
      writer.add<Stored>(name, view.sizes(), {stored.get(), values.size()});
    };
    const DType dtype = store.slot(store.find(name)).dtype;
    dtype == DType::bf16 ? add(bf16{}) : dtype == DType::f16 ? add(f16{}) : with_element(dtype, add);
  }
  run_together(ranks, [&] {
    if (writes)
      writer.save(path, store.makeup.adapters.empty() ? Metadata{}
                                                      : Metadata{{lora_scale_key, lora_scale_text(store)}});
  });
}

}  // namespace detail

/// The file must have every parameter and nothing else, but it may have none of the adapters. Names, shapes
/// and types are checked before any weight changes. A rank reads only its own pieces.
template <class Parameters>
void load_weights(Weights<Parameters>& weights, const SafetensorsFile& file) {
  detail::load_store(*detail::WeightAccess::store(weights), file);
}

/// Replaces `path` atomically. 16-bit weights are saved as such.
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
