// The application's own threads, and the two functions by which it lends them to a program.
#pragma once

#include <condition_variable>
#include <mutex>
#include <tgraph/core/thread_pool.hpp>
#include <thread>
#include <vector>

namespace sensor {

/// One thread at a time may call `run`, and it takes part.
class Pool final : public tgraph::ThreadPool {
 public:
  explicit Pool(int threads) {
    for (int i = 1; i < threads; ++i)
      helpers_.emplace_back([this](const std::stop_token& stop) { help(stop); });
  }

  [[nodiscard]] int threads() const override { return static_cast<int>(helpers_.size()) + 1; }

  void run(int count, Job job, void* context) override {
    std::unique_lock lock(mutex_);
    job_ = job;
    context_ = context;
    waiting_ = unfinished_ = count;
    changed_.notify_all();
    work(lock);
    changed_.wait(lock, [this] { return unfinished_ == 0; });
  }

 private:
  void help(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return waiting_ > 0; })) work(lock);
  }

  void work(std::unique_lock<std::mutex>& lock) {
    while (waiting_ > 0) {
      const int number = --waiting_;
      lock.unlock();
      job_(context_, number);
      lock.lock();
      if (--unfinished_ == 0) changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Job job_ = nullptr;
  void* context_ = nullptr;
  int waiting_ = 0, unfinished_ = 0;
  std::vector<std::jthread> helpers_;  // last, so that they end first
};

}  // namespace sensor
