// What a training step tells.
#pragma once

namespace tgraph {

struct StepResult {
  double loss = 0;       // before the update
  double grad_norm = 0;  // before clipping
  /// Every rank has left the weights and the optimizer's state alone: the loss or the gradient was not
  /// finite, or no batch had labels and a weight. In that last case both numbers are 0.
  bool skipped = false;
};

}  // namespace tgraph
