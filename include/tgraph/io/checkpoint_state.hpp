// All that a checkpoint holds of a run, as one list whether a trainer or a standalone optimizer keeps it.
#pragma once

#include <tgraph/bind/bound.hpp>
#include <tgraph/train/standalone.hpp>

namespace tgraph::detail {

/// Its pieces show the run's own memory. The numbers are copies.
struct RunState {
  struct Parameter {
    std::string name;
    HeldPiece weight;
    std::optional<HeldPiece> master = {};
    bool is_trained = true;
    std::vector<std::pair<std::string, HeldPiece>> state = {};  // by the names of a checkpoint
  };

  Rules& rules;
  Communicator* ranks = nullptr;
  std::vector<Parameter> parameters = {};
  Progress progress = {};
  bool scales_loss = false;
  RandomState random = {};
  /// The state arguments of a model, in their order: the graph's inputs that they are, and their keeper.
  std::vector<int> carried_inputs = {};
  Bound* bound = nullptr;
};

inline std::string state_name(const std::string& parameter, std::string_view value) {
  return text("state/", parameter, "/", value);
}

inline Slot whole_slot(const RawView& dense) {
  Slot slot;
  slot.dtype = dense.dtype;
  slot.global = slot.sizes = slot.offsets = dense.sizes;
  slot.strides = dense.strides;
  std::ranges::fill(slot.offsets, 0);
  return slot;
}

/// Memory of the host that every rank has whole. `stamp` must outlive the result.
inline HeldPiece whole_piece(const RawView& dense, Stamp& stamp) {
  return {whole_slot(dense), dense.data, stamp, nullptr};
}

inline RunState state_of(Bound& bound) {
  const Updater& updater = bound.updater();
  RunState run{.rules = bound.rules(),
               .ranks = bound.ranks(),
               .progress = updater.progress(),
               .scales_loss = updater.scales_loss(),
               .random = bound.random_state(),
               .bound = &bound};
  for (int i = 0; i < bound.graph().parameters.size(); ++i) {
    const Argument& argument = bound.graph().parameters[i];
    RunState::Parameter parameter{bound.weights().names[static_cast<std::size_t>(i)],
                                  bound.weights().piece(i)};
    if (updater.state().has_master(i)) parameter.master = updater.master(i);
    parameter.is_trained = argument.group != none;
    if (parameter.is_trained) {
      const Store& store = updater.state().of_rule(argument.rule);
      for (const std::string_view value : bound.rules().kind(argument.rule).state)
        parameter.state.emplace_back(state_name(parameter.name, value),
                                     store.piece(i, std::ssize(parameter.state)));
    }
    run.parameters.push_back(std::move(parameter));
  }
  for (int i = 0; i < bound.graph().inputs.size(); ++i) {
    if (bound.graph().inputs[i].assigned != none) run.carried_inputs.push_back(i);
  }
  return run;
}

inline void resume(Bound& bound, const RunState& run) {
  bound.updater().resume(run.progress);
  bound.random_state() = run.random;
}

struct StandaloneAccess {
  /// Makes `parameters` those of the calls below.
  template <bool Writes>
  static Door::Pass enter(StandaloneOptimizer& optimizer, auto& parameters) {
    Door::Pass pass = optimizer.list<Writes>(parameters);
    optimizer.gradients_.assign(optimizer.weights_.size(), {});
    optimizer.prepare();
    return pass;
  }

  static RunState state_of(StandaloneOptimizer& optimizer, Stamp& stamp) {
    RunState run{.rules = optimizer.rules_};
    run.progress.updates = optimizer.steps_;
    for (std::size_t i = 0; i < optimizer.members_.size(); ++i) {
      const auto& member = optimizer.members_[i];
      const Cohort& cohort = optimizer.cohorts_[member.cohort];
      const Segment segment = optimizer.segment_of(i, member.weight.count);
      const DType dtype = cohort.segments.dtype();
      const auto piece = [&](std::byte* data, DType of) {
        return whole_piece(dense_view(data, of, {segment.count}), stamp);
      };
      RunState::Parameter parameter{optimizer.names_[i], piece(member.weight.data, member.weight.dtype)};
      if (segment.stored != nullptr && segment.weights != nullptr) {
        Segments alone(member.weight.dtype);
        alone.add(segment);
        cpu::reconcile(alone);
        parameter.master = piece(segment.weights, dtype);
      }
      const RuleKind& kind = optimizer.rules_.kind(cohort.rule);
      for (std::size_t s = 0; s < kind.state.size(); ++s) {
        const Index offset = static_cast<Index>(s) * cohort.segments.stride();
        parameter.state.emplace_back(
            state_name(parameter.name, kind.state[s]),
            cohort.segments.rounds()
                ? HeldPiece(whole_slot(dense_view(nullptr, dtype, {segment.count})), cohort.segments.small(),
                            member.offset + offset, kind.small_signs[s], stamp)
                : piece(segment.state + offset * size_of(dtype), dtype));
      }
      run.parameters.push_back(std::move(parameter));
      run.progress.missed.add(Index{member.lag});
    }
    return run;
  }

  static void resume(StandaloneOptimizer& optimizer, const RunState& run) {
    optimizer.steps_ = run.progress.updates;
    for (int i = 0; auto& member : optimizer.members_) member.lag = run.progress.missed[i++];
  }
};

}  // namespace tgraph::detail
