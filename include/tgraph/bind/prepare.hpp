// From a recorded graph and a launch's options to a plan. It needs no weights, memory or other ranks.
#pragma once

#include <tgraph/bind/draft.hpp>
#include <tgraph/bind/quantize.hpp>
#include <tgraph/bind/report.hpp>
#include <tgraph/plan/fusion.hpp>
#include <tgraph/plan/tiles.hpp>

namespace tgraph::detail {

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
    const Draft draft(std::move(graph), target_, topology, options, storage, rules);
    const Lowered& plain = draft.plain();
    const Index unchunked = draft.unchunked_bytes();
    auto [fitted, limit] = draft.fit(unchunked, early_);
    const Lowered& chosen = lowered_.emplace(std::move(fitted));
    const double extra_work = plain.seconds() > 0 ? std::max(chosen.seconds() / plain.seconds() - 1, 0.0) : 0;
    draft.wait_less(*lowered_, limit);
    const double seconds = draft.seconds(chosen);
    const bool fuses = options.fuse_kernels && !options.check_nan;
    if (fuses && target_.device == Device::cpu) {
      if (auto tiled = Tiler(chosen, limit, tiles).run()) *lowered_ = std::move(*tiled);
    }
    if (fuses) {
      if (auto chained = ChainChoice(chosen, limit, tiles).run()) *lowered_ = std::move(*chained);
    }
    verify(chosen.graph());
    plan_ = draft.held(chosen.graph()).plan;
    plan_.activation_bytes = chosen.arena_bytes();
    plan_.total_bytes += plan_.activation_bytes;
    plan_.unchunked_activation_bytes = unchunked;
    plan_.extra_work = extra_work;
    plan_.collectives = collectives_of(chosen.graph(), chosen.ranges());
    plan_.updates_early = chosen.graph().early != Early::never;
    plan_.seconds = seconds;
    describe_mesh(plan_, chosen, options);
    plan_.summary = summary_of(plan_, chosen);
    explanation_ = explanation_of(plan_, plain, chosen);
    return draft.total(unchunked);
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
          most_held(graph, base.target_.sizes, topology, weight_contents(recorded, dtype), &small)
              .plan.total_bytes;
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
