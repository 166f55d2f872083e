// Calls that run in order, on another thread, while the caller goes on.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <tgraph/eager/op_object.hpp>
#include <thread>

namespace tgraph {
namespace detail {

/// A tensor that the caller keeps goes by reference. A view, attributes or a temporary go by value.
template <class A>
auto captured(A&& argument) {
  using Plain = std::remove_cvref_t<A>;
  constexpr bool is_light = std::is_trivially_copyable_v<Plain>;
  if constexpr (std::is_lvalue_reference_v<A> && !is_light) {
    return std::ref(argument);
  } else {
    return Plain(std::forward<A>(argument));
  }
}

class CallQueue {
 public:
  CallQueue() : worker_([this] { work(); }) {}
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;
  ~CallQueue() {
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_all();
    worker_.join();
  }

  void add(std::function<void()> call) {
    const std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
    changed_.notify_all();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return calls_.empty(); });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    for (;; calls_.pop_front(), changed_.notify_all()) {
      changed_.wait(lock, [&] { return !calls_.empty() || is_closing_; });
      if (calls_.empty()) return;
      if (error_) continue;
      const std::function<void()>& call = calls_.front();  // a deque's elements stay where they are
      lock.unlock();
      std::exception_ptr error;
      try {
        call();
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      error_ = std::move(error);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> calls_;
  std::exception_ptr error_;
  bool is_closing_ = false;
  std::thread worker_;
};

}  // namespace detail

/// Each call reads what the earlier ones wrote, and writes nothing that they have yet to read. The op objects
/// and the tensors must stay, untouched by others, until `wait` returns.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Finishes the calls. An error that no `wait` has thrown is lost.
  ~Stream() {
    // The child of a fork can neither wait for its parent's thread nor destroy what that was waiting on.
    if (generation_ != detail::process_generation()) [[maybe_unused]]
      const auto* left = queue_.release();
  }

  /// Queues `op.into(arguments...)`, or `op(arguments...)` if the op has no output.
  template <class O, class... As>
  void submit(OpObject<O>& op, As&&... arguments) {
    auto call = [&op, held = std::make_tuple(detail::captured(std::forward<As>(arguments))...)]() mutable {
      if constexpr (detail::Callee<O>::has_output) {
        std::apply([&](auto&... all) { op.into(all...); }, held);
      } else {
        std::apply(op, held);
      }
    };
    queue().add(std::move(call));
  }

  /// Until all calls are done. It throws the first error since the last wait; the calls after that one were
  /// dropped, since they might have read what it failed to write.
  void wait() { queue().wait(); }

 private:
  detail::CallQueue& queue() {
    if (generation_ != detail::process_generation())
      detail::fail("tgraph::Stream: it was made before a fork, and its thread is not in this process.");
    return *queue_;
  }

  int generation_ = detail::process_generation();
  std::unique_ptr<detail::CallQueue> queue_ = std::make_unique<detail::CallQueue>();
};

}  // namespace tgraph
