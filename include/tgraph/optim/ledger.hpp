// A trainer's account of one step: its micro-batches, their weights and losses, and whether it updates.
#pragma once

#include <cmath>
#include <limits>
#include <tgraph/core/error.hpp>
#include <tgraph/optim/outcome.hpp>
#include <tgraph/optim/step_result.hpp>
#include <utility>

namespace tgraph::detail {

/// Each run lies between `begin` and `end`.
class StepLedger {
 public:
  /// Until `end` puts them back, the earlier micro-batches are lost: a run that fails may have added to them.
  void begin(double weight, bool is_last, double loss_scale = 1) {
    run_ = {std::exchange(batches_, {}), weight, loss_scale, is_last};
    if (!(weight >= 0 && is_finite(weight)))
      fail("tgraph::Trainer: a batch has the weight ", weight, "; it must be finite and at least 0.");
    if (run_.before.weight == 0 && weight > 0) run_.before.unit = weight;
  }

  [[nodiscard]] bool is_accumulating() const { return batches_.weight > 0; }
  /// What the loss is multiplied by before its gradient is taken.
  [[nodiscard]] double seed() const { return run_.loss_scale * run_.weight / run_.before.unit; }
  [[nodiscard]] bool adds() const { return run_.before.weight > 0; }
  /// A batch of weight 0 writes no gradient. Scaling that by 0 would not do: it is often 0 / 0.
  [[nodiscard]] bool discards() const { return run_.weight == 0; }
  /// Whether the batch has a part in its step.
  [[nodiscard]] bool counts(const BatchOutcome& outcome) const { return !discards() && !outcome.is_empty(); }
  /// Whether any batch of the step has.
  [[nodiscard]] bool any_counts(const BatchOutcome& outcome) const { return adds() || counts(outcome); }
  [[nodiscard]] bool is_last() const { return run_.is_last; }

  [[nodiscard]] StepSoFar so_far() const {
    const Batches& before = run_.before;
    const auto unscale = [&](double weight) {
      return weight == 0 ? std::numeric_limits<double>::infinity() : before.unit / (run_.loss_scale * weight);
    };
    return {unscale(before.weight + run_.weight), unscale(before.weight), before.loss};
  }
  /// What the step goes by. The loss of a batch of weight 0 may be anything.
  [[nodiscard]] BatchOutcome heeded(const BatchOutcome& outcome) const {
    return discards() ? BatchOutcome{outcome.square_norm} : outcome;
  }
  void decide(const BatchOutcome& outcome) {
    run_.decision = so_far().decide(heeded(outcome), std::sqrt(*outcome.square_norm));
  }
  [[nodiscard]] const StepDecision& decision() const { return run_.decision; }

  void require_results() const {
    if (!run_.has_ended) fail("tgraph: a trainer has results only after a batch that succeeds.");
  }
  /// What turns the stored gradients into those of the last step.
  [[nodiscard]] double gradient_scale() const {
    if (!run_.has_gradients)
      fail(
          "tgraph: a trainer has gradients only after a step in which a batch counts, and until the next "
          "batch.");
    return run_.decision.unscale;
  }

  StepResult end(const BatchOutcome& outcome) {
    run_.has_ended = true;
    const double loss = outcome.loss.value_or(0);
    Batches all = run_.before;
    if (counts(outcome)) {
      all.weight += run_.weight;
      all.loss = adds() ? all.loss + (loss - all.loss) * run_.weight / all.weight : loss;
    }
    if (!is_last()) {
      batches_ = all;
      return {loss};
    }
    if (!any_counts(outcome)) return {.skipped = true};
    decide(outcome);
    run_.has_gradients = true;
    return {all.loss, run_.decision.norm, !run_.decision.updates};
  }

 private:
  /// The micro-batches of a step so far.
  struct Batches {
    double weight = 0;
    double unit = 1;  // the first one's weight; dividing by it keeps gradients at their usual size
    double loss = 0;
  };
  struct Run {
    Batches before;
    double weight = 1;
    double loss_scale = 1;
    bool is_last = true;
    StepDecision decision = {};
    bool has_ended = false, has_gradients = false;
  };

  Batches batches_;
  Run run_;
};

}  // namespace tgraph::detail
