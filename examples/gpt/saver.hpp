// Saves a run without putting a diverged model in the place of a good one. Losses of different batches say
// little about that, so all weights are tried on the same few.
#pragma once

#include <cmath>
#include <iostream>
#include <tgraph/lm/model.hpp>
#include <tgraph/lm/save.hpp>

#include "data.hpp"
#include "saved_run.hpp"

namespace gpt {

/// Every rank has one, and its calls are collective. Only the first has a destination.
template <class Model>
class Saver {
 public:
  /// The trainer has the weights that the run starts from.
  Saver(const Flags& flags, const Config& config, const Batches& batches,
        tg::Trainer<lm::loss<Model>>& trainer, tg::Weights<Model>& weights, lm::Destination* destination,
        tgraph::Communicator& ranks)
      : flags_(flags),
        config_(config),
        trainer_(trainer),
        weights_(weights),
        destination_(destination),
        ranks_(ranks),
        trial_(batches.trial()),
        best_loss_(trial_loss()),
        guards_(ranks.any(destination != nullptr && destination->holds_weights())) {}

  /// A diverged model on the way is passed over, since the run may recover. The last one is an Error.
  void save(const SavedRun& run, bool is_last) {
    const double loss = trial_loss();
    if (loss <= best_loss_ + margin) {
      write(run);
      best_loss_ = std::min(best_loss_, loss);
      guards_ = true;
      return;
    }
    const std::string cause =
        text("training diverged: by step ", run.step, " the loss has gone from ", best_loss_, " to ", loss);
    if (std::isfinite(loss) && !guards_) {
      if (destination_ != nullptr) std::cout << cause << ". Try a lower --lr.\n";
      return write(run);
    }
    const std::string message = text(cause, ", so nothing was saved to ", folder(), ". Try a lower --lr.");
    if (is_last) fail(message, std::isfinite(loss) ? set_aside(run) : "");
    if (destination_ != nullptr) std::cout << message << '\n';
  }

 private:
  /// Over the best loss that was saved or started from: a perplexity that is e times as large.
  static constexpr double margin = 1;

  /// A batch of weight 0 leaves no trace in the trainer.
  double trial_loss() {
    double total = 0, labels = 0;
    for (const TokenBatch& batch : trial_) {
      const auto count = static_cast<double>(batch.counted());
      total += count * trainer_.accumulate(batch.tokens, batch.labels, batch.positions, 0);
      labels += count;
    }
    return total / std::max(labels, 1.0);
  }

  [[nodiscard]] std::string folder() const {
    return destination_ != nullptr ? destination_->folder().string() : flags_.save.value_or("");
  }

  void write(const SavedRun& run) {
    lm::save(weights_, trainer_, config_, destination_, run.notes());
    if (destination_ != nullptr)
      std::cout << "saved to " << folder() << " at step " << run.step << '\n' << std::flush;
  }

  /// The judgement may be wrong, so the work is kept, in a new folder. Returns a sentence on that.
  std::string set_aside(const SavedRun& run) {
    try {
      tg::run_together(&ranks_, [&] {
        if (destination_ != nullptr) destination_->move_aside("-diverged");
      });
      write(run);
    } catch (const tgraph::Error& error) {
      return text(" The new weights could not be kept elsewhere: ", error.what());
    }
    return text(" The new weights are in ", folder(), ".");
  }

  const Flags& flags_;
  const Config& config_;
  tg::Trainer<lm::loss<Model>>& trainer_;
  tg::Weights<Model>& weights_;
  lm::Destination* destination_;
  tgraph::Communicator& ranks_;
  std::vector<TokenBatch> trial_;
  double best_loss_;
  bool guards_;  // the folder has weights that are not known to have diverged
};

}  // namespace gpt
