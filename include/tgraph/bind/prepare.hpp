// From a recorded graph and a launch's options to a plan. It needs no weights, memory or other ranks.
#pragma once

#include <tgraph/bind/quantize.hpp>
#include <tgraph/bind/variation.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/lower/precision.hpp>
#include <tgraph/lower/unfuse.hpp>
#include <tgraph/optim/zero.hpp>
#include <tgraph/plan/fusion.hpp>
#include <tgraph/plan/tiles.hpp>
#include <tgraph/plan/total.hpp>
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
  Preparation(Graph graph, const Target& target, const Topology& topology, const Options& options,
              DType storage, const Rules* rules, const TileSizes& tiles = {}, EarlyPart early = {})
      : target_(target), early_(early) {
    const Graph recorded = options.total_budget.is_set() ? graph : Graph();
    const Index total = prepare(std::move(graph), topology, options, storage, rules, tiles);
    if (plan_.total_bytes <= total) return;
    add_roundings(recorded, target, topology, options, storage, rules);
    if (!options.total_budget.is_least()) refuse_total(total, plan_);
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
  explicit Preparation(Target target) : target_(std::move(target)) {}

  /// Returns the total budget in bytes. If no plan meets that, it makes the smallest.
  Index prepare(Graph graph, const Topology& topology, const Options& options, DType storage,
                const Rules* rules, const TileSizes& tiles) {
    const bool trains = rules != nullptr;
    if (options.check_nan && target_.device != Device::cpu)
      fail("tgraph::bind: check_nan looks at values on the CPU. Leave the accelerator out to use it.");
    if (trains) check_training(options, storage, *rules);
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
    const auto held = [&](const Graph& of) { return most_held(of, topology, weights, rules); };
    TotalPlanner planner(by_hand ? *by_hand : plain, [&](const Graph& of) { return held(of).total_bytes; });
    if (trains && !options.keep_gradients && target_.device == Device::cpu) {
      // A layerwise rule communicates, which a rank that has failed in mid-pass could not.
      Marks allowed;
      for (const Argument& parameter : plain.graph().parameters)
        allowed.add(static_cast<char>(!options.one_pass || !rules->kind(parameter.rule).is_layerwise));
      planner.allow_early(std::move(allowed), options.one_pass ? Early::at_once : Early::in_second_pass,
                          early_);
    }
    const Index total = options.total_budget.limit(held(plain.graph()).total_bytes + unchunked);
    auto [fitted, limit] = planner.within(options.budget, unchunked, total);
    const Lowered& chosen = lowered_.emplace(std::move(fitted));
    const double extra_work = plain.seconds() > 0 ? std::max(chosen.seconds() / plain.seconds() - 1, 0.0) : 0;
    const bool fuses = options.fuse_kernels && !options.check_nan;
    if (fuses && target_.device == Device::cpu) {
      if (auto tiled = Tiler(chosen, limit, tiles).run()) *lowered_ = std::move(*tiled);
    }
    if (fuses) {
      if (auto chained = ChainChoice(chosen, limit, tiles).run()) *lowered_ = std::move(*chained);
    }
    verify(chosen.graph());
    plan_ = held(chosen.graph());
    plan_.activation_bytes = chosen.arena_bytes();
    plan_.total_bytes += plan_.activation_bytes;
    plan_.unchunked_activation_bytes = unchunked;
    plan_.extra_work = extra_work;
    plan_.collectives = collectives_of(chosen.graph(), chosen.ranges());
    plan_.updates_early = chosen.graph().early != Early::never;
    plan_.summary = summary_of(plan_, chosen);
    explanation_ = explanation_of(plan_, plain, chosen);
    return total;
  }

  void check_training(const Options& options, DType storage, const Rules& rules) const {
    if (options.one_pass && (options.clip > 0 || storage == DType::f16))
      fail("tgraph::bind: one_pass updates weights before the gradient's norm is known, which ",
           options.clip > 0 ? "clip" : "the loss scale of f16", " needs. Leave one of them out.");
    for (int rule = 0; rule < rules.count(); ++rule) {
      if (target_.device != Device::cpu && rules.kind(rule).rounds(DType::f32))
        fail("tgraph::bind: AdamW8 runs only on the CPU. Use AdamW with an accelerator.");
    }
  }

  /// A plan with all but its activations. With sub-meshes, any rank may be the fullest.
  [[nodiscard]] Plan most_held(const Graph& graph, const Topology& topology, const Contents& weights,
                               const Rules* rules) const {
    const std::span<const int> order = graph.axes.empty() ? std::span<const int>() : topology.ranks_of(0);
    const int first = order.empty() ? 0 : order[0];
    Plan most;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      if (graph.meshes.size() <= 1 && rank != first) continue;
      Plan own;
      own.weight_bytes = ParameterLayout(graph, target_.sizes, topology, rank, weights).bytes();
      if (rules != nullptr) {
        const TrainingLayouts layouts(graph, target_.sizes, topology, rank, weights, *rules);
        own.gradient_bytes = layouts.gradients.bytes();
        own.optimizer_bytes = layouts.optimizer_bytes;
      }
      own.state_bytes = own.weight_bytes + own.gradient_bytes + own.optimizer_bytes;
      if (own.state_bytes > most.state_bytes) most = own;
    }
    most.total_bytes = most.state_bytes;
    for (const Argument& input : graph.inputs) {
      if (input.assigned == none) continue;
      Index bytes = size_of(input.dtype);
      for (const Id dim : input.shape) bytes = checked_product(bytes, target_.sizes.of(graph, dim));
      most.total_bytes += bytes;
    }
    return most;
  }

  /// To this plan, which is the smallest.
  void add_roundings(const Graph& recorded, const Target& target, const Topology& topology, Options options,
                     DType storage, const Rules* rules) {
    options.total_budget = Budget::least();
    // A rule changes nothing in a plan but the optimizer's bytes.
    const auto add_adamw8 = [&](const Preparation& base, DType dtype) {
      if (rules == nullptr || target.device != Device::cpu) return;
      Graph graph = base.lowered().graph();
      for (Argument& parameter : graph.parameters) parameter.rule = 0;
      const Rules small{AdamW8{}};
      const Index held =
          base.most_held(graph, topology, weight_contents(recorded, dtype), &small).total_bytes;
      if (const Index least = held + base.plan_.activation_bytes; least < base.plan_.total_bytes)
        plan_.roundings.push_back({dtype, DType::f32, true, least});
    };
    const auto add = [&](DType dtype, DType weights) {
      Preparation other(target);
      try {
        Variation variation(recorded);
        options.weights = weights;
        if (weights != DType::f32) variation.quantize(options);
        other.prepare(
            weights == DType::f32 ? recorded : std::move(variation).finish(parameter_names(recorded)),
            topology, options, dtype, rules, {});
      } catch (const Error&) {
        return;  // as for quantized weights that would be trained
      }
      if (other.plan_.weight_bytes < plan_.weight_bytes)
        plan_.roundings.push_back({dtype, weights, false, other.plan_.total_bytes});
      if (weights == DType::f32) add_adamw8(other, dtype);
    };
    add_adamw8(*this, storage);
    if (storage == DType::f32) add(DType::bf16, DType::f32);
    for (const DType weights : {DType::int4, DType::int8}) {
      const auto has_it = [&](const Argument& parameter) { return parameter.quantized.format == weights; };
      if (std::ranges::any_of(recorded.parameters, has_it)) break;
      add(storage, weights);
    }
  }

  Target target_;
  EarlyPart early_ = {};
  std::optional<Lowered> lowered_;
  Plan plan_;
  std::string explanation_;
};

}  // namespace tgraph::detail
