// The values of a model's parameters. They live apart from programs, which share them.
#pragma once

#include <map>
#include <tgraph/core/entry.hpp>
#include <tgraph/record/record.hpp>
#include <tgraph/tensor/memory.hpp>
#include <tgraph/tensor/parameter_view.hpp>
#include <tgraph/tensor/store.hpp>

namespace tgraph {
namespace detail {

inline Contents weight_contents(const Graph& graph, DType storage) {
  if (storage != DType::f32 && !is_narrow(storage))
    fail("tgraph: weights are stored as f32, bf16 or f16, and not as ", name_of(storage), ".",
         is_quantized(storage) ? " That is for Options::weights." : "");
  return {.order = backward_order(graph), .storage = storage};
}

/// How the parameters of some weights came from their struct.
struct Makeup {
  std::map<std::string, double, std::less<>> switches;  // the settings of `if_set`
  bool lacks_some = false;
  Names adapters;
  double lora_scale = 0;
  DType format = DType::f32;  // as `Options::weights`
  /// The adapters no longer tell all that has been learned: other parameters have been trained, or merged
  /// into.
  mutable bool has_other_changes = false;
  /// Of weights that a pipeline's stages share out: the layers of each, and the stages of each parameter.
  std::vector<Index> stages;
  Table<Residence> residences;

  /// Just those of the struct, in its order.
  [[nodiscard]] bool has_own_parameters() const { return !lacks_some && adapters.empty(); }
  [[nodiscard]] bool is_adapter(std::string_view name) const {
    return std::ranges::count(adapters, name) > 0;
  }
};

struct WeightStore : Store {
  WeightStore() = default;

  /// The pieces of one rank. `sizes` has those of the parameters.
  TGRAPH_ENTRY WeightStore(const Graph& graph, const GlobalSizes& sizes, const Topology& topology, int rank,
                           DType storage, std::shared_ptr<Accelerator> on = nullptr,
                           std::pmr::memory_resource* memory = nullptr);

  [[nodiscard]] TGRAPH_ENTRY int find(std::string_view name) const;
  TGRAPH_ENTRY void randomize(std::uint64_t seed, double deviation) const;

  /// Sets those of the parameters' dimensions.
  TGRAPH_ENTRY void tell_sizes(const Graph& graph, GlobalSizes& sizes) const;

  /// For a caller that finds each parameter by its place in the struct.
  void require_own_parameters(const char* caller) const {
    if (!makeup.has_own_parameters())
      fail(caller,
           ": these weights have adapters, or lack parameters that if_set has left out. Only bind takes "
           "such.");
  }

