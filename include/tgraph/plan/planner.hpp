// Meets a memory budget. It finds the peak, tries the moves around it (a new loop, smaller chunks, a value
// made again), takes the one that frees most memory for its time, and repeats until the budget holds. Then
// it grows the chunks to the largest that fit.
#pragma once

#include <optional>
#include <tgraph/graph/print.hpp>
#include <tgraph/plan/budget.hpp>
#include <tgraph/plan/moves.hpp>
#include <tgraph/plan/phases.hpp>

namespace tgraph::detail {

/// The best move toward one level of memory.
class MoveSearch {
 public:
  /// `boldness` is a share of the plan's time that every move is charged. It keeps one that is free but
  /// tiny from going before one that does the job.
  constexpr MoveSearch(const Lowered& plan, Index level, double slowest, double boldness)
      : plan_(plan),
        level_(level),
        slowest_(slowest),
        boldness_(boldness),
        excess_(plan.excess(level)),
        seconds_(plan.seconds()),
        unsure_(unsure_searches(plan.graph())) {}

  constexpr void try_smaller_chunks(bool anywhere) {
    for (const Id loop : plan_.loops()) {
      const bool near = anywhere || plan_.graph().encloses(loop, plan_.graph()[plan_.peak_node()].scope);
      if (near && plan_.chunk(loop) > 1 && !plan_.graph().scopes[loop].by_hand) try_chunks(plan_, loop);
    }
  }

  constexpr void try_recomputing() {
    for_each_recomputation(plan_, [&](Graph graph) {
      if (unsure_searches(graph) > unsure_) return;
      Lowered trial(std::move(graph), plan_.target());
      if (is_best(trial)) best_ = std::move(trial);
    });
  }

  /// Returns the best score among them.
  constexpr double try_new_loops() {
    const Graph& graph = plan_.graph();
    const Flows flows(graph);
    double best = 0;
    for (const Region& region : regions_at_peak(plan_, flows)) {
      const Index grains = plan_.ranges().grains(graph, region.dim);
      Lowered trial(with_loop(graph, flows, region, grains), plan_.target());
      if (unsure_searches(trial.graph()) > unsure_) continue;
      best = std::max(best, try_chunks(std::move(trial), graph.scopes.size()));
    }
    return best;
  }

  [[nodiscard]] constexpr double best_score() const { return best_score_; }
  constexpr std::optional<Lowered> best() && { return std::move(best_); }

 private:
  /// The excess that the trial removes, for the time that it adds.
  [[nodiscard]] constexpr double score(const Lowered& trial) const {
    const double gain = excess_ - trial.excess(level_);
    if (gain <= excess_ / 1000) return 0;
    const double seconds = trial.seconds();

    return seconds > slowest_ ? 0 : gain / (std::max(seconds - seconds_, 0.0) + boldness_ * seconds_);
  }

  constexpr bool is_best(const Lowered& trial) {
    const double before = std::exchange(best_score_, std::max(best_score_, score(trial)));
    return best_score_ > before;
  }

  /// Halves the loop's chunks for as long as that scores better, and returns the score.
  constexpr double try_chunks(Lowered trial, Id loop) {
    Index chosen = 0;
    double chosen_score = 0;
    for (Index chunk = trial.chunk(loop), tries = 0; chunk > 1; ++tries) {
      chunk = ceil_div(chunk, 2);
      trial.set_chunk(loop, chunk);
      const double now = score(trial);
      if (now <= chosen_score && (chosen != 0 || tries >= 2)) break;
      if (now <= chosen_score) continue;
      chosen = chunk;
      chosen_score = now;
    }
    if (chosen_score <= best_score_) return chosen_score;
    trial.set_chunk(loop, chosen);
    best_ = std::move(trial);
    return best_score_ = chosen_score;
  }

  const Lowered& plan_;
  Index level_;
  double slowest_;
  double boldness_;
  double excess_;
  double seconds_;
  int unsure_;
  double best_score_ = 0;
  std::optional<Lowered> best_;
};

class Planner {
 public:
  constexpr explicit Planner(const Lowered& plain)
      : plain_(plain), slowest_(most_slowdown * plain.seconds() + 0.01) {}

  /// A plan within the budget, or else the smallest that it finds.
  [[nodiscard]] constexpr Lowered nearest(Index budget) const {
    Lowered plan = attempt(budget);
    if (plan.arena_bytes() > budget) plan = smallest();
    if (plan.arena_bytes() <= budget) grow(plan, budget);
    return plan;
  }

