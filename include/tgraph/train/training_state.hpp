// What a trainer keeps beside the weights: gradients, masters and the rules' state, each in coalesced
// buffers with the weights' order and its own placements. A frozen parameter is in none of them.
#pragma once

#include <tgraph/tensor/store.hpp>
#include <tgraph/train/optimizer.hpp>

namespace tgraph::detail {

struct TrainingLayouts {
  /// `graph` is distributed, and `weights` says how those are stored.
  TrainingLayouts(const Graph& graph, const GlobalSizes& sizes, const Topology& topology, int rank,
                  const Contents& weights, const Rules& rules) {
    const auto of = [&](int Argument::* dist, const auto& has) {
      Contents contents{weights.order, dist};
      for (const Argument& parameter : graph.parameters)
        contents.left_out.add(static_cast<char>(parameter.group == none || !has(parameter)));
      return ParameterLayout(graph, sizes, topology, rank, contents);
    };
    gradients = of(&Argument::gradient_dist, [](const Argument& /*any*/) { return true; });
    masters = of(&Argument::state_dist, [&](const Argument& parameter) {
      return parameter.dtype == DType::f32 && !parameter.is_wide && is_narrow(weights.storage);
    });
    bytes = gradients.bytes() + masters.bytes();
    for (int rule = 0; rule < rules.count(); ++rule) {
      state.push_back(
          of(&Argument::state_dist, [&](const Argument& parameter) { return parameter.rule == rule; }));
      bytes += std::ssize(rules.kind(rule).state) * state.back().bytes();
    }
  }

  ParameterLayout gradients, masters;
  std::vector<ParameterLayout> state;  // for each rule
  Index bytes = 0;
};

class TrainingState {
 public:
  TrainingState(const Store& weights, TrainingLayouts layouts, const Rules& rules,
                std::pmr::memory_resource* memory)
      : weights_(weights),
        gradients_(std::move(layouts.gradients), 1, "the gradients", weights.accelerator, memory),
        masters_(std::move(layouts.masters), 1, "the master weights", weights.accelerator, memory) {
    for (ParameterLayout& layout : layouts.state) {
      const Index copies = std::ssize(rules.kind(static_cast<int>(state_.size())).state);
      state_.emplace_back(std::move(layout), copies, "the optimizer's state", weights.accelerator, memory);
    }
  }

  [[nodiscard]] const Store& weights() const { return weights_; }
  [[nodiscard]] const Store& gradients() const { return gradients_; }
  [[nodiscard]] const Store& of_rule(int rule) const { return state_[static_cast<std::size_t>(rule)]; }

  [[nodiscard]] bool has_master(int parameter) const {
    return !masters_.layout.contents().left_out[parameter];
  }
  /// The values that the optimizer updates.
  [[nodiscard]] HeldPiece master(int parameter) const {
    return (has_master(parameter) ? masters_ : weights_).piece(parameter);
  }

  /// Adds the runs of the layouts' entry number `entry`, with the settings of `like`. The state's piece lies
  /// inside the others, and differs from them along one dimension at most.
  void add_runs(Segments& segments, int entry, int rule, Segment like) const {
    const int parameter = weights_.layout.entries()[entry].parameter;
    const Slot& piece = of_rule(rule).slot(parameter);
    const Extents& around = weights_.slot(parameter).sizes;
    int cut = piece.layers;
    while (cut < around.size() && around[cut] == piece.sizes[cut] &&
           gradients_.slot(parameter).sizes[cut] == piece.sizes[cut]) {
      ++cut;
    }
    const bool is_cut = cut < around.size();
    like.count = is_cut ? piece.count_from(cut) : piece.count_from(piece.layers);
    if (like.count == 0) return;
    const Index runs = piece.count_from(piece.layers) / like.count;
    // With its padding, a tensor joins the next. A norm must not see what a rule makes of padding.
    if (!is_cut && like.tensor == none) like.count = piece.padded_count();
    like.tensor = std::max(like.tensor, 0);
    for (Index run = 0; run < runs; ++run) {
      const auto in = [&](const Store& store) {
        const Slot& slot = store.slot(parameter);
        Index offset = store.layout.entries()[entry].offset;
        if (is_cut)
          offset += run * slot.count_from(cut) + (piece.offsets[cut] - slot.offsets[cut]) * slot.strides[cut];
        return store.buffer_of(parameter) + offset * size_of(slot.dtype);
      };
      like.weights = in(has_master(parameter) ? masters_ : weights_);
      like.stored = has_master(parameter) ? in(weights_) : nullptr;
      like.gradients = in(gradients_);
      like.state = segments.stride() == 0 ? nullptr : in(of_rule(rule));
      segments.add(like);
    }
  }

 private:
  const Store& weights_;
  Store gradients_, masters_;
  std::vector<Store> state_;
};

}  // namespace tgraph::detail