  Names names;
  Makeup makeup;
  std::vector<PortableDist> dists;
  Table<std::shared_ptr<const WeightStore>> parts;  // that it joins
};

TGRAPH_ENTRY std::shared_ptr<WeightStore> joined_weights(
    std::initializer_list<std::shared_ptr<WeightStore>> parts);

/// For one rank, from a graph that has only its parameters.
TGRAPH_ENTRY std::shared_ptr<WeightStore> whole_weights(const Graph& graph, const Sizes& sizes,
                                                        DType storage);

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY WeightStore::WeightStore(const Graph& graph, const GlobalSizes& sizes, const Topology& topology,
                                      int rank, DType storage, std::shared_ptr<Accelerator> on,
                                      std::pmr::memory_resource* memory)
    : Store({graph, sizes, topology, rank, weight_contents(graph, storage)}, 1, "the weights", std::move(on),
            memory),
      names(parameter_names(graph)) {
  for (const Argument& parameter : graph.parameters)
    dists.push_back(portable(graph, parameter.dist == none ? Dist{} : graph.dists[parameter.dist]));
  for (int i = 0; i < blocks.size(); ++i) {
    if (blocks[i]) blocks[i]->name = names[static_cast<std::size_t>(i)];
  }
}

TGRAPH_ENTRY int WeightStore::find(std::string_view name) const { return number_of(name, names); }

TGRAPH_ENTRY void WeightStore::tell_sizes(const Graph& graph, GlobalSizes& sizes) const {
  for (int i = 0; i < graph.parameters.size(); ++i) {
    const Shape& shape = graph.parameters[i].shape;
    for (int p = 0; p < shape.size(); ++p) sizes.set(graph, shape[p], slot(i).global[p]);
  }
}

TGRAPH_ENTRY std::shared_ptr<WeightStore> joined_weights(
    std::initializer_list<std::shared_ptr<WeightStore>> parts) {
  auto all = std::make_shared<WeightStore>();
  const WeightStore& first = **parts.begin();
  all->accelerator = first.accelerator;
  for (const auto& part : parts) {
    if (part->accelerator != first.accelerator ||
        part->layout.contents().storage != first.layout.contents().storage)
      fail("tgraph::join: the weights differ in their device or in their dtype.");
    for (int i = 0; i < std::ssize(part->names); ++i) {
      if (std::ranges::count(all->owners, &part->owner(i)) > 0)
        fail("tgraph::join: the same weights are given twice.");
    }
    for (int i = 0; const std::string& name : part->names) {
      all->names.push_back(text(all->parts.size(), ".", name));
      all->blocks.add(part->blocks[i]);
      all->owners.add(&part->owner(i++));
    }
    Makeup& makeup = all->makeup;
    for (const auto& [name, value] : part->makeup.switches) {
      if ((makeup.switches.emplace(name, value).first->second != 0) != (value != 0))
        fail("tgraph::join: the weights differ in the setting ", name, ".");
    }
    if (is_quantized(part->makeup.format)) makeup.format = part->makeup.format;
    makeup.lacks_some = makeup.lacks_some || part->makeup.lacks_some;
    for (const std::string& name : part->makeup.adapters) {
      if (!makeup.adapters.empty() && makeup.lora_scale != part->makeup.lora_scale)
        fail("tgraph::join: the weights' adapters differ in alpha over rank.");
      makeup.adapters.push_back(text(all->parts.size(), ".", name));
      makeup.lora_scale = part->makeup.lora_scale;
    }
    if (makeup.stages.empty()) makeup.stages = part->makeup.stages;
    if (!part->makeup.stages.empty() && part->makeup.stages != makeup.stages)
      fail(
          "tgraph::join: the weights differ in the layers of their stages. Make them all on one mesh that "
          "has with_stages.");
    for (int i = 0; i < std::ssize(part->names); ++i)
      makeup.residences.add(part->makeup.stages.empty() ? Residence::all : part->makeup.residences[i]);
    all->dists.insert(all->dists.end(), part->dists.begin(), part->dists.end());
    all->layout.append(part->layout);
    all->parts.add(part);
  }
  return all;
}

TGRAPH_ENTRY void WeightStore::randomize(std::uint64_t seed, double deviation) const {
  for (const std::string& name : names) {
    const int index = find(name);
    if (!slot(index).is_matrix() || makeup.is_adapter(name)) continue;
    if (compute_type(slot(index).dtype) == DType::f32)
      ParameterView<f32>(piece(index), name).randomize(seed, deviation);
    if (slot(index).dtype == DType::f64) ParameterView<f64>(piece(index), name).randomize(seed, deviation);
  }
}

TGRAPH_ENTRY std::shared_ptr<WeightStore> whole_weights(const Graph& graph, const Sizes& sizes,
                                                        DType storage) {
  GlobalSizes known;
  known.reset(graph);
  known.set(graph, sizes);
  return std::make_shared<WeightStore>(graph, known, Topology(graph, {}, 1), 0, storage);
}
// NOLINTEND(misc-definitions-in-headers)
#endif

struct WeightAccess {
  template <class W>
  static W make(std::shared_ptr<WeightStore> store) {
    return W(0, std::move(store));
  }
  static const auto& store(const auto& weights) {
    if (weights.store_ == nullptr) fail("tgraph: these Weights were moved from.");
    return weights.store_;
  }
};

}  // namespace detail

/// The values of a parameter struct, all zero at first. A parameter's name is its path, as in
/// `blocks.up.weight`. Programs that are bound to them keep them alive, and a trainer changes them.
template <class Parameters>
class Weights {
 public:
  /// `sizes` has those of the parameters' dimensions that are not static. Others are ignored. `storage` is as
  /// `Options::dtype`.
  explicit Weights(const Sizes& sizes = {}, DType storage = DType::f32) {
    detail::Graph graph;
    detail::declare_parameters<Parameters>(graph, [](int /*index*/) { return detail::Ref{}; });
    store_ = detail::whole_weights(graph, sizes, storage);
  }

  // No copies: one would have to choose between sharing the values and duplicating them.
  Weights(Weights&&) noexcept = default;
  Weights& operator=(Weights&&) noexcept = default;
  ~Weights() = default;

  /// In the order of declaration, and then any adapters.
  [[nodiscard]] std::vector<std::string> names() const { return store().names; }

  template <Element T = f32>
  [[nodiscard]] ParameterView<T> at(std::string_view name) {
    return {store().piece(store().find(name)), name, store_};
  }

  template <Element T = f32>
  [[nodiscard]] ParameterView<const T> at(std::string_view name) const {
    return {store().piece(store().find(name)), name, store_};
  }

  /// How a parameter is stored.
  [[nodiscard]] DType dtype(std::string_view name) const { return store().slot(store().find(name)).dtype; }

  /// Gives the floating parameters of two dimensions or more, not counting layers, normal values with mean 0.
  /// Adapters stay as they are.
  void randomize(std::uint64_t seed, double deviation) { store().randomize(seed, deviation); }

 private:
  friend struct detail::WeightAccess;

  Weights(int /*tag*/, std::shared_ptr<detail::WeightStore> store) : store_(std::move(store)) {}

  [[nodiscard]] const detail::WeightStore& store() const { return *detail::WeightAccess::store(*this); }

  std::shared_ptr<detail::WeightStore> store_;
};

/// The weights of a model that takes several structs, in their order. They share the memory of their parts,
/// and their names begin with the part's number, as in `1.head.bias`.
template <class... Parameters>
  requires(sizeof...(Parameters) > 1)
Weights<std::tuple<Parameters...>> join(Weights<Parameters>&... parts) {
  using namespace detail;
  return WeightAccess::make<Weights<std::tuple<Parameters...>>>(
      joined_weights({WeightAccess::store(parts)...}));
}

}  // namespace tgraph
