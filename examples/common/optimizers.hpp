// What the flags of `add_optimizer_flags` mean.
#pragma once

#include <tgraph/optimizer.hpp>

namespace common {

tgraph::Optimizer optimizer_for(const auto& flags) {
  const auto with_flags = [&](auto rule) {
    rule.lr = flags.lr;
    rule.weight_decay = flags.weight_decay.value_or(rule.weight_decay);
    return tgraph::Optimizer(rule);
  };
  const std::string& name = flags.optimizer;
  if (name == "sgd") return with_flags(tgraph::Sgd{});
  if (name == "momentum" || name == "nesterov")
    return with_flags(tgraph::Momentum{.nesterov = name == "nesterov"});
  if (name == "adam") return with_flags(tgraph::Adam{});
  if (name == "adamw8") return with_flags(tgraph::AdamW8{});
  if (name == "amsgrad") return with_flags(tgraph::AmsGrad{});
  if (name == "rmsprop") return with_flags(tgraph::RmsProp{});
  if (name == "adagrad") return with_flags(tgraph::Adagrad{});
  if (name == "lion") return with_flags(tgraph::Lion{});
  if (name == "lamb") return with_flags(tgraph::Lamb{});
  return with_flags(tgraph::AdamW{});
}

/// `step` counts from 1.
double rate_factor(const auto& flags, tgraph::Index step, tgraph::Index steps) {
  return flags.schedule == "cosine" ? tgraph::cosine_schedule(step, flags.warmup, steps)
                                    : tgraph::warmup_schedule(step, flags.warmup);
}

}  // namespace common
