// One rank's part in `train`: the steps, and saving and resuming them. Rank 0 reports.
#pragma once

#include <charconv>
#include <iostream>
#include <tgraph/io/checkpoint.hpp>

#include "interrupt.hpp"
#include "pictures.hpp"
#include "weights.hpp"

namespace gpt {

using Tokens = tgraph::TensorView<const i64, model::Batch, model::Seq>;

inline Tokens inputs_of(const Batch& batch) { return {{batch.rows, batch.length}, batch.inputs}; }
inline Tokens labels_of(const Batch& batch) { return {{batch.rows, batch.length}, batch.labels}; }

inline void initialize(const Parameters& parameters, const Flags& flags, const Config& config,
                       tgraph::Communicator* ranks) {
  const auto file = find_weights(flags.model);
  file ? read_weights(parameters, *file, config) : randomize(parameters, config, flags.seed);
  randomize_adapters(parameters, config, flags.seed);
  if (flags.adapter) merge_adapter(parameters, *flags.adapter, config, ranks);
}

template <auto Loss = model::loss>
auto load_weights(const Flags& flags, const Config& config, const tgraph::Options& options) {
  auto weights = tgraph::weights_for<Loss>(options);
  if (!flags.resume) initialize(weights, flags, config, options.communicator);
  return weights;
}

inline tgraph::Optimizer optimizer_for(const Flags& flags) {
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
  if (name == "amsgrad") return with_flags(tgraph::AmsGrad{});
  if (name == "rmsprop") return with_flags(tgraph::RmsProp{});
  if (name == "adagrad") return with_flags(tgraph::Adagrad{});
  if (name == "lion") return with_flags(tgraph::Lion{});
  if (name == "lamb") return with_flags(tgraph::Lamb{});
  return with_flags(tgraph::AdamW{});
}

template <auto Loss>
class Training {
 public:
  Training(const Flags& flags, const Config& config, const Batches& batches, const tgraph::Options& options)
      : flags_(flags),
        config_(config),
        batches_(batches),
        ranks_(*options.communicator),
        weights_(load_weights<Loss>(flags, config, options)),
        trainer_(tgraph::bind<Loss>(weights_, optimizer_for(flags), options)),
        masters_(weights_),
        steps_(flags.steps.value_or(tgraph::detail::ceil_div(batches.count(), flags.accumulate))),
        seed_(flags.seed) {
    masters_.at = [this](const std::string& name) { return trainer_.master(name); };
    if (flags.resume) {
      resume();
    } else if (options.dtype != tgraph::DType::f32) {
      initialize(masters_, flags, config, &ranks_);  // with the bits that the weights have lost
    }
  }

  void run() {
    std::optional<Report> report;
    if (flags_.save) catch_interrupts();
    start_pictures(flags_, trainer_, ranks_.rank() == 0);
    if (ranks_.rank() == 0) report.emplace(flags_, trainer_.plan(), steps_, step_);
    for (Index skips = 0; step_ < steps_;) {
      const double factor = flags_.schedule == "cosine"
                                ? tgraph::cosine_schedule(step_ + 1, flags_.warmup, steps_)
                                : tgraph::warmup_schedule(step_ + 1, flags_.warmup);
      trainer_.optimizer().scale_rates(factor);
      const std::vector<Batch> batches = draw();
      const tgraph::StepResult result = step(batches);
      if (report)
        report->step(batches, result.loss, {{result.grad_norm, factor * flags_.lr, result.skipped}});
      skips = result.skipped ? skips + 1 : 0;
      if (skips == most_skips) {
        tgraph::detail::fail("training diverged: the gradient has not been finite since step ",
                             step_ - skips + 1, ". Try a lower --lr.");
      }
      if (flags_.save && ranks_.any(caught_signal != 0)) break;
      if (flags_.save_every > 0 && step_ % flags_.save_every == 0 && step_ < steps_) save();
    }
    if (flags_.save) save();
    finish_pictures(flags_, trainer_, ranks_.rank() == 0);
  }

 private:
  // More than loss scaling needs to come down from where it starts.
  static constexpr Index most_skips = 40;

  void resume() {
    const tgraph::Notes notes = tgraph::load_checkpoint(flags_.model, trainer_);
    const auto read = [&](const std::string& key, auto& number) {
      const std::string value = notes.contains(key) ? notes.at(key) : "";
      if (std::from_chars(value.data(), value.data() + value.size(), number).ec != std::errc() ||
          value[0] == '-')
        tgraph::detail::fail("the checkpoint in ", flags_.model, " has no note of its ", key,
                             ", so gpt did not save it.");
    };
    read("step", step_);
    read("batches", drawn_);
    read("seed", seed_);
    if (step_ > steps_) {
      tgraph::detail::fail("the checkpoint in ", flags_.model, " is at step ", step_, ", past --steps ",
                           steps_, ", which counts from the start of the first run.");
    }
  }

  /// A batch with no labels has no loss, and is left out unless the step would then have none.
  std::vector<Batch> draw() {
    std::vector<Batch> batches;
    for (Index i = 1; i <= flags_.accumulate; ++i) {
      Batch batch = batches_.sample(drawn_++, seed_);
      if (batch.counted() > 0 || (i == flags_.accumulate && batches.empty()))
        batches.push_back(std::move(batch));
    }
    return batches;
  }

  /// Weighting by labels gives the loss and the gradient of all the batches as one.
  tgraph::StepResult step(const std::vector<Batch>& batches) {
    const auto weight = [](const Batch& batch) {
      return static_cast<double>(std::max<Index>(batch.counted(), 1));
    };
    for (const Batch& batch : std::span(batches).first(batches.size() - 1))
      trainer_.accumulate(inputs_of(batch), labels_of(batch), weight(batch));
    ++step_;
    return trainer_.step(inputs_of(batches.back()), labels_of(batches.back()), weight(batches.back()));
  }

  // The model's files are written before the checkpoint replaces the last one, and renamed after, so a full
  // disk changes neither. In a new folder they go first: without them, a checkpoint could not be resumed.
  void save() {
    tgraph::detail::StagedFiles files;
    stage_weights(files, masters_, config_, flags_.model, *flags_.save, ranks_);
    if (flags_.lora > 0 && ranks_.rank() == 0)
      stage_adapter_config(files, *flags_.save, flags_.model, flags_.lora, flags_.alpha());
    if (!std::filesystem::exists(std::filesystem::path(*flags_.save) / "config.json")) files.commit();
    tgraph::save_checkpoint(*flags_.save, trainer_,
                            {{"step", std::to_string(step_)},
                             {"batches", std::to_string(drawn_)},
                             {"seed", std::to_string(seed_)}});
    files.commit();
    if (ranks_.rank() == 0)
      std::cout << "saved to " << *flags_.save << " at step " << step_ << '\n' << std::flush;
  }

  const Flags& flags_;
  const Config& config_;
  const Batches& batches_;
  tgraph::Communicator& ranks_;
  decltype(tgraph::weights_for<Loss>({})) weights_;
  tgraph::Trainer<Loss> trainer_;
  Parameters masters_;
  Index steps_;
  // The place in the data.
  Index step_ = 0;
  Index drawn_ = 0;
  std::uint64_t seed_;
};

}  // namespace gpt
