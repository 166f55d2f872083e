// A trainer's side of a step: micro-batches, loss scaling, and the passes over each group's buffers.
#pragma once

#include <tgraph/optim/ledger.hpp>
#include <tgraph/tensor/engine.hpp>
#include <tgraph/tensor/options.hpp>
#include <tgraph/train/training_state.hpp>

namespace tgraph::detail {

/// Where training stands, apart from its tensors.
struct Progress {
  Index updates = 0;
  Table<Index> missed;  // of those, by each parameter
  double loss_scale = 1;
  Index steady_steps = 0;  // since the scale last changed
};

/// `result(number)` is a view of that result of a training graph: first the loss, and last the gradient's
/// squared norm.
BatchOutcome outcome_of(const Graph& graph, const auto& result) {
  const auto scalar = [&](int number) {
    const RawView view = result(number);
    return view.dtype == DType::f32 ? ScalarResult{.single = reinterpret_cast<const f32*>(view.data)}
                                    : ScalarResult{.wide = reinterpret_cast<const f64*>(view.data)};
  };
  return {scalar(graph.results.size() - 1).wide, scalar(0),
          graph.label_count == none ? ScalarResult{} : scalar(graph.label_count)};
}

class Updater {
 public:
  Updater(const Graph& graph, const Store& weights, TrainingLayouts layouts, const Rules& rules,
          const Options& options, Engine& engine)
      : graph_(graph),
        rules_(rules),
        state_(weights, std::move(layouts), rules, options.memory),
        engine_(engine),
        clip_(options.clip),
        scales_loss_(weights.layout.contents().storage == DType::f16),
        exempt_(chosen_by(options.no_decay, parameter_names(graph))) {
    check_non_negative("bind", "clip", clip_);
    resume({.missed = Table<Index>(graph.parameters.size()), .loss_scale = scales_loss_ ? first_scale : 1});
  }

  [[nodiscard]] const TrainingState& state() const { return state_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] bool is_accumulating() const { return ledger_.is_accumulating(); }
  /// Changes whenever the groups' tables do.
  [[nodiscard]] Index generation() const { return generation_; }
  [[nodiscard]] bool scales_loss() const { return scales_loss_; }

  void resume(Progress progress) {
    progress_ = std::move(progress);
    ledger_ = {};
    ++generation_;
    list_groups();
  }

  /// In line with a weight that was changed from outside.
  [[nodiscard]] HeldPiece master(int parameter) const {
    if (state_.has_master(parameter)) {
      Segments segments(state_.weights().slot(parameter).dtype);
      const auto& entries = state_.weights().layout.entries();
      for (int entry = 0; entry < entries.size(); ++entry) {
        if (entries[entry].parameter == parameter)
          state_.add_runs(segments, entry, graph_.parameters[parameter].rule, {});
      }
      if (engine_.queue() == nullptr) {
        cpu::reconcile(segments);
      } else {
        const auto pieces = engine_.queue()->prepare(segments, nullptr, 0, {});
        pieces->reconcile();
        engine_.queue()->wait();
      }
    }
    return state_.master(parameter);
  }

  // A run is `begin`, what the graph asks for, and `end`.

  void begin(double weight, bool is_last) {
    ledger_.begin(weight, is_last, progress_.loss_scale);
    rules_.validate();
    for (Members& group : groups_) {
      if (group.swept)
        group.swept->set_step({&rules_.rule(group.cohort.rule), rules_.rate_scale(), progress_.updates + 1,
                               ledger_.so_far(), clip_});
    }
  }

  [[nodiscard]] const StepLedger& ledger() const { return ledger_; }
  /// A device decides by itself, and the host learns of it at the end.
  [[nodiscard]] bool may_have_updated() const {
    return engine_.queue() != nullptr ? ledger_.is_last() : has_updated();
  }

  void all_reduce(int group, Group along, bool takes_part) const {
    const DType dtype = groups_[group].cohort.segments.dtype();
    for (const auto& [offset, count] : groups_[group].runs) {
      engine_.all_reduce(along, state_.gradients().buffers[dtype].data() + offset * size_of(dtype),
                         takes_part ? count : 0, dtype, Reduction::sum);
    }
  }

  /// Of the group's gradients that are cut by the axes in `shards`.
  void square_norm(int group, unsigned shards, double* out) const {
    if (!ledger_.is_last()) return engine_.fill(dense_view(out, DType::f64, {}), 0);
    if (engine_.queue() != nullptr) return groups_[group].summed.at(shards)->square_norm(out);
    *out = cpu::square_norm(groups_[group].by_shards.at(shards), engine_.executor());
  }

