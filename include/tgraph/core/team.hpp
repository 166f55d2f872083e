// The threads that help a calling thread with its kernels. The caller waits only for those that came in time
// to take some work, so a helper that has no core just then delays nobody.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/thread_pool.hpp>
#include <tgraph/core/waiting.hpp>
#include <thread>
#include <utility>
#include <vector>

#if __has_include(<pthread.h>) && !defined(_WIN32)
#include <pthread.h>
#define TGRAPH_HAS_FORK 1
#endif
#ifdef __linux__
#include <sched.h>
#endif

namespace tgraph::detail {

/// OMP_NUM_THREADS, by which schedulers and users size every numeric library, or else the cores that the
/// process may run on.
inline int available_threads() {
  static const int threads = [] {
    const char* const wanted = std::getenv("OMP_NUM_THREADS");
    if (const long count = wanted == nullptr ? 0 : std::strtol(wanted, nullptr, 10); count > 0)
      return static_cast<int>(std::min(count, 4096L));
#ifdef __linux__
    if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
    return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  }();
  return threads;
}

/// It differs in the child of a fork, which has none of the threads that were started before.
inline int process_generation() {
  static int generation = 0;
#ifdef TGRAPH_HAS_FORK
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
#endif
  return generation;
}

class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    is_over_ = true;
    idle_.wake();
    for (std::thread& helper : helpers_) helper.join();
  }

  /// The calling thread's, which ends with it. It has `threads` members, the caller among them, or as many as
  /// the system will start.
  static Team& of_this_thread(int threads) {
    // A plain pointer stays usable in the destructors that run after `Owner`'s.
    thread_local Team* team = nullptr;
    struct Owner {
      // A parent's team can be neither joined nor destroyed.
      static bool has_team() { return team != nullptr && team->generation_ == process_generation(); }
      ~Owner() {
        if (has_team()) delete std::exchange(team, nullptr);
      }
    };
    if (!Owner::has_team()) {
      team = new Team;
      thread_local const Owner owner;
    }
    if (threads > team->wanted_) team->grow(threads);
    return *team;
  }

  /// Calls `job(context, 0)`, which must be able to do all the work. Until that returns, members 1 to
  /// `count` - 1 may each call it once with their numbers.
  void run(int count, ThreadPool::Job job, void* context) {
    if (std::exchange(is_running_, true)) return job(context, 0);  // from inside a job
    count_ = count;
    job_ = job;
    context_ = context;
    state_ += round + open;
    idle_.wake();
    job(context, 0);
    state_ -= open;
    caller_.wait([this] { return state_ % open == 0; });
    is_running_ = false;
  }

 private:
  // From its low bits up, the state has the helpers that are inside, whether more may come, and the round.
  static constexpr std::uint64_t open = std::uint64_t{1} << 20U;
  static constexpr std::uint64_t round = 2 * open;

  void grow(int threads) {
    wanted_ = threads;
    try {
      while (std::ssize(helpers_) + 1 < threads)
        helpers_.emplace_back([this, number = static_cast<int>(helpers_.size()) + 1] { help(number); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads give the same results
    }
  }

  void help(int number) {
    bool was_needed = false;
    for (std::uint64_t seen = 0;;) {
      idle_.wait([&] { return state_ / round != seen || is_over_; },
                 was_needed ? Waiters::usual_patience : std::chrono::microseconds{});
      if (is_over_) return;
      was_needed = number < count_;
      seen = state_ / round;
      if (!was_needed || (state_ & open) == 0) continue;
      const std::uint64_t found = state_++;
      seen = found / round;
      if ((found & open) != 0 && number < count_) job_(context_, number);
      --state_;
      caller_.wake();
    }
  }

  alignas(alignment) std::atomic<std::uint64_t> state_ = 0;
  std::atomic<bool> is_over_ = false;
  std::atomic<int> count_ = 0;
  ThreadPool::Job job_ = nullptr;
  void* context_ = nullptr;
  alignas(alignment) Waiters idle_;
  Waiters caller_;
  // The caller's alone:
  alignas(alignment) bool is_running_ = false;
  int wanted_ = 1;
  int generation_ = process_generation();
  std::vector<std::thread> helpers_;
};

}  // namespace tgraph::detail

#undef TGRAPH_HAS_FORK
