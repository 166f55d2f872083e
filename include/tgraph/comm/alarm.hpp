// A timer with a thread of its own, for calls that may never return and cannot be interrupted.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

namespace tgraph::detail {

class Alarm {
 public:
  /// `ring` is called on that thread.
  explicit Alarm(auto ring) {
    thread_ = std::thread([this, ring, stopped = stop_.get_future()] {
      // It counts ticks, so that the time for which a scheduler suspends the job does not count.
      while (stopped.wait_for(Tick(1)) == std::future_status::timeout) {
        if (--ticks_ == 0) ring();
      }
    });
  }
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() {
    stop_.set_value();
    thread_.join();
  }

  // Each is one store.
  void set(std::chrono::duration<double> time) { ticks_ = std::chrono::ceil<Tick>(time).count() + 1; }
  void clear() { ticks_ = 0; }

 private:
  using Tick = std::chrono::duration<std::int64_t, std::deci>;

  std::atomic<std::int64_t> ticks_ = 0;  // until it rings; it is off if they are 0 or fewer
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace tgraph::detail