  /// Every rank calls it, whether or not it holds any of this group.
  void update(int group, const BatchOutcome& outcome) {
    if (!ledger_.is_last()) return;
    Members& members = groups_[group];
    const auto complete = [&](void* totals) {
      if (members.is_everywhere) return;
      engine_.all_reduce({1, engine_.ranks()->size()}, totals, 2 * std::ssize(members.cohort.totals),
                         DType::f64, Reduction::sum);
    };
    if (members.swept) {
      if (!members.cohort.totals.empty()) complete(members.swept->measure(ledger_.heeded(outcome)));
      return members.swept->update(ledger_.heeded(outcome));
    }
    ledger_.decide(outcome);
    if (!has_updated()) return;
    rules_.apply(members.cohort, progress_.updates + 1,
                 ledger_.decision().unscale * clip_factor(ledger_.decision().norm, clip_), engine_.executor(),
                 [&](std::span<Norms> totals) {
                   for (const int tensor : members.copies) totals[static_cast<std::size_t>(tensor)] = {};
                   complete(totals.data());
                 });
  }

  StepResult end(const BatchOutcome& outcome) {
    const StepResult result = ledger_.end(outcome);
    if (!ledger_.is_last() || !ledger_.any_counts(outcome)) return result;
    if (has_updated()) state_.weights().have_changed();
    progress_.updates += has_updated() ? 1 : 0;
    if (scales_loss_) adapt_scale();
    return result;
  }

 private:
  // As in PyTorch's GradScaler.
  static constexpr double first_scale = 0x1p16;
  static constexpr Index growth_interval = 2000;
  static constexpr double least_scale = 0x1p-16;

  struct Members {
    Cohort cohort;
    std::vector<std::pair<Index, Index>> runs;  // of gradients, as many on every rank
    std::map<unsigned, Segments> by_shards;
    std::vector<int> copies;  // the tensors whose piece another rank counts in a norm
    bool is_everywhere = true;
    // On an accelerator:
    std::shared_ptr<DeviceSegments> swept;
    std::map<unsigned, std::shared_ptr<DeviceSegments>> summed;
  };

  [[nodiscard]] bool has_updated() const { return ledger_.decision().updates; }

  void adapt_scale() {
    if (has_updated() && ++progress_.steady_steps < growth_interval) return;
    progress_.loss_scale = std::max(progress_.loss_scale * (has_updated() ? 2 : 0.5), least_scale);
    progress_.steady_steps = 0;
  }

  void list_groups() {
    groups_ = {};
    const Store& gradients = state_.gradients();
    PerDType<int> previous;  // the group of the last gradient in each buffer
    previous.fill(none);
    for (int entry = 0; entry < gradients.layout.entries().size(); ++entry) {
      const auto [index, offset] = gradients.layout.entries()[entry];
      const Argument& parameter = graph_.parameters[index];
      if (parameter.group == none) continue;
      while (groups_.size() <= parameter.group) groups_.add(Members());
      Members& group = groups_[parameter.group];
      if (std::exchange(previous[parameter.dtype], parameter.group) != parameter.group)
        group.runs.emplace_back(offset, 0);
      const Index count = gradients.slot(index).padded_count();
      group.runs.back().second += count;
      group.by_shards.try_emplace(parameter.shards, parameter.dtype)
          .first->second.add(
              {.gradients = gradients.buffers[parameter.dtype].data() + offset * size_of(parameter.dtype),
               .count = count});
      add_to_sweep(group, entry, index);
    }
    for (Members& group : groups_) {
      const Cohort& cohort = group.cohort;
      group.cohort.measured.resize(cohort.segments.all().size());
      if (group.is_everywhere) group.copies.clear();
      Queue* const queue = engine_.queue();
      if (queue == nullptr) continue;
      group.swept =
          queue->prepare(cohort.segments, &rules_.rule(cohort.rule), cohort.totals.size(), group.copies);
      for (const auto& [shards, segments] : group.by_shards)
        group.summed[shards] = queue->prepare(segments, nullptr, 0, {});
    }
  }

  void add_to_sweep(Members& group, int entry, int index) const {
    const Argument& parameter = graph_.parameters[index];
    const RuleKind& kind = rules_.kind(parameter.rule);
    const Store& state = state_.of_rule(parameter.rule);
    Cohort& cohort = group.cohort;
    if (cohort.segments.all().empty()) {
      cohort.rule = parameter.rule;
      cohort.segments = Segments(state_.weights().slot(index).dtype,
                                 kind.state.empty() ? 0 : state.layout.elements(parameter.dtype));
    }
    const Slot& slot = state.slot(index);
    const int tensor = kind.is_layerwise ? static_cast<int>(cohort.totals.size()) : none;
    if (kind.is_layerwise) cohort.totals.emplace_back();
    if (kind.is_layerwise && !slot.is_first_copy) group.copies.push_back(tensor);
    group.is_everywhere = group.is_everywhere && slot.is_everywhere;
    const bool decay = slot.is_matrix() && !exempt_[static_cast<std::size_t>(index)];
    state_.add_runs(cohort.segments, entry, parameter.rule,
                    {.lag = progress_.missed[index], .tensor = tensor, .decay = decay});
  }

  const Graph& graph_;
  const Rules& rules_;
  TrainingState state_;
  Engine& engine_;
  Index generation_ = 0;
  double clip_;
  bool scales_loss_;
  std::vector<bool> exempt_;  // from weight decay
  Progress progress_;
  Table<Members> groups_;
  StepLedger ledger_;
};

}  // namespace tgraph::detail
