// What a training step tells.
#pragma once

namespace tgraph {

struct StepResult {
  double loss = 0;       // before the update
  double grad_norm = 0;  // before clipping
  /// The gradient was not finite, so every rank has left the weights and the optimizer's state alone.
  bool skipped = false;
};

}  // namespace tgraph
