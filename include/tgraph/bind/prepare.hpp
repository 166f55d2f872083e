// From a recorded graph and a launch's options to a plan. It needs no weights, memory or other ranks.
#pragma once

#include <tgraph/bind/quantize.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/lower/precision.hpp>
#include <tgraph/lower/unfuse.hpp>
#include <tgraph/optim/zero.hpp>
#include <tgraph/plan/fusion.hpp>
#include <tgraph/plan/tiles.hpp>
#include <tgraph/tensor/weights.hpp>
#include <tgraph/train/training_state.hpp>

#include <tgraph/bind/report.hpp>
#include <tgraph/record/record.hpp>
#include <tgraph/run/input_sizes.hpp>
#include <tgraph/tensor/options.hpp>

namespace tgraph::detail {

/// The static sizes, and those of the mesh axes.
inline GlobalSizes sizes_of_launch(const Graph& graph, const Topology& topology) {
  GlobalSizes sizes;
  sizes.reset(graph);
  set_mesh_sizes(sizes, graph, topology);
  return sizes;
}

/// Adds the options' sizes to `sizes`, and ZeRO's placements to a recorded graph.
inline void place_for_launch(Graph& graph, GlobalSizes& sizes, const Topology& topology,
                             const Options& options) {
  sizes.set(graph, options.sizes);
  sizes.solve(graph);
  place_zero(graph, sizes, topology, options.zero, options.zero_axis);
}

/// Tells each parameter of a training graph its rule, and takes the frozen ones out.
inline void assign_rules(Graph& graph, const Rules& rules, const Options& options) {
  const Names names = parameter_names(graph);
  const std::vector<int> assigned = rules.assign(names);
  for (int i = 0; i < graph.parameters.size(); ++i)
    graph.parameters[i].rule = assigned[static_cast<std::size_t>(i)];
  const Marks frozen = frozen_by(graph, options);
  if (frozen.empty()) return;
  freeze(graph, frozen);
  if (std::ranges::none_of(graph.nodes, [](const NodeRecord& node) { return is_op<Update>(node); }))
    fail("tgraph::bind: every parameter that the loss depends on is frozen, so there is nothing to train.");
}

class Preparation {
 public:
  /// The target's sizes are those that no run can change. `rules` is null with no training.
  Preparation(Graph graph, Target target, const Topology& topology, const Options& options, DType storage,
              const Rules* rules, const TileSizes& tiles = {})
      : target_(std::move(target)) {
    const bool trains = rules != nullptr;
    if (options.check_nan && target_.device != Device::cpu)
      fail("tgraph::bind: check_nan looks at values on the CPU. Leave the accelerator out to use it.");
    apply_settings(graph, options.settings);
    const Contents weights = weight_contents(graph, storage);
    GlobalSizes& sizes = target_.sizes;
    const GlobalSizes fixed = sizes;
    const auto for_ranks = [&](Graph recorded) {
      if (trains) assign_rules(recorded, *rules, options);
      sizes = fixed;
      place_for_launch(recorded, sizes, topology, options);
      for (Id dim = 0; dim < recorded.dims.size(); ++dim) sizes.require(recorded, dim);
      Graph made = distributed(recorded, topology.idle_axes(), options.fuse_optimizer);
      sizes.extend(made);
      fold(made, trains);
      apply_precision(made, storage);
      return made;
    };
    Index unchunked = has_composites(graph) ? unchunked_bytes(for_ranks(unfused(graph)), target_) : none;
    graph = for_ranks(std::move(graph));
    if (unchunked == none) unchunked = unchunked_bytes(graph, target_);
    const Lowered plain(graph, target_);
    check_local_reshapes(graph, plain.ranges(), topology);

    std::optional<Lowered> by_hand;
    if (!graph.regions.empty()) {
      apply_forced_regions(graph, sizes);
      fold(graph, trains);
      by_hand.emplace(std::move(graph), target_);
    }
    const Index limit = options.budget.limit(unchunked);
    const Lowered& chosen = lowered_.emplace(Planner(by_hand ? *by_hand : plain).within(limit));
    const double extra_work = plain.seconds() > 0 ? std::max(chosen.seconds() / plain.seconds() - 1, 0.0) : 0;
    const bool fuses = options.fuse_kernels && !options.check_nan;
    if (fuses && target_.device == Device::cpu) {
      if (auto tiled = Tiler(chosen, limit, tiles).run()) *lowered_ = std::move(*tiled);
    }
    if (fuses) {
      if (auto chained = ChainChoice(chosen, limit, tiles).run()) *lowered_ = std::move(*chained);
    }
    verify(chosen.graph());
    plan_ = {.activation_bytes = chosen.arena_bytes(),
             .unchunked_activation_bytes = unchunked,
             .state_bytes = most_state_bytes(plain.graph(), topology, weights, rules),
             .extra_work = extra_work,
             .collectives = collectives_of(chosen.graph(), chosen.ranges()),
             .summary = {}};
    plan_.summary = summary_of(plan_, chosen);
    explanation_ = explanation_of(plan_, plain, chosen);
  }

  // The lowered graph points to the target.
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;
  ~Preparation() = default;

  [[nodiscard]] const Lowered& lowered() const { return *lowered_; }
  [[nodiscard]] const GlobalSizes& bounds() const { return target_.sizes; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const std::string& explanation() const { return explanation_; }

 private:
  // With sub-meshes, any rank may be the fullest.
  [[nodiscard]] Index most_state_bytes(const Graph& graph, const Topology& topology, const Contents& weights,
                                       const Rules* rules) const {
    const std::span<const int> order = graph.axes.empty() ? std::span<const int>() : topology.ranks_of(0);
    const int first = order.empty() ? 0 : order[0];
    Index most = 0;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      if (graph.meshes.size() <= 1 && rank != first) continue;
      Index bytes = ParameterLayout(graph, target_.sizes, topology, rank, weights).bytes();
      if (rules != nullptr)
        bytes += TrainingLayouts(graph, target_.sizes, topology, rank, weights, *rules).bytes;
      most = std::max(most, bytes);
    }
    return most;
  }

  Target target_;
  std::optional<Lowered> lowered_;
  Plan plan_;
  std::string explanation_;
};

}  // namespace tgraph::detail
