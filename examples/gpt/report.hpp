// What a run tells: its plan and progress on standard output, and the files of --plan and --log.
#pragma once

#include <chrono>
#include <fstream>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <tgraph/bind/plan.hpp>
#include <tgraph/run/profile.hpp>

#include "data.hpp"
#include "flags.hpp"

namespace gpt {

/// Refuses an output that would overwrite an input, a file of a model, or another output.
void check_outputs(const Flags& flags);

/// A line that says that the model starts from random weights; empty if its folder has weights.
std::string random_weights_notice(const Flags& flags);

/// Writes the file of --plan, if there is one.
void write_plan(const Flags& flags, const tgraph::Plan& plan);

/// For --profile and --trace.
void write_profile(const Flags& flags, const tgraph::Profile& profile);

/// The file of `generate --log`: each token's id and the time since the one before.
class TokenLog {
 public:
  explicit TokenLog(const Flags& flags);
  /// `more` has further numbers for its line.
  void add(i64 token, const std::map<std::string, Index>& more);

 private:
  std::optional<std::string> path_;
  std::ofstream file_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

class Report {
 public:
  /// Prints the plan, and starts the clock. A resumed run has `done` some of the steps, and its log goes on
  /// from there.
  Report(const Flags& flags, const tgraph::Plan& plan, Index steps, Index done = 0);

  struct Update {
    double grad_norm = 0;
    double lr = 0;
    bool skipped = false;
    /// Measures the loss on held-out data, if that is due. Its time is not the step's.
    std::function<double()> held_out = {};
  };

  /// Why the log or the standard output could not be written, if so. Only a run with --save hears of it here,
  /// so that it can save first. Any other gets an error from `step`.
  [[nodiscard]] const std::string& failure() const { return failure_; }

  /// Call it after each step. `update` is for training.
  void step(std::span<const TokenBatch> batches, double loss, const std::optional<Update>& update = {});

  /// Of the weights after the steps so far.
  void print_held_out(double loss);

  /// Prints the mean loss over all labels so far.
  void print_mean() const;

 private:
  using Clock = std::chrono::steady_clock;

  void write(std::span<const TokenBatch> batches, double loss, const std::optional<Update>& update,
             Clock::time_point now, std::optional<double> held_out);

  bool saves_;
  std::string failure_;
  std::optional<std::string> log_path_;
  std::ofstream log_;
  Index steps_;
  Index first_;  // of the steps that this run takes
  Index step_;
  double tokens_ = 0;
  double labels_ = 0;
  double total_loss_ = 0;
  Clock::time_point start_, last_step_, last_print_;
};

}  // namespace gpt
