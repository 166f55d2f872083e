// Runs the passes of a tile loop at once. A worker takes a pass through all its nodes, in its own lane of the
// loop's room. Shares are added to a total in the order of the passes, so the result is that of one worker.
#pragma once

#include <atomic>
#include <exception>
#include <tgraph/core/waiting.hpp>
#include <tgraph/run/cursor.hpp>
#include <tgraph/run/stopwatch.hpp>

namespace tgraph::detail {

class Lanes {
 public:
  Lanes(const Lowered& plan, const Schedule& schedule, const Store& weights, const Run& run,
        Executor& executor)
      : schedule_(schedule), graph_(plan.graph()), executor_(executor), loops_(graph_.scopes.size()) {
    for (const Id loop : plan.loops()) {
      if (!graph_.scopes[loop].tiles) continue;
      loops_[loop].lanes = std::min(plan.lanes(loop), executor.workers());
      while (std::ssize(lanes_) < loops_[loop].lanes)
        lanes_.push_back(
            std::make_unique<Lane>(schedule, plan.ranges(), weights, run, static_cast<int>(lanes_.size())));
      for (Id id = plan.storage().spans().first[loop]; id <= plan.storage().spans().last[loop]; ++id) {
        if (is_computed(graph_[id].op->role) && plan.ranges().bytes(graph_[id]) >= divisible_bytes)
          loops_[loop].is_divisible = true;
      }
    }
    if (!lanes_.empty()) turns_ = std::vector<Turn>(static_cast<std::size_t>(graph_.size()));
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op->role == Role::total) loops_[graph_[id].at.loop].totals.add(id);
    }
  }

  /// Runs the first passes, and returns their number. The others are too few to occupy the workers, who do
  /// better to share each of their kernels. Throws the error of the first pass that has one.
  Index run(Id loop, const Ranges& ranges) {
    const Index all = ranges.passes(graph_, loop);
    const Index rest = all % executor_.workers();
    const bool leaves_rest = rest == 1 || (loops_[loop].is_divisible && 2 * rest <= executor_.workers());
    const Index passes = leaves_rest ? all - rest : all;
    busy_ = std::min<Index>(passes, loops_[loop].lanes);
    for (const Id total : loops_[loop].totals) turn(total) = 0;
    drawn_.value = 0;
    failed_.value = passes;
    executor_.for_each(busy_, [&](Index number, int) {
      Lane& lane = *lanes_[static_cast<std::size_t>(number)];
      lane.cursor.ranges().follow(ranges);
      run_passes(lane, loop);
    });
    for (Index number = 0; failed_.value < passes && number < busy_; ++number) {
      const Lane& lane = *lanes_[static_cast<std::size_t>(number)];
      if (lane.error && lane.pass == failed_.value) std::rethrow_exception(lane.error);
    }
    return passes;
  }

  /// Calls `visit(stopwatch, number)` for each lane.
  void for_each_stopwatch(const auto& visit) {
    for (int number = 0; const auto& lane : lanes_) visit(lane->stopwatch, ++number);
  }

 private:
  static constexpr Index divisible_bytes = 256 << 10;

  struct Plan {
    int lanes = 0;
    bool is_divisible = false;  // a pass has kernels that are large enough for several workers
    Table<Id> totals;
  };

  struct Turn {
    std::atomic<Index> value = 0;
    std::byte apart[alignment - sizeof value] = {};  // from the next one's cache line
  };

  struct Lane {
    Lane(const Schedule& schedule, const Ranges& ranges, const Store& weights, const Run& run, int number)
        : cursor(schedule, ranges, weights, run, engine, number) {}

    TeamExecutor alone{1};
    Engine engine{alone, nullptr};
    Cursor cursor;
    Stopwatch stopwatch;
    Index pass = 0;
    std::exception_ptr error;
  };

  /// The pass whose share the total takes next.
  std::atomic<Index>& turn(Id total) { return turns_[static_cast<std::size_t>(total)].value; }

  // Passes are drawn in order, so a worker only ever waits for one that is running.
  void run_passes(Lane& lane, Id loop) noexcept {
    lane.error = nullptr;
    try {
      while (!executor_.is_stopped() &&
             (lane.pass = drawn_.value.fetch_add(1, std::memory_order_relaxed)) < failed_.value) {
        lane.cursor.ranges().set_pass(graph_, loop, lane.pass);
        run_scope(lane, loop);
      }
    } catch (...) {
      lane.error = std::current_exception();
      for (Index first = failed_.value;
           lane.pass < first && !failed_.value.compare_exchange_weak(first, lane.pass);) {
      }
      waiters_.wake();
    }
  }

  void run_scope(Lane& lane, Id scope) {
    const auto run_node = [&](Id id) {
      lane.stopwatch.time(id, graph_[id], busy_, [&] {
        lane.cursor.execute(id);
        for (const Id exit : schedule_.steps[id].exits) {
          const bool is_shared = graph_[exit].op->role == Role::total && graph_.scopes[scope].tiles;
          is_shared ? add_in_turn(lane, exit) : lane.cursor.leave(exit);
        }
      });
    };
    schedule_.walk(scope, run_node, [&](Id loop) {
      Ranges& ranges = lane.cursor.ranges();
      for (Index pass = 0, passes = ranges.passes(graph_, loop); pass < passes; ++pass) {
        ranges.set_pass(graph_, loop, pass);
        run_scope(lane, loop);
      }
    });
  }

  void add_in_turn(Lane& lane, Id total) {
    waiters_.wait([&] { return turn(total) == lane.pass || failed_.value < lane.pass; });
    if (turn(total) != lane.pass) return;
    lane.cursor.leave(total);
    turn(total) = lane.pass + 1;
    waiters_.wake();
  }

  const Schedule& schedule_;
  const Graph& graph_;
  Executor& executor_;
  Table<Plan> loops_;  // by scope
  std::vector<std::unique_ptr<Lane>> lanes_;
  Index busy_ = 0;           // of them, in this loop
  std::vector<Turn> turns_;  // by node
  Turn drawn_;               // the next pass to run
  Turn failed_;              // the first pass that threw, or else their number
  Waiters waiters_;          // for a turn
};

}  // namespace tgraph::detail
