// What one run hands to the next: a program's state, and the statistics that a trainer assigns. To the graph
// they are inputs, parameters and results like any other. They change only after a run has succeeded,
// unless an op updates them in place.
#pragma once

#include <tgraph/graph/ranges.hpp>
#include <tgraph/tensor/store.hpp>

namespace tgraph::detail {

class Carried {
 public:
  Carried(const Graph& graph, const Ranges& bounds, std::pmr::memory_resource* memory)
      : graph_(graph), inputs_(graph.inputs.size()), states_(static_cast<std::size_t>(graph.inputs.size())) {
    for (int i = 0; i < graph.inputs.size(); ++i) {
      const Argument& input = graph.inputs[i];
      if (input.assigned == none) {
        given_.add(i);
        continue;
      }
      if (std::ranges::any_of(input.shape, [&](Id dim) { return graph.dims[dim].local_of != none; }))
        fail("tgraph::bind: state cannot have a local dimension.");
      state(i) =
          Memory::zeros(bounds.elements(input.shape) * size_of(input.dtype), "the state's values", memory);
    }
  }

  /// The graph's inputs: the given ones, with the state between them.
  [[nodiscard]] std::span<const RawView> inputs() const { return {inputs_.begin(), inputs_.end()}; }

  /// Takes inputs that have the sizes of the last ones. Otherwise it returns false.
  bool repeat(std::span<const RawView> given) {
    if (!is_sized_) return false;
    for (std::size_t k = 0; k < given.size(); ++k) {
      RawView& input = inputs_[given_[static_cast<int>(k)]];
      if (input.sizes != given[k].sizes) return false;
      input.data = given[k].data;
    }
    return true;
  }

  /// Takes any inputs. The state has no sizes yet.
  void take(std::span<const RawView> given) {
    check_sound();
    is_sized_ = false;
    for (int k = 0; k < given_.size(); ++k) inputs_[given_[k]] = given[static_cast<std::size_t>(k)];
  }

  /// Gives it those of this run.
  void size_state(const GlobalSizes& sizes) {
    for (int i = 0; i < inputs_.size(); ++i) {
      const Argument& input = graph_.inputs[i];
      if (input.assigned == none) continue;
      Extents extents;
      for (int p = 0; p < input.shape.size(); ++p) {
        extents.push_back(sizes.of(graph_, input.shape[p]));
        if (is_fresh_ || extents[p] == inputs_[i].sizes[p]) continue;
        fail("tgraph: ", graph_.dims[input.shape[p]].name, " has the size ", extents[p],
             ", but the state from the last run has ", inputs_[i].sizes[p], ". Call reset_state() first.");
      }
      inputs_[i] = dense_view(state(i).data(), input.dtype, extents);
    }
    is_sized_ = true;
  }

  /// `result(number)` is dense, and on the host.
  void store_state(const auto& result) {
    for (int i = 0; i < inputs_.size(); ++i) {
      if (graph_.inputs[i].assigned == none) continue;
      const RawView& next = result(graph_.inputs[i].assigned);
      if (next.data != state(i).data())
        std::copy_n(next.data, next.count() * size_of(next.dtype), state(i).data());
    }
    is_fresh_ = false;
  }

  void store_statistics(const Store& weights, const auto& result) const {
    for (int i = 0; i < graph_.parameters.size(); ++i) {
      if (graph_.parameters[i].assigned == none) continue;
      const RawView next = result(graph_.parameters[i].assigned);
      weights.piece(i).load([&next](Index first, std::byte* values, Index count) {
        std::copy_n(next.data + first * size_of(next.dtype), count * size_of(next.dtype), values);
      });
    }
  }

  /// The state that the last run left, in the order of the model's arguments. None while it is fresh.
  [[nodiscard]] std::vector<RawView> held() const {
    std::vector<RawView> views;
    for (int i = 0; i < inputs_.size() && !is_fresh_; ++i) {
      if (graph_.inputs[i].assigned != none) views.push_back(inputs_[i]);
    }
    return views;
  }

  /// Gives the state of input number `input` the sizes of an earlier run, for the caller to fill.
  RawView restore(int input, const Extents& sizes) {
    is_fresh_ = is_sized_ = false;
    return inputs_[input] = dense_view(state(input).data(), graph_.inputs[input].dtype, sizes);
  }

  void reset() {
    for (const Memory& memory : states_) std::fill_n(memory.data(), memory.size(), std::byte{});
    is_fresh_ = true;
    is_spoilt_ = false;
  }

  /// For a run that failed after it had begun to update the state in place.
  void spoil() {
    is_spoilt_ = true;
    is_sized_ = false;
  }

 private:
  void check_sound() const {
    if (is_spoilt_)
      fail(
          "tgraph: a kernel threw after its run had begun to update the state in place. Call reset_state() "
          "first.");
  }

  Memory& state(int input) { return states_[static_cast<std::size_t>(input)]; }

  const Graph& graph_;
  Table<RawView> inputs_;
  Table<int> given_;            // those that are not state
  std::vector<Memory> states_;  // by input
  bool is_fresh_ = true;        // all zeros, which suit any sizes
  bool is_spoilt_ = false;
  bool is_sized_ = false;  // for the inputs that it holds
};

}  // namespace tgraph::detail
