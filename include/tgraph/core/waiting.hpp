// How one thread waits for another: it spins for a moment, and then sleeps. The thread that it waits for may
// have lost its core to another process, and spinning on would only keep it from getting one back.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace tgraph::detail {

class Waiters {
 public:
  /// A few times what it costs to wake a thread.
  static constexpr std::chrono::microseconds usual_patience{100};

  /// Returns once `is_ready()`. That reads, and whoever wakes it writes, with sequential consistency.
  void wait(const auto& is_ready, std::chrono::microseconds patience = usual_patience) {
    if (is_ready() || spin(is_ready, patience)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, is_ready);
    --sleepers_;
  }

  /// Call it after each change that may make a waiter ready.
  void wake() {
    if (sleepers_ == 0) return;
    // A sleeper holds the lock from its last look until it sleeps.
    static_cast<void>(std::lock_guard(mutex_));
    changed_.notify_all();
  }

 private:
  static bool spin(const auto& is_ready, std::chrono::microseconds patience) {
    using Clock = std::chrono::steady_clock;
    constexpr int looks = 32;  // between two readings of the clock
    for (const Clock::time_point end = Clock::now() + patience; Clock::now() < end;) {
      for (int look = 0; look < looks; ++look) {
        if (is_ready()) return true;
#ifdef __SSE2__
        __builtin_ia32_pause();
#endif
      }
    }
    return false;
  }

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace tgraph::detail
