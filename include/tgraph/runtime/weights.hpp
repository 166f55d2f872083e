// The values of a model's parameters. They live apart from programs, which share them.
#pragma once

#include <numbers>
#include <span>
#include <tgraph/core/random.hpp>
#include <tgraph/optim/layout.hpp>
#include <tgraph/runtime/memory.hpp>
#include <tgraph/runtime/record.hpp>

namespace tgraph {
namespace detail {

struct WeightStore {
  WeightStore() = default;

  /// `described` has the parameters' table, and no nodes.
  WeightStore(Graph described, const Sizes& given) : graph(std::move(described)) {
    GlobalSizes known;
    known.reset(graph);
    known.set(graph, given);
    layout = ParameterLayout(graph, known);
    for (const Slot& slot : layout.slots()) {
      if (buffers[slot.dtype].size() > 0) continue;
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

  [[nodiscard]] Index bytes() const {
    Index total = 0;
    for (const Memory& buffer : buffers) total += buffer.size();
    return total;
  }

  Graph graph;
  ParameterLayout layout;
  PerDType<Memory> buffers;
};

/// A standard normal value, by the Box-Muller transform.
inline double random_normal(std::uint64_t key, std::uint64_t counter) {
  const double radius = std::sqrt(-2 * std::log(1 - double{random_unit(key, 2 * counter)}));
  return radius * std::cos(2 * std::numbers::pi * double{random_unit(key, 2 * counter + 1)});
}

struct WeightAccess {
  static const auto& store(const auto& weights) {
    if (weights.store_ == nullptr) fail("tgraph: these Weights were moved from.");
    return weights.store_;
  }
};

}  // namespace detail

template <class Parameters>
class Weights;

/// One parameter's elements, valid while its Weights or a program bound to them lives. `T` is const for a
/// view that only reads. Its order is row-major, with the layers first if it is stacked.
template <class T>
class ParameterView {
  using Plain = std::remove_const_t<T>;

 public:
  [[nodiscard]] std::vector<Index> sizes() const { return {view_.sizes.begin(), view_.sizes.end()}; }
  [[nodiscard]] Index count() const { return view_.count(); }

  /// The part at `index` of its first dimension: one layer of a stacked parameter.
  ParameterView operator[](Index index) const {
    if (view_.sizes.empty() || index < 0 || index >= view_.sizes[0]) {
      detail::fail("tgraph: the index ", index, " is out of range for the parameter ", name_, ".");
    }
    return {view_.at(0, index), name_, first_ + index * (count() / view_.sizes[0])};
  }

  [[nodiscard]] std::vector<Plain> values() const {
    std::vector<Plain> values;
    values.reserve(static_cast<std::size_t>(count()));
    for_each([&](Plain element, std::size_t /*index*/) { values.push_back(element); });
    return values;
  }

  void assign(std::span<const T> values) const {
    if (std::ssize(values) != count()) {
      detail::fail("tgraph: the parameter ", name_, " has ", count(), " elements, but was given ",
                   values.size(), ".");
    }
    for_each([&](T& element, std::size_t index) { element = values[index]; });
  }

  void assign(std::initializer_list<T> values) const { assign(std::span<const T>(values)); }

  void fill(T value) const {
    for_each([&](T& element, std::size_t /*index*/) { element = value; });
  }

  /// Normal values with mean 0. They depend on the seed, the parameter's name and the element's index in
  /// the whole parameter.
  void randomize(std::uint64_t seed, double deviation) const
    requires std::floating_point<T>
  {
    const std::uint64_t key = detail::random_bits(seed, detail::key_of(name_));
    for_each([&](T& element, std::size_t index) {
      element =
          static_cast<T>(deviation * detail::random_normal(key, static_cast<std::size_t>(first_) + index));
    });
  }

 private:
  template <class Parameters>
  friend class Weights;

  ParameterView(const detail::RawView& view, std::string name, Index first = 0)
      : view_(view), name_(std::move(name)), first_(first) {}

  void for_each(const auto& visit) const {
    std::size_t index = 0;
    view_.for_each_offset([&](Index offset) { visit(reinterpret_cast<T*>(view_.data)[offset], index++); });
  }

  detail::RawView view_;
  std::string name_;
  Index first_;  // the index of its first element in the whole parameter
};

/// The values of a parameter struct, all zero at first. A parameter's name is its path, as in
/// `blocks.up.weight`. Programs that are bound to them keep them alive, and a trainer changes them.
template <class Parameters>
class Weights {
 public:
  /// `sizes` has those of the parameters' dimensions that are not static. Others are ignored.
  explicit Weights(const Sizes& sizes = {}) {
    detail::Graph graph;
    detail::declare_parameters<Parameters>(graph, [](int /*index*/) { return detail::Ref{}; });
    store_ = std::make_shared<detail::WeightStore>(std::move(graph), sizes);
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
    return {view_of<T>(name), std::string(name)};
  }

  template <Element T = f32>
  [[nodiscard]] ParameterView<const T> at(std::string_view name) const {
    return {view_of<T>(name), std::string(name)};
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
