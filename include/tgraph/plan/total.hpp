// Plans for a total budget. What the weights, the gradients and the optimizer leave of it is the arena's, and
// that is more where gradients are not kept. So each way to update gets a plan, and the fastest wins.
#pragma once

#include <functional>
#include <tgraph/optim/early.hpp>
#include <tgraph/plan/planner.hpp>

namespace tgraph::detail {

class TotalPlanner {
 public:
  struct Fitted {
    Lowered plan;
    Index limit = 0;  // of its arena
  };

  /// `held(graph)` is the bytes that a rank needs for it besides the arena.
  TotalPlanner(const Lowered& plain, std::function<Index(const Graph&)> held) : held_(std::move(held)) {
    ways_.push_back(plain);
  }

  void allow_early(Marks parameters, Early how) {
    allowed_ = std::move(parameters);
    how_ = how;
  }

  /// `budget` is for the arena alone, and it throws if that cannot be met. If `total` cannot, it returns the
  /// smallest plan.
  Fitted within(const Budget& budget, Index unchunked, Index total) {
    const Index limit =
        budget.is_least() ? Planner(ways_[0]).smallest().arena_bytes() : budget.limit(unchunked);
    const auto room_in = [&](const Lowered& way) { return std::min(limit, total - held_(way.graph())); };
    if (const Index room = room_in(ways_[0]); room == limit || ways_[0].arena_bytes() <= room)
      return {Planner(ways_[0]).within(room), room};
    add_early_ways();
    std::optional<Fitted> best;
    for (const Lowered& way : ways_) {
      const Index room = room_in(way);
      if (room <= 0 || (best && way.seconds() >= best->plan.seconds())) continue;
      Lowered plan = Planner(way).nearest(room);
      if (plan.arena_bytes() <= room && (!best || plan.seconds() < best->plan.seconds()))
        best = {std::move(plan), room};
    }
    return best ? std::move(*best) : smallest(limit);
  }

 private:
  // A second pass starts at the first early gradient, so the layers alone make a shorter one than all do.
  void add_early_ways() {
    int before = 0;
    for (const bool only_layers : {true, false}) {
      if (how_ == Early::never) return;
      EarlyUpdates early(ways_[0].graph());
      const int count = early.take(allowed_, only_layers);
      if (std::exchange(before, count) == count) continue;
      Lowered way(std::move(early).finish(how_), ways_[0].target());
      ways_.push_back(std::move(way));
    }
  }

  [[nodiscard]] Fitted smallest(Index limit) const {
    std::optional<Fitted> best;
    Index least = 0;
    for (const Lowered& way : ways_) {
      Lowered plan = Planner(way).smallest();
      const Index arena = plan.arena_bytes(), total = arena + held_(way.graph());
      if (arena > limit || (best && total >= least)) continue;
      best = {std::move(plan), arena};
      least = total;
    }
    return best ? std::move(*best) : Fitted{Planner(ways_[0]).within(limit), limit};
  }

  std::function<Index(const Graph&)> held_;
  std::vector<Lowered> ways_;  // the first keeps every gradient
  Marks allowed_;
  Early how_ = Early::never;
};

}  // namespace tgraph::detail
