// The values of a model's parameters. They live apart from programs, which share them.
#pragma once

#include <tgraph/runtime/memory.hpp>
#include <tgraph/runtime/parameter_view.hpp>
#include <tgraph/runtime/record.hpp>

namespace tgraph {
namespace detail {

struct WeightStore {
  WeightStore() = default;

  /// Only the parameters' table of `described` counts. `known` has the sizes that a launch gives.
  WeightStore(Graph described, GlobalSizes known, const Sizes& given, const Topology& topology, int rank)
      : graph(std::move(described)) {
    known.set(graph, given);
    known.solve(graph);
    layout = ParameterLayout(graph, known, topology, rank);
    for (const Slot& slot : layout.slots()) {
      if (buffers[slot.dtype].data() != nullptr) continue;
      buffers[slot.dtype] = Memory::zeros(layout.elements(slot.dtype) * size_of(slot.dtype), "the weights");
    }
  }

  [[nodiscard]] RawView view(int parameter) const {
    const Slot& slot = layout.slots()[parameter];
    return slot.view(buffers[slot.dtype].data());
  }

  [[nodiscard]] int find(std::string_view name) const {
    std::string known;
    for (int i = 0; i < graph.parameters.size(); ++i) {
      const std::string path = path_text(graph.parameters[i].path);
      if (path == name) return i;
      known += text(i == 0 ? "" : ", ", path);
    }
    fail("tgraph: there is no parameter '", name, "'. There are: ", known, ".");
  }

  Graph graph;
  ParameterLayout layout;
  PerDType<Memory> buffers;
};

struct WeightAccess {
  template <class W>
  static W make(std::shared_ptr<WeightStore> store) {
    return W(std::move(store), 0);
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
  /// `sizes` has those of the parameters' dimensions that are not static. Others are ignored.
  explicit Weights(const Sizes& sizes = {}) {
    detail::Graph graph;
    detail::declare_parameters<Parameters>(graph, [](int /*index*/) { return detail::Ref{}; });
    detail::GlobalSizes known;
    known.reset(graph);
    store_ = std::make_shared<detail::WeightStore>(graph, known, sizes, detail::Topology(graph, {}, 1), 0);
  }

  // No copies: one would have to choose between sharing the values and duplicating them.
  Weights(Weights&&) noexcept = default;
  Weights& operator=(Weights&&) noexcept = default;
  ~Weights() = default;

  /// In the order of declaration.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const detail::Argument& parameter : store().graph.parameters)
      names.push_back(path_text(parameter.path));
    return names;
  }

  template <Element T = f32>
  [[nodiscard]] ParameterView<T> at(std::string_view name) {
    return {store().layout.slots()[store().find(name)], view_of<T>(name), std::string(name)};
  }

  template <Element T = f32>
  [[nodiscard]] ParameterView<const T> at(std::string_view name) const {
    return {store().layout.slots()[store().find(name)], view_of<T>(name), std::string(name)};
  }

  /// Gives the floating parameters of two dimensions or more, not counting layers, normal values with mean 0.
  void randomize(std::uint64_t seed, double deviation) {
    for (const std::string& name : names()) {
      const detail::Slot& slot = store().layout.slots()[store().find(name)];
      if (slot.is_matrix() && slot.dtype == DType::f32) at<f32>(name).randomize(seed, deviation);
      if (slot.is_matrix() && slot.dtype == DType::f64) at<f64>(name).randomize(seed, deviation);
    }
  }

 private:
  friend struct detail::WeightAccess;

  Weights(std::shared_ptr<detail::WeightStore> store, int /*tag*/) : store_(std::move(store)) {}

  [[nodiscard]] const detail::WeightStore& store() const { return *detail::WeightAccess::store(*this); }

  template <class T>
  [[nodiscard]] detail::RawView view_of(std::string_view name) const {
    const detail::RawView view = store().view(store().find(name));
    if (view.dtype != dtype_of<T>) {
      detail::fail("tgraph: the parameter ", name, " holds ", detail::name_of(view.dtype), ", not ",
                   detail::name_of(dtype_of<T>), ".");
    }
    return view;
  }

  std::shared_ptr<detail::WeightStore> store_;
};

}  // namespace tgraph
