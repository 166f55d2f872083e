// One rank's part in `train`: the steps, and saving and resuming them. Rank 0 reports.
#pragma once

#include <common/optimizers.hpp>
#include <iostream>

#include "interrupt.hpp"
#include "pictures.hpp"
#include "saver.hpp"
#include "setup.hpp"
#include "sources.hpp"

namespace gpt {

template <class Model>
tg::Weights<Model> load_weights(const Flags& flags, const Config& config, const tg::Options& options) {
  auto weights = tg::weights_for<lm::loss<Model>>(options);
  if (!flags.resume) initialize(weights, flags, config, options.communicator);
  return weights;
}

using common::optimizer_for;

template <class Model>
class Training {
  static constexpr auto loss = lm::loss<Model>;

 public:
  /// `flags.steps` is set. Only the first rank has a `destination`, and only with --save.
  Training(const Flags& flags, const Config& config, const Data& data, const tgraph::Options& options,
           tg::Budget held_out_budget, lm::Destination* destination)
      : flags_(flags),
        batches_(data.batches),
        held_out_(data.held_out),
        ranks_(*options.communicator),
        weights_(load_weights<Model>(flags, config, options)),
        trainer_(tgraph::bind<loss>(weights_, optimizer_for(flags), options)),
        steps_(flags.steps.value_or(0)),
        run_{0, 0, flags.seed, flags.processes, batches_.fingerprint(), settings_of(flags)} {
    if (flags.resume) {
      resume();
    } else if (options.dtype != tgraph::DType::f32 && flags.lora == 0) {
      initialize({weights_, trainer_}, flags, config, &ranks_);  // with the bits that the weights have lost
    }
    if (flags.save) saver_.emplace(flags, config, batches_, trainer_, weights_, destination, ranks_);
    if (!held_out_) return;
    tg::Options own = options;
    own.sizes = config.options(held_out_->rows(), held_out_->length()).sizes;
    own.budget = held_out_budget;
    own.total_budget = {};
    evaluator_.emplace(weights_, own);
  }

  void run() {
    const bool speaks = ranks_.rank() == 0;
    if (saver_) catch_interrupts();
    start_pictures(flags_, trainer_, speaks);
    if (speaks) report_.emplace(flags_, trainer_.plan(), steps_, run_.step);
    if (held_out_) {
      const double first = held_out_loss();
      if (report_) report_->print_held_out(first);
    }
    while (run_.step < steps_) {
      step();
      if (!saver_) continue;
      if (ranks_.any(caught_signal != 0 || (speaks && !report_->failure().empty()))) break;
      if (flags_.save_every > 0 && run_.step % flags_.save_every == 0 && run_.step < steps_)
        saver_->save(run_, false);
    }
    const tgraph::Profile profile = stop_pictures(flags_, trainer_);
    if (saver_) saver_->save(run_, true);
    if (!speaks) return;
    if (!report_->failure().empty() && caught_signal == 0) fail(report_->failure());
    write_profile(flags_, profile);
  }

 private:
  // More than loss scaling needs to come down from where it starts.
  static constexpr Index most_skips = 40;

  tgraph::Notes load() {
    try {
      return tgraph::load_checkpoint(flags_.model, trainer_);
    } catch (const tgraph::Error& error) {
      const Settings saved = SavedRun::in(flags_.model).settings;
      if (!saved.contains("--optimizer") || saved.at("--optimizer") == flags_.optimizer) throw;
      fail("--optimizer is ", flags_.optimizer, ", but the saved run has the state of ",
           saved.at("--optimizer"), ". To change it, start anew with --model (", error.what(), ")");
    }
  }

  void resume() {
    const SavedRun saved = SavedRun::from_notes(load(), flags_.model);
    run_.step = saved.step;
    run_.batches = saved.batches;
    if (run_.step > steps_) {
      fail("the checkpoint in ", flags_.model, " is at step ", run_.step, ", past --steps ", steps_,
           ", which counts from the start of the first run.");
    }
    if (ranks_.rank() != 0) return;
    if (!saved.data.empty() && saved.data != run_.data)
      std::cout << "changed: the data of "
                << (flags_.text   ? "--text"
                    : flags_.chat ? "--chat"
                                  : "--batches")
                << " is not that of the saved run\n";
    if (run_.step == steps_)
      std::cout << "the saved run has taken all its " << steps_ << " steps: give a larger --steps to go on\n";
  }

  double held_out_loss() {
    double total = 0, labels = 0;
    for (Index i = 0; held_out_ && evaluator_ && i < held_out_->count(); ++i) {
      const TokenBatch batch = (*held_out_)[i];
      const auto count = static_cast<double>(batch.counted());
      total += count * (*evaluator_)(batch.tokens, batch.labels, batch.positions)();
      labels += count;
    }
    return total / labels;
  }

  void step() {
    const double factor = common::rate_factor(flags_, run_.step + 1, steps_);
    trainer_.optimizer().scale_rates(factor);
    std::vector<TokenBatch> batches;
    batches.reserve(static_cast<std::size_t>(flags_.accumulate));
    for (Index i = 0; i < flags_.accumulate; ++i)
      batches.push_back(batches_.sample(run_.batches++, run_.seed));
    // Weighting by labels gives the loss and the gradient of all the batches as one.
    const auto weight = [](const TokenBatch& batch) { return static_cast<double>(batch.counted()); };
    for (const TokenBatch& batch : std::span(batches).first(batches.size() - 1))
      trainer_.accumulate(batch.tokens, batch.labels, batch.positions, weight(batch));
    const TokenBatch& last = batches.back();
    const tgraph::StepResult result = trainer_.step(last.tokens, last.labels, last.positions, weight(last));
    ++run_.step;

    if (std::ranges::any_of(batches, &TokenBatch::counted)) {
      if (skips_ == 0) first_skip_ = run_.step;
      skips_ = result.skipped ? skips_ + 1 : 0;
    }
    Report::Update update{result.grad_norm, factor * flags_.lr, result.skipped};
    if (held_out_ && (run_.step % flags_.eval_every == 0 || run_.step == steps_))
      update.held_out = [this] { return held_out_loss(); };
    if (report_) {
      report_->step(batches, result.loss, update);
    } else if (update.held_out) {
      update.held_out();  // which is collective
    }
    if (skips_ == most_skips) {
      fail("training diverged: the gradient has not been finite since step ", first_skip_,
           ". Try a lower --lr.");
    }
  }

  const Flags& flags_;
  const Batches& batches_;
  const std::optional<Batches>& held_out_;
  tgraph::Communicator& ranks_;
  tg::Weights<Model> weights_;
  tgraph::Trainer<loss> trainer_;
  std::optional<tg::Program<loss>> evaluator_;  // with no dropout
  Index steps_;
  SavedRun run_;
  std::optional<Saver<Model>> saver_;
  std::optional<Report> report_;
  Index skips_ = 0, first_skip_ = 0;
};

}  // namespace gpt