  /// Throws if it finds none.
  [[nodiscard]] Lowered within(Index budget) const {
    Lowered plan = nearest(budget);

    if (const Index least = plan.arena_bytes(); least > budget) {
      refuse_budget(budget, least, node_text(plan.graph(), plan.peak_node()));
    }
    return plan;
  }

  /// It does not depend on the budget, so the figure that an error gives is one that works.
  [[nodiscard]] constexpr Lowered smallest() const {
    Lowered best = plain_;
    // Returns whether the plan is enough of a gain to try again.
    const auto consider = [&](Lowered plan) {
      const Index least = best.arena_bytes(), bytes = plan.arena_bytes();
      if (bytes < least) best = std::move(plan);
      return bytes < least - least / 16;
    };
    // First in long strides from the start, then in short ones from the best so far.
    for (bool gains = true; gains;) gains = consider(attempt(best.arena_bytes() / 4));
    for (bool gains = true; gains;) {
      Lowered plan = best;
      const Index least = best.arena_bytes();
      shrink(plan, least - least / 8, bold);
      gains = consider(std::move(plan));
    }
    return best;
  }

 private:
  static constexpr double careful = 0.02;
  static constexpr double bold = 0.2;
  static constexpr double most_slowdown = 30;  // a plan that would take longer is no plan

  /// Makes moves until the plan fits, or until none helps. Returns whether it fits.
  constexpr bool shrink(Lowered& plan, Index budget, double boldness) const {
    Index level = budget;
    bool is_peak_stuck = false;
    double last_loop_score = std::numeric_limits<double>::infinity();
    for (int move = 0; move < 64 + plain_.graph().size() / 2; ++move) {
      if (plan.peak_bytes() <= budget) {
        const Index arena = plan.arena_bytes();
        if (arena <= budget) return true;
        // The layout leaves gaps, so the peak has to come lower than the budget.
        if (plan.peak_bytes() <= level)
          level = plan.peak_bytes() - std::max(std::min(arena - budget, plan.peak_bytes() / 16), alignment);
      }
      MoveSearch search(plan, level, slowest_, boldness);
      search.try_smaller_chunks(is_peak_stuck);
      search.try_recomputing();
      // Loops are dear to search for, and seldom score better than they did before a move of another kind.
      if (search.best_score() <= last_loop_score) last_loop_score = search.try_new_loops();
      std::optional<Lowered> best = std::move(search).best();
      if (best) {
        plan = std::move(*best);
      } else if (plan.peak_bytes() <= budget && level > budget / 2) {
        // The peak cannot come lower, but what stands beside it and leaves the gaps may.
        level -= level / 8 + 1;
        is_peak_stuck = true;
      } else {
        break;
      }
    }
    return plan.arena_bytes() <= budget;
  }

  // A loop can stand in the way of a wider one, and a value that has gone into a loop can no longer be made
  // again. So a second try begins by keeping nothing, and favours large moves.
  [[nodiscard]] constexpr Lowered attempt(Index budget) const {
    Lowered plan = plain_;
    if (shrink(plan, budget, careful)) return plan;
    Lowered other(unkept(plain_.graph(), kept_values(plain_.graph())), plain_.target());
    shrink(other, budget, bold);
    if (other.arena_bytes() < plan.arena_bytes()) plan = std::move(other);
    if (plan.arena_bytes() <= budget) return plan;
    // No single move parts the phases around a norm, since each but the last gains nothing.
    if (std::optional<Graph> parted = Phases(plain_.graph()).apart();
        parted && unsure_searches(*parted) <= unsure_searches(plain_.graph())) {
      Lowered last(std::move(*parted), plain_.target());
      shrink(last, budget, bold);
      if (last.arena_bytes() < plan.arena_bytes()) return last;
    }
    return plan;
  }

  /// Takes the fewest passes that fit, outer loops first.
  static constexpr void grow(Lowered& plan, Index budget) {
    for (const Id loop : plan.loops()) {
      if (plan.graph().scopes[loop].by_hand) continue;
      const Index grains = plan.grains(loop);
      Index fitting = plan.graph().scopes[loop].chunk;
      for (Index few = 1, many = ceil_div(grains, fitting); few < many;) {
        const Index passes = (few + many) / 2;
        plan.set_chunk(loop, ceil_div(grains, passes));
        if (plan.peak_bytes() <= budget && plan.arena_bytes() <= budget) {
          fitting = ceil_div(grains, passes);
          many = passes;
        } else {
          few = passes + 1;
        }
      }
      plan.set_chunk(loop, fitting);
    }
  }

  const Lowered& plain_;
  double slowest_;
};

}  // namespace tgraph::detail
