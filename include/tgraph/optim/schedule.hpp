// Factors for an optimizer's rates. Steps count from 1.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tgraph/core/dtype.hpp>

namespace tgraph {

/// Rises evenly, to 1 at step `warmup` and after.
inline double warmup_schedule(Index step, Index warmup) {
  return step < warmup ? static_cast<double>(step) / static_cast<double>(warmup) : 1;
}

/// The same rise, then half a cosine that would reach 0 at the step after `total`.
inline double cosine_schedule(Index step, Index warmup, Index total) {
  if (step <= warmup) return warmup_schedule(step, warmup);
  if (step > total) return 0;
  const double progress = static_cast<double>(step - 1 - warmup) / static_cast<double>(total - warmup);
  return (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace tgraph
