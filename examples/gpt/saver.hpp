// Saves a run without ever putting a diverged model in the place of a good one. A step's loss is that of the
// weights before it, so a save is written first, and takes its place only when the next loss has vouched for
// it.
#pragma once

#include <cmath>
#include <iostream>
#include <tgraph/io/checkpoint.hpp>

#include "saved_run.hpp"
#include "weights.hpp"

namespace gpt {

/// Every rank has one, and its calls are collective. Only the first has a destination.
class Saver {
 public:
  Saver(const std::string& folder, const Config& config, Destination* destination,
        tgraph::Communicator& ranks)
      : folder_(folder),
        config_(config),
        destination_(destination),
        ranks_(ranks),
        replaces_(ranks.any(destination != nullptr && destination->holds_weights())) {}

  void stage(auto& trainer, const Parameters& masters, const SavedRun& run) {
    using namespace tgraph::detail;
    stage_weights(files_.emplace(), masters, config_, destination_, ranks_);
    CheckpointWriter(state_of(as_bound(BoundAccess::of(trainer)))).stage(*files_, folder_, run.notes());
    step_ = run.step;
  }

  /// Takes the loss of the weights as they were last staged, and of later ones. Returns why the staged save
  /// was dropped, if it was.
  std::string judge(double loss) {
    if (!most_loss_) most_loss_ = margin * std::max(std::log(static_cast<double>(config_.vocab)), loss);
    if (!files_) return "";
    if (std::isfinite(loss) && (!replaces_ || loss <= *most_loss_)) {
      commit();
      return "";
    }
    files_.reset();
    return tgraph::detail::text("training diverged: the loss after step ", step_, " is ", loss,
                                ", so nothing was saved", replaces_ ? ", and the last save stays" : "",
                                ". Try a lower --lr.");
  }

  void commit() {
    tgraph::detail::run_together(&ranks_, [&] {
      if (destination_ != nullptr) destination_->commit(*files_);
    });
    files_.reset();
    replaces_ = true;
    if (destination_ != nullptr)
      std::cout << "saved to " << folder_ << " at step " << step_ << '\n' << std::flush;
  }

 private:
  /// A model has diverged if its loss is this many times both that of guessing and the first of this run.
  static constexpr double margin = 1.5;

  std::string folder_;
  const Config& config_;
  Destination* destination_;
  tgraph::Communicator& ranks_;
  bool replaces_;
  std::optional<double> most_loss_;
  std::optional<tgraph::detail::StagedFiles> files_;
  Index step_ = 0;
};

}  // namespace gpt
