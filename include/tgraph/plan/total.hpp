// Plans for a total budget. What the weights, the gradients and the optimizer leave of it is the arena's, and
// that is more where gradients are not kept. So each way to update gets a plan, and the fastest wins.
#pragma once

#include <functional>
#include <tgraph/optim/early.hpp>
#include <tgraph/plan/planner.hpp>

namespace tgraph::detail {

/// Which updates are early.
enum class EarlyPart : std::uint8_t { as_needed, layers, all };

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

  void allow_early(Marks parameters, Early how, EarlyPart part) {
    allowed_ = std::move(parameters);
    how_ = how;
    if (part != EarlyPart::as_needed && add_early_way(part, 0) > 0) ways_.erase(ways_.begin());
    if (part != EarlyPart::as_needed) how_ = Early::never;
  }

  /// `budget` is for the arena alone, and it throws if that cannot be met. If `total` cannot, it returns the
  /// smallest plan.
  Fitted within(const Budget& budget, Index unchunked, Index total) {
    const Index limit =
        budget.is_least() ? Planner(ways_[0]).smallest().arena_bytes() : budget.limit(unchunked);
    const auto room_in = [&](const Lowered& way) { return std::min(limit, total - held_(way.graph())); };
    if (const Index room = room_in(ways_[0]); room == limit || ways_[0].arena_bytes() <= room)
      return {Planner(ways_[0]).within(room), room};
    // A second pass starts at the first early gradient, so the layers alone make a shorter one than all do.
    if (how_ != Early::never) add_early_way(EarlyPart::all, add_early_way(EarlyPart::layers, 0));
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
  /// Unless it has just the `known` number of early updates. Returns its number.
  int add_early_way(EarlyPart part, int known) {
    EarlyUpdates early(ways_[0].graph());
    const int count = early.take(allowed_, part == EarlyPart::layers);
    if (count == known) return count;
    Lowered way(std::move(early).finish(how_), ways_[0].target());
    ways_.push_back(std::move(way));
    return count;
  }

  [[nodiscard]] Fitted smallest(Index limit) const {
    std::optional<Fitted> best;
    Index least = 0;
    for (std::size_t left = ways_.size(); left > 0; --left) {
      const Lowered& way = ways_[left - 1];
      if (best && held_(way.graph()) > least) continue;
      Lowered plan = Planner(way).smallest();
      const Index arena = plan.arena_bytes(), total = arena + held_(way.graph());
      if (arena > limit || (best && total > least)) continue;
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
