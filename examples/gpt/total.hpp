// --total-budget: what a process needs besides its ranks' tensors, and the table of where the bytes go.
#pragma once

#include <functional>
#include <tgraph/bind/plan.hpp>
#include <tgraph/tensor/options.hpp>

#include "sources.hpp"

namespace gpt {

class TotalBudget {
 public:
  /// The command's plan, and that of the loss alone, for some options.
  using Planning = std::function<tg::Plan(const tg::Options&)>;

  /// Collective, unless `processes` is null.
  TotalBudget(const Flags& flags, const Config& config, const Data& data, tg::Communicator* processes,
              Planning plan, Planning plan_loss);

  /// Sets the options' total budget, or refuses the run. Returns the budget for held-out data.
  tg::Budget fit(tg::Options& options);

  /// For --dry-run, after `fit`.
  [[nodiscard]] std::string table(const tg::Options& options, const tg::Plan& plan) const;

 private:
  void choose_mesh(tg::Options& options) const;
  using Rows = std::vector<std::pair<std::string, Index>>;

  /// Of a process whose ranks each have that much.
  [[nodiscard]] Index whole(Index of_rank) const;
  [[nodiscard]] Rows parts_of(const tg::Plan& plan) const;
  [[nodiscard]] Rows roundings_of(const tg::Plan& smallest, tg::Options options) const;
  [[nodiscard]] tg::Options without_ranks(tg::Options options, tg::Budget total) const;
  [[nodiscard]] std::optional<tg::Plan> attempt(tg::Options& options) const;
  [[noreturn]] void refuse(const tg::Options& options) const;

  const Flags& flags_;
  const Config& config_;
  const Data& data_;
  Planning plan_, plan_loss_;
  Index threads_;  // the ranks in this process
  Index total_ = 0;
  Index reserve_;       // of the process
  Index tokenizing_;    // its peak before any tensor exists
  Index held_out_ = 0;  // a rank's arena for that
};

}  // namespace gpt
