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
    for (const std::string& name : parameter_names(graph)) draws_.add(first_draw(name));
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
    if (graph_.early != Early::never && !is_last && weight > 0)
      fail(
          "tgraph::Trainer::accumulate: to fit total_budget, this trainer keeps no gradients from batch to "
          "batch. Give step one larger batch, or bind with keep_gradients.");
    ledger_.begin(weight, is_last, progress_.loss_scale);
    rules_.validate();
    is_second_pass_ = has_begun_updates_ = false;
    for (Members& group : groups_) {
      for (auto& [shards, sum] : group.early_squares) sum = 0;
      if (group.swept)
        group.swept->set_step({&rules_.rule(group.cohort.rule), rules_.rate_scale(), progress_.updates + 1,
                               ledger_.so_far(), clip_});
    }
  }

  [[nodiscard]] const StepLedger& ledger() const { return ledger_; }
  /// A device decides by itself, and the host learns of it at the end.
  [[nodiscard]] bool may_have_updated() const {
    return engine_.queue() != nullptr ? ledger_.is_last() : has_updated() || has_begun_updates_;
  }

  void all_reduce(int group, Group along, bool takes_part) const {
    if (!ledger_.is_last() || is_second_pass_) return;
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
    *out = cpu::square_norm(groups_[group].by_shards.at(shards), engine_.executor()) +
           groups_[group].early_squares.at(shards);
  }

  /// Returns whether the step updates.
  bool begin_second_pass(const BatchOutcome& outcome) {
    if (ledger_.is_last()) ledger_.decide(outcome);
    return is_second_pass_ = has_updated();
  }

  /// `gradient` has some adjacent layers of a parameter, and `number` says which of the stretches of that
  /// length they are. The outcome has no norm yet. Every rank calls it.
  void update_early(int index, Index number, const RawView& gradient, const BatchOutcome& outcome) {
    if (ledger_.discards()) return;
    const Argument& parameter = graph_.parameters[index];
    Members& members = list_early(index, number, gradient.sizes.size(), gradient.data);
    if (is_second_pass_) return sweep(members, gradient_scale());
    const double square = cpu::square_norm(members.by_shards.at(0), engine_.executor());
    groups_[parameter.group].early_squares.at(parameter.shards) += square;
    if (graph_.early != Early::at_once || !ledger_.counts(outcome) || !is_finite(outcome.loss.value_or(0)))
      return;
    has_begun_updates_ = true;
    state_.weights().have_changed();
    if (is_finite(square)) sweep(members, ledger_.so_far().unscale);
  }

  /// Every rank calls it, whether or not it holds any of this group.
  void update(int group, const BatchOutcome& outcome) {
    if (!ledger_.is_last()) return;
    Members& members = groups_[group];
    if (members.swept) {
      if (!members.cohort.totals.empty()) complete(members, members.swept->measure(ledger_.heeded(outcome)));
      return members.swept->update(ledger_.heeded(outcome));
    }
    ledger_.decide(outcome);
    if (has_updated()) sweep(members, gradient_scale());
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
    std::map<unsigned, double> early_squares;  // likewise, of the early gradients of this step so far
    std::vector<int> copies;                   // the tensors whose piece another rank counts in a norm
    bool is_everywhere = true, has_rule = false;
    bool is_staged = false;  // each stage has other tensors
    // On an accelerator:
    std::shared_ptr<DeviceSegments> swept;
    std::map<unsigned, std::shared_ptr<DeviceSegments>> summed;
  };

  /// Of a parameter that is updated early.
  struct EarlyParameter {
    Table<int> entries;
    Members members;  // the layers at hand
  };

  [[nodiscard]] bool has_updated() const { return ledger_.decision().updates; }

  [[nodiscard]] double gradient_scale() const {
    return ledger_.decision().unscale * clip_factor(ledger_.decision().norm, clip_);
  }

  /// Adds in the norms of the pieces that other ranks hold.
  void complete(const Members& members, void* totals) const {
    if (members.is_everywhere) return;
    engine_.all_reduce(members.is_staged ? engine_.stage() : Group{1, engine_.ranks()->size()}, totals,
                       2 * std::ssize(members.cohort.totals), DType::f64, Reduction::sum);
  }

  void sweep(Members& members, double scale) const {
    rules_.apply(members.cohort, progress_.updates + 1, scale, engine_.executor(),
                 [&](std::span<Norms> totals) {
                   for (const int tensor : members.copies) totals[static_cast<std::size_t>(tensor)] = {};
                   complete(members, totals.data());
                 });
  }

  void adapt_scale() {
    if (has_updated() && ++progress_.steady_steps < growth_interval) return;
    progress_.loss_scale = std::max(progress_.loss_scale * (has_updated() ? 2 : 0.5), least_scale);
    progress_.steady_steps = 0;
  }

  void list_groups() {
    groups_ = {};
    early_.assign(graph_.parameters.size(), {});
    const Store& gradients = state_.gradients();
    PerDType<int> previous;  // the group of the last gradient in each buffer
    previous.fill(none);
    for (int entry = 0; entry < gradients.layout.entries().size(); ++entry) {
      const auto [index, offset, layer] = gradients.layout.entries()[entry];
      const Argument& parameter = graph_.parameters[index];
      if (parameter.group == none) continue;
      while (groups_.size() <= parameter.group) groups_.add(Members());
      Members& group = groups_[parameter.group];
      Segments& summed = group.by_shards.try_emplace(parameter.shards, parameter.dtype).first->second;
      group.early_squares.try_emplace(parameter.shards);
      if (parameter.is_early) {
        early_[index].entries.add(entry);
        continue;
      }
      if (std::exchange(previous[parameter.dtype], parameter.group) != parameter.group)
        group.runs.emplace_back(offset, 0);
      const Index count = gradients.slot(index).padded_count();
      group.runs.back().second += count;
      const std::byte* const start =
          gradients.buffers[parameter.dtype].data() + offset * size_of(parameter.dtype);
      summed.add({.gradients = start, .count = count});
      add_to_sweep(group, entry, index, start);
    }
    // Once for the room that their lists need, so that no step allocates.
    for (const NodeRecord& node : graph_.nodes) {
      if (updates_early(node)) list_early(node.index(), 0, graph_[node.in[0]].shape.size(), nullptr);
    }
    for (Members& group : groups_) {
      const Cohort& cohort = group.cohort;
      settle(group);
      Queue* const queue = engine_.queue();
      if (queue == nullptr) continue;
      group.swept =
          queue->prepare(cohort.segments, &rules_.rule(cohort.rule), cohort.totals.size(), group.copies);
      for (const auto& [shards, segments] : group.by_shards)
        group.summed[shards] = queue->prepare(segments, nullptr, 0, {});
    }
  }

  static void settle(Members& members) {
    members.cohort.measured.resize(members.cohort.segments.all().size());
    if (members.is_everywhere) members.copies.clear();
  }

  /// For a gradient of `rank` dimensions; see `update_early`.
  Members& list_early(int index, Index number, int rank, const std::byte* gradient) {
    auto& [entries, members] = early_[index];
    const Slot& slot = state_.gradient_slot(index);
    const Index count = slot.count_from(slot.layers);
    Index layers = 1;
    for (int p = slot.sizes.size() - rank; p < slot.layers; ++p) layers *= slot.sizes[p];
    Segments& summed = members.by_shards.try_emplace(0, slot.dtype).first->second;
    summed.clear();
    summed.add({.gradients = gradient, .count = layers * count});
    members.cohort.segments.clear();
    members.cohort.totals.clear();
    members.copies.clear();
    for (Index k = 0; k < layers; ++k) {
      const int entry =
          entries[entries.size() - 1 - static_cast<int>(number * layers + k)];  // the last is first
      add_to_sweep(members, entry, index,
                   gradient == nullptr ? nullptr : gradient + k * count * size_of(slot.dtype));
    }
    settle(members);
    return members;
  }

  void add_to_sweep(Members& group, int entry, int index, const std::byte* gradient) const {
    const Argument& parameter = graph_.parameters[index];
    const RuleKind& kind = rules_.kind(parameter.rule);
    Cohort& cohort = group.cohort;
    if (!std::exchange(group.has_rule, true)) {
      cohort.rule = parameter.rule;
      group.is_staged = parameter.residence == Residence::layers;
      cohort.segments = state_.segments_for(index, parameter.rule, kind);
    }
    const Slot& slot = state_.of_rule(parameter.rule).slot(index);
    const int tensor = kind.is_layerwise ? static_cast<int>(cohort.totals.size()) : none;
    if (kind.is_layerwise) cohort.totals.emplace_back();
    if (kind.is_layerwise && !slot.is_first_copy) group.copies.push_back(tensor);
    group.is_everywhere = group.is_everywhere && slot.is_everywhere;
    const bool decay = slot.is_matrix() && !exempt_[static_cast<std::size_t>(index)];
    state_.add_runs(cohort.segments, entry, parameter.rule,
                    {.gradients = gradient,
                     .lag = progress_.missed[index],
                     .tensor = tensor,
                     .decay = decay,
                     .draw = draws_[index]});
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
  Table<EarlyParameter> early_;
  Table<std::uint32_t> draws_;  // by parameter, as those are
  bool is_second_pass_ = false, has_begun_updates_ = false;
  StepLedger ledger_;
};

}  // namespace tgraph::detail
