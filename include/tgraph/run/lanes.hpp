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
  Lanes(const Schedule& schedule, const Memories& memories, const Ranges& ranges, const Run& run,
        Executor& executor)
      : schedule_(schedule), graph_(schedule.graph), executor_(executor), loops_(graph_.scopes.size()) {
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      if (sums_passes(node)) loops_[node.at.loop].totals.add(id);
      const Id loop = graph_.tile_loop(node.scope);
      if (loop == none) continue;
      loops_[loop].lanes = static_cast<int>(std::min<Index>(ranges.passes(graph_, loop), executor.workers()));
      loops_[loop].is_divisible |= is_computed(node) && ranges.bytes(node) >= divisible_bytes;
      while (std::ssize(lanes_) < loops_[loop].lanes)
        lanes_.push_back(
            std::make_unique<Lane>(schedule, memories, ranges, run, static_cast<int>(lanes_.size())));
    }
    if (!lanes_.empty()) turns_ = std::vector<Turn>(static_cast<std::size_t>(graph_.size()));
  }

  /// Runs the first passes, and returns their number. The others are too few to occupy the workers, who do
  /// better to share each of their kernels. Throws the error of the first pass that has one.
  Index run(int head, const Cursor& outside) {
    const Id loop = schedule_.steps[head].scope;
    const Ranges& ranges = outside.ranges();
    const std::uint64_t epoch = graph_.scopes[loop].parent == top_scope ? outside.epoch() : 0;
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
      if (std::exchange(lane.followed, epoch) != epoch || epoch == 0) lane.cursor.reopen().follow(ranges);
      run_passes(lane, head);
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
    Lane(const Schedule& schedule, const Memories& memories, const Ranges& ranges, const Run& run, int number)
        : cursor(schedule, memories, ranges, run, engine, 0, number) {}

    TeamExecutor alone{1};
    Engine engine{alone, nullptr};
    Cursor cursor;
    Stopwatch stopwatch;
    Index pass = 0;
    std::uint64_t followed = 0;  // the epoch whose sizes it has, or 0 if they are those of a pass
    std::exception_ptr error;
  };

  /// The pass whose share the total takes next.
  std::atomic<Index>& turn(Id total) { return turns_[static_cast<std::size_t>(total)].value; }

  // Passes are drawn in order, so a worker only ever waits for one that is running.
  void run_passes(Lane& lane, int head) noexcept {
    lane.error = nullptr;
    try {
      while (!executor_.is_stopped() &&
             (lane.pass = drawn_.value.fetch_add(1, std::memory_order_relaxed)) < failed_.value) {
        run_pass(lane, head, lane.pass);
      }
    } catch (...) {
      lane.error = std::current_exception();
      for (Index first = failed_.value;
           lane.pass < first && !failed_.value.compare_exchange_weak(first, lane.pass);) {
      }
      waiters_.wake();
    }
  }

  void run_pass(Lane& lane, int head, Index pass) {
    const Id loop = schedule_.steps[head].scope;
    lane.cursor.set_pass(loop, pass);
    for (int number = head + 1; number < schedule_.steps[head].end; ++number) {
      const Step& step = schedule_.steps[number];
      if (step.action == Step::Action::loop) {
        const Index passes = lane.cursor.ranges().passes(graph_, step.scope);
        for (Index inner = 0; inner < passes; ++inner) run_pass(lane, number, inner);
        number = step.end - 1;
        continue;
      }
      lane.stopwatch.time(step.node, busy_, [&] {
        if (step.action == Step::Action::kernel) return lane.cursor.run_kernel(number);
        const bool takes_turns = graph_.scopes[loop].tiles && sums_passes(graph_[step.node]);
        takes_turns ? add_in_turn(lane, number) : lane.cursor.move(number);
      });
    }
  }

  void add_in_turn(Lane& lane, int number) {
    const Id total = schedule_.steps[number].node;
    waiters_.wait([&] { return turn(total) == lane.pass || failed_.value < lane.pass; });
    if (turn(total) != lane.pass) return;
    lane.cursor.move(number);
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
