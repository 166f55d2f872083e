// Weights alone, from and to safetensors that have the parameters' own names and shapes.
#pragma once

#include <tgraph/io/safetensors.hpp>
#include <tgraph/runtime/weights.hpp>

namespace tgraph {
namespace detail {

inline void load_store(const WeightStore& store, const SafetensorsFile& file) {
  const File& source = SafetensorsAccess::file(file);
  const auto for_each_parameter = [&](const auto& visit) {
    for (const std::string& name : store.names) {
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

inline void save_store(const WeightStore& store, const std::filesystem::path& path) {
  SafetensorsWriter writer;
  for (const std::string& name : store.names) {
    const HeldPiece piece = store.piece(store.find(name));
    with_element(piece.dtype(), [&]<class T>(T /*type*/) {
      const ParameterView<T> view(piece, name);
      if constexpr (std::same_as<T, bool>) {
        const auto values = std::make_unique<bool[]>(static_cast<std::size_t>(view.count()));
        writer.add<bool>(name, view.sizes(),
                         {values.get(), std::ranges::copy(view.values(), values.get()).out});
      } else {
        writer.add_lazily<T>(name, view.sizes(), [view] { return view.values(); });
      }
    });
  }
  writer.save(path);
}

}  // namespace detail

/// The file must have every parameter and nothing else. Names, shapes and types are checked before any weight
/// changes. A rank reads only its own pieces.
template <class Parameters>
void load_weights(Weights<Parameters>& weights, const SafetensorsFile& file) {
  detail::load_store(*detail::WeightAccess::store(weights), file);
}

/// Replaces `path` atomically. The weights must be whole; `save_checkpoint` takes sharded ones.
template <class Parameters>
void save_weights(const Weights<Parameters>& weights, const std::filesystem::path& path) {
  detail::save_store(*detail::WeightAccess::store(weights), path);
}

}  // namespace tgraph
