// The program that the ranks of a launch run, and its fit to the budgets, before any kernels are fused. A
// search compares meshes by these.
#pragma once

#include <tgraph/bind/arrange.hpp>
#include <tgraph/bind/plan.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/lower/precision.hpp>
#include <tgraph/lower/unfuse.hpp>
#include <tgraph/optim/zero.hpp>
#include <tgraph/pipeline/stages.hpp>
#include <tgraph/pipeline/waiting_gradients.hpp>
#include <tgraph/plan/step_time.hpp>
#include <tgraph/plan/total.hpp>
#include <tgraph/train/training_state.hpp>

namespace tgraph::detail {

/// `kernels` are the CPU's.
inline Target target_for(GlobalSizes sizes, const Topology& topology, GraphKernels kernels, int workers,
                         const Options& options) {
  const auto& accelerator = options.accelerator;
  return {{.mesh = topology.fullest(),
           .kernels = accelerator ? accelerator->kernels() : kernels.ops,
           .workers = workers,
           .ranks = topology.ranks(),
           .device = accelerator ? Device::cuda : Device::cpu,
           .stages = kernels.stages},
          std::move(sizes),
          options.machines};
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

/// What the fullest rank holds besides its arena.
struct Holdings {
  Plan plan;        // with all bytes but the activations'
  Index swept = 0;  // that the optimizer reads and writes in a step
};

/// With sub-meshes, any rank may be the fullest, and in a pipeline the first of any stage.
inline Holdings most_held(const Graph& graph, const GlobalSizes& sizes, const Topology& topology,
                          const Contents& weights, const Rules* rules) {
  const std::span<const int> order = graph.axes.empty() ? std::span<const int>() : topology.ranks_of(0);
  const int step = graph.pipeline.axis != none ? topology.stride(graph.pipeline.axis)
                   : graph.meshes.size() > 1   ? 1
                                               : topology.ranks();
  Holdings most;
  for (int place = 0; place < topology.ranks(); place += step) {
    const int rank = order.empty() ? place : order[static_cast<std::size_t>(place)];
    Plan own;
    own.weight_bytes = ParameterLayout(graph, sizes, topology, rank, weights).bytes();
    if (rules != nullptr) {
      const TrainingLayouts layouts(graph, sizes, topology, rank, weights, *rules);
      own.gradient_bytes = layouts.gradients.bytes();
      own.optimizer_bytes = layouts.optimizer_bytes;
      // A pass over the gradients for their norm, and then one over them, the weights and the state.
      Index swept = own.gradient_bytes + 2 * own.optimizer_bytes;
      for (const ParameterLayout& updated : layouts.state) swept += 3 * updated.bytes();
      most.swept = std::max(most.swept, swept);
    }
    own.state_bytes = own.weight_bytes + own.gradient_bytes + own.optimizer_bytes;
    if (own.state_bytes > most.plan.state_bytes) most.plan = own;
  }
  most.plan.total_bytes = most.plan.state_bytes;
  for (const Argument& input : graph.inputs) {
    if (input.assigned == none) continue;
    Index bytes = size_of(input.dtype);
    for (const Id dim : input.shape) bytes = checked_product(bytes, sizes.of(graph, dim));
    most.plan.total_bytes += bytes;
  }
  return most;
}

class Draft {
 public:
  /// `graph` is recorded and arranged. The target has the sizes that no run can change, and gets the others.
  /// `rules` is null with no training.
  Draft(Graph graph, Target& target, const Topology& topology, const Options& options, DType storage,
        const Rules* rules)
      : target_(target),
        topology_(topology),
        options_(options),
        storage_(storage),
        rules_(rules),
        recorded_(checked(std::move(graph))),
        fixed_(target.sizes),
        weights_(weight_contents(recorded_, storage)),
        plain_(for_ranks(recorded_, target.sizes), target),
        held_(held(plain_.graph())) {
    check_local_reshapes(plain_.graph(), plain_.ranges(), topology);
  }

  /// With no loops and no recomputation; a pipeline has one micro-batch.
  [[nodiscard]] const Lowered& plain() const { return plain_; }
  [[nodiscard]] const Holdings& held() const { return held_; }
  [[nodiscard]] Holdings held(const Graph& graph) const {
    return most_held(graph, target_.sizes, topology_, weights_, rules_);
  }
  [[nodiscard]] double seconds(const Lowered& plan) const { return StepTime(plan, held_.swept).seconds(); }

  /// The base of a percentage budget.
  [[nodiscard]] Index unchunked_bytes() const {
    if (!has_composites(recorded_)) return detail::unchunked_bytes(plain_.graph(), target_);
    Target target = target_;
    const Graph written_out = for_ranks(unfused(recorded_), target.sizes);
    return detail::unchunked_bytes(written_out, target);
  }

  /// Whether the total budget may be met by keeping no gradients.
  [[nodiscard]] bool may_update_early() const {
    return rules_ != nullptr && !options_.keep_gradients && target_.device == Device::cpu &&
           recorded_.pipeline.axis == none;
  }

  /// In bytes. `unchunked` counts only for a percentage.
  [[nodiscard]] Index total(Index unchunked) const {
    return options_.total_budget.limit(held_.plan.total_bytes + unchunked);
  }

  /// What the planner starts from: the model's own loops, and micro-batches that suit an arena of `room`.
  [[nodiscard]] Lowered start(Index room) const {
    if (plain_.graph().pipeline.loop != none) return with_micro_batches(room);
    if (plain_.graph().regions.empty()) return plain_;
    Graph graph = plain_.graph();
    apply_forced_regions(graph, target_.sizes);
    fold(graph, rules_ != nullptr);
    return {std::move(graph), target_};
  }

  /// Throws if `budget` cannot be met. If the total cannot, it returns the smallest plan.
  [[nodiscard]] TotalPlanner::Fitted fit(Index unchunked, EarlyPart early = {}) const {
    const Index room = std::min(options_.budget.limit(unchunked), total(unchunked) - held_.plan.total_bytes);
    TotalPlanner planner(start(room), [this](const Graph& of) {
      return (of.early == Early::never ? held_ : held(of)).plan.total_bytes;
    });
    if (may_update_early()) {
      // A layerwise rule communicates, which a rank that has failed in mid-pass could not.
      Marks allowed;
      for (const Argument& parameter : plain_.graph().parameters)
        allowed.add(static_cast<char>(!options_.one_pass || !rules_->kind(parameter.rule).is_layerwise));
      planner.allow_early(std::move(allowed), options_.one_pass ? Early::at_once : Early::in_second_pass,
                          early);
    }
    return planner.within(options_.budget, unchunked, total(unchunked));
  }

  /// Adds each way to wait less whose memory an arena of `limit` has room for.
  void wait_less(Lowered& plan, Index limit) const {
    const auto attempt = [&](Graph graph, bool must_gain) {
      Lowered trial(std::move(graph), target_);
      if ((!must_gain || seconds(trial) < seconds(plan)) && trial.arena_bytes() <= limit)
        plan = std::move(trial);
    };
    if (plan.graph().pipeline.loop != none) {
      if (std::optional<Graph> graph = WaitingGradients(plan.graph()).run()) attempt(std::move(*graph), true);
    }
    // Ranks agree on a NaN, and on an early update, while messages would be under way.
    const bool has_own_meshes = recorded_.meshes.size() > 1 && recorded_.pipeline.axis == none;
    if (!options_.overlap || options_.check_nan || target_.device != Device::cpu || has_own_meshes) return;
    if (Graph graph = plan.graph(); graph.early == Early::never) {
      graph.overlapped_axis = main_gradient_axis(graph, plan.ranges());
      if (graph.overlapped_axis != none) attempt(std::move(graph), false);
    }
    Index largest = 0;
    for (Id id = 0; id < plan.graph().size(); ++id)
      largest = std::max(largest, can_prefetch(plan.graph(), id) ? plan.ranges().bytes(plan.graph()[id]) : 0);
    if (constexpr Index longest_message = Index{1} << 30; largest == 0 || largest > longest_message) return;
    Graph graph = plan.graph();
    graph.prefetches = true;
    attempt(std::move(graph), false);
  }

 private:
  [[nodiscard]] Graph checked(Graph graph) const {
    if (options_.check_nan && target_.device != Device::cpu)
      fail("tgraph::bind: check_nan looks at values on the CPU. Leave the accelerator out to use it.");
    if (rules_ != nullptr && options_.one_pass && (options_.clip > 0 || storage_ == DType::f16))
      fail("tgraph::bind: one_pass updates weights before the gradient's norm is known, which ",
           options_.clip > 0 ? "clip" : "the loss scale of f16", " needs. Leave one of them out.");
    for (int rule = 0; rules_ != nullptr && rule < rules_->count(); ++rule) {
      if (target_.device != Device::cpu && rules_->kind(rule).rounds(DType::f32))
        fail("tgraph::bind: AdamW8 runs only on the CPU. Use AdamW with an accelerator.");
    }
    apply_settings(graph, options_.settings);
    return graph;
  }

  [[nodiscard]] Graph for_ranks(Graph recorded, GlobalSizes& sizes) const {
    if (rules_ != nullptr) assign_rules(recorded, *rules_, options_);
    sizes = fixed_;
    place_for_launch(recorded, sizes, topology_, options_);
    for (Id dim = 0; dim < recorded.dims.size(); ++dim) sizes.require(recorded, dim);
    propagate(recorded, topology_.idle_axes());
    if (recorded.pipeline.axis != none) recorded = in_stages(std::move(recorded), sizes);
    Graph made = completed(std::move(recorded), options_.fuse_optimizer);
    sizes.extend(made);
    fold(made, rules_ != nullptr);
    apply_precision(made, storage_);
    return made;
  }

  /// The model's own loops lie inside that of the micro-batches, so they are made first.
  [[nodiscard]] Graph in_stages(Graph graph, GlobalSizes sizes) const {
    tidy(graph);
    fold(graph, rules_ != nullptr);
    sizes.extend(graph);
    apply_forced_regions(graph, sizes);
    graph.regions = {};
    for (NodeRecord& node : graph.nodes) node.site.region = none;
    sizes.extend(graph);
    Ranges ranges;
    ranges.reset(graph, sizes, target_.mesh);
    return staged(graph, ranges);
  }

  /// More of them leave the stages idle for less of the time, and take less memory; fewer have larger
  /// products.
  [[nodiscard]] Lowered with_micro_batches(Index room) const {
    Lowered plan = plain_;
    const Id loop = plan.graph().pipeline.loop;
    const Index grains = plan.grains(loop), asked = plan.graph().pipeline.micro_batches;
    Index best = asked == 0 ? 1 : ceil_div(grains, asked);
    double least = std::numeric_limits<double>::infinity();
    for (Index chunk = grains; chunk > 1 && asked == 0;) {
      plan.set_chunk(loop, chunk = ceil_div(chunk, 2));
      if (plan.peak_bytes() > room || seconds(plan) >= least || plan.arena_bytes() > room) continue;
      least = seconds(plan);
      best = chunk;
    }
    plan.set_chunk(loop, best);
    return plan;
  }

  Target& target_;
  const Topology& topology_;
  const Options& options_;
  DType storage_;
  const Rules* rules_;
  Graph recorded_;
  GlobalSizes fixed_;
  Contents weights_;
  Lowered plain_;
  Holdings held_;
};

}  // namespace tgraph::detail
