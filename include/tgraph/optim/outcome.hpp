// Whether a step updates, and by what its gradients are multiplied. A device decides that in the middle of a
// run and the host at its end, by these same lines.
#pragma once

#include <limits>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail {

constexpr bool is_finite(double x) {
  return x >= std::numeric_limits<double>::lowest() && x <= std::numeric_limits<double>::max();
}

/// Where a scalar result of either floating type lies, if there is one.
struct ScalarResult {
  const f32* single = nullptr;
  const f64* wide = nullptr;

  [[nodiscard]] constexpr double value_or(double absent) const {
    return single != nullptr ? double{*single} : wide != nullptr ? *wide : absent;
  }
};

/// What the run of one micro-batch has found.
struct BatchOutcome {
  const double* square_norm = nullptr;  // of the gradients of the whole step, after its last batch
  ScalarResult loss = {}, labels = {};

  /// A loss that is not finite has another cause than a lack of labels.
  [[nodiscard]] constexpr bool is_empty() const {
    return labels.value_or(1) == 0 && is_finite(loss.value_or(0));
  }
};

struct StepDecision {
  double unscale = 1;
  double norm = 0;
  bool updates = false;
};

/// What the host knows of a step before its last batch has run.
struct StepSoFar {
  // What turns the sum of the batches' gradients into their mean, if the last one counts and if it is empty.
  // With no batch that counts, it is infinite.
  double unscale = 1, unscale_if_empty = 1;
  double loss = 0;  // of the earlier batches

  /// `root` is that of the outcome's squared norm.
  [[nodiscard]] constexpr StepDecision decide(const BatchOutcome& last, double root) const {
    const double factor = last.is_empty() ? unscale_if_empty : unscale;
    const double norm = root * factor;
    return {factor, norm, is_finite(norm) && is_finite(loss) && is_finite(last.loss.value_or(0))};
  }
};

}  // namespace tgraph::detail
