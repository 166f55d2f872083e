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
    const auto of = [&](int Argument::* dist, const auto& has, std::span<const bool> small_signs = {}) {
      Contents contents{.order = weights.order, .dist = dist, .small_signs = small_signs};
      for (const Argument& parameter : graph.parameters)
        contents.left_out.add(static_cast<char>(parameter.group == none || !has(parameter)));
      return ParameterLayout(graph, sizes, topology, rank, contents);
    };
    gradients = of(&Argument::gradient_dist, [](const Argument& parameter) { return !parameter.is_early; });
    early = of(&Argument::gradient_dist, [](const Argument& parameter) { return parameter.is_early; });
    masters = of(&Argument::state_dist, [&](const Argument& parameter) {
      return parameter.dtype == DType::f32 && !parameter.is_wide &&
             rules.kind(parameter.rule).needs_master(weights.storage);
    });
    optimizer_bytes = masters.bytes();
    for (int rule = 0; rule < rules.count(); ++rule) {
      const auto follows = [&](const Argument& parameter) { return parameter.rule == rule; };
      state.push_back(of(&Argument::state_dist, follows, rules.kind(rule).small_signs));
      optimizer_bytes += std::ssize(rules.kind(rule).state) * state.back().bytes();
    }
  }

  ParameterLayout gradients, masters;
  ParameterLayout early;               // the pieces of the other gradients, which have no buffers
  std::vector<ParameterLayout> state;  // for each rule
  Index optimizer_bytes = 0;           // of the masters and the state
};

class TrainingState {
 public:
  TrainingState(const Store& weights, TrainingLayouts layouts, const Rules& rules,
                std::pmr::memory_resource* memory)
      : weights_(weights),
        gradients_(std::move(layouts.gradients), 1, "the gradients", weights.accelerator, memory),
        masters_(std::move(layouts.masters), 1, "the master weights", weights.accelerator, memory),
        early_(std::move(layouts.early)) {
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

  /// This rank's piece of a gradient, whether or not that is stored.
  [[nodiscard]] const Slot& gradient_slot(int parameter) const {
    return (early_.contents().left_out[parameter] ? gradients_.layout : early_).slots()[parameter];
  }

  /// None yet, of this parameter's kind.
  [[nodiscard]] Segments segments_for(int parameter, int rule, const RuleKind& kind) const {
    const DType stored = weights_.slot(parameter).dtype;
    return Segments(stored, kind.state.empty() ? 0 : of_rule(rule).layout.elements(compute_type(stored)),
                    kind.rounds(stored) ? of_rule(rule).small() : SmallState{});
  }

  /// Adds the runs of the layouts' entry number `entry`. `like` has their settings, the start of that layer's
  /// gradient and the parameter's first draw. The state's piece lies inside the others.
  void add_runs(Segments& segments, int entry, int rule, const Segment& like) const {
    const ParameterLayout::Entry& own = weights_.layout.entries()[entry];
    const int parameter = own.parameter;
    const Slot &piece = of_rule(rule).slot(parameter), &gradient = gradient_slot(parameter);
    const auto is_cut = [&](int p) {
      return piece.sizes[p] != weights_.slot(parameter).sizes[p] || piece.sizes[p] != gradient.sizes[p] ||
             (segments.rounds() && piece.sizes[p] != piece.global[p]);
    };
    int cut = piece.sizes.size() - 1;
    while (cut >= piece.layers && !is_cut(cut)) --cut;
    const int inner = std::max(cut, piece.layers);
    const Index length = piece.count_from(inner);
    // With its padding, a tensor joins the next. A norm must not see what a rule makes of padding.
    const bool pads = cut < piece.layers && like.tensor == none && early_.contents().left_out[parameter];
    for (Index run = 0, runs = length == 0 ? 0 : piece.count_from(piece.layers) / length; run < runs; ++run) {
      // Of the run's start, in a dense tensor with the dimensions from `first` on.
      const auto index_in = [&](const Extents& sizes, const Extents* offsets, int first) {
        Index index = 0, stride = 1, rest = own.layer * runs + run;
        for (int p = sizes.size() - 1; p >= first; stride *= sizes[p--]) {
          const Index at = p < inner ? std::exchange(rest, rest / piece.sizes[p]) % piece.sizes[p] : 0;
          index += (piece.offsets[p] + at - (offsets == nullptr ? 0 : (*offsets)[p])) * stride;
        }
        return index;
      };
      const auto in = [&](const Store& store) {
        const Slot& slot = store.slot(parameter);
        const Index index =
            store.layout.entries()[entry].offset + index_in(slot.sizes, &slot.offsets, slot.layers);
        return store.buffer_of(parameter) +
               index * (store.layout.is_small(slot.dtype) ? 1 : size_of(slot.dtype));
      };
      Segment segment = like;
      segment.count = pads ? piece.padded_count() : length;
      segment.tensor = std::max(like.tensor, 0);
      (is_narrow(segments.stored()) ? segment.stored : segment.weights) = in(weights_);
      if (has_master(parameter)) segment.weights = in(masters_);
      if (like.gradients != nullptr)
        segment.gradients +=
            index_in(gradient.sizes, &gradient.offsets, piece.layers) * size_of(gradient.dtype);
      if (segments.stride() != 0) segment.state = in(of_rule(rule));
      segment.draw =
          segments.rounds() ? like.draw + static_cast<std::uint32_t>(index_in(piece.global, nullptr, 0)) : 0;
      segments.add(segment);
    }
  }

 private:
  const Store& weights_;
  Store gradients_, masters_;
  ParameterLayout early_;
  std::vector<Store> state_;
};

}  // namespace tgraph::detail
