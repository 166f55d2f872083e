// Where kernels run. A kernel cuts its work into tasks and hands them to the executor given at bind;
// it never starts a thread itself.
#pragma once

#include <algorithm>
#include <atomic>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/stop.hpp>
#include <tgraph/core/team.hpp>
#include <utility>

namespace tgraph::detail {

class Executor {
 public:
  /// Must not throw. `worker` is below `workers()`, and no two running tasks share one.
  using Task = void (*)(const void* closure, Index task, int worker);

  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  [[nodiscard]] virtual int workers() const = 0;

  /// Calls `body(task, worker)` for each task below `tasks`, in any order, and waits for them all. Once it is
  /// stopped, it starts no more of them.
  template <class Body>
  void for_each(Index tasks, const Body& body) {
    if (tasks == 1 || workers() == 1) {
      for (Index task = 0; task < tasks && !is_stopped(); ++task) body(task, 0);
    } else if (tasks > 1) {
      run(tasks, &body, [](const void* closure, Index task, int worker) {
        (*static_cast<const Body*>(closure))(task, worker);
      });
    }
  }

  /// For tasks that need a workspace, of which there are `count`. Each of as many jobs makes its own with
  /// `make(number)`, and then draws tasks in their order for `body(workspace, task)`.
  void for_each_with(Index count, const auto& make, Index tasks, const auto& body) {
    alignas(alignment) std::atomic<Index> drawn = 0;
    for_each(std::min(count, tasks), [&](Index number, int /*worker*/) {
      auto workspace = make(number);
      for (Index task; (task = drawn.fetch_add(1, std::memory_order_relaxed)) < tasks && !is_stopped();)
        body(workspace, task);
    });
  }

  /// Returns the token that it watched before.
  StopToken watch(StopToken stop) {
    has_stopped_.store(false, std::memory_order_relaxed);
    return std::exchange(stop_, stop);
  }

  /// Work that the calling thread does now and then between its tasks, such as moving messages on.
  class Chore {
   public:
    virtual void attend() noexcept = 0;

   protected:
    Chore() = default;
    Chore(const Chore&) = default;
    Chore& operator=(const Chore&) = default;
    ~Chore() = default;
  };

  /// Null for none.
  void set_chore(Chore* chore) {
    chore_ = chore;
    caller_ = std::this_thread::get_id();
  }

  /// It stays so, whatever the token says later, since work may have been left out.
  [[gnu::always_inline]] bool is_stopped() {
    if (chore_ != nullptr) attend_to_chore();
    if (stop_.stop_requested()) has_stopped_.store(true, std::memory_order_relaxed);
    return has_stopped_.load(std::memory_order_relaxed);
  }

 private:
  virtual void run(Index tasks, const void* closure, Task task) = 0;

  [[gnu::noinline]] void attend_to_chore() {
    constexpr std::chrono::microseconds pause{200};
    if (std::this_thread::get_id() != caller_ || std::chrono::steady_clock::now() < next_chore_) return;
    chore_->attend();
    next_chore_ = std::chrono::steady_clock::now() + pause;
  }

  StopToken stop_;
  std::atomic<bool> has_stopped_ = false;
  Chore* chore_ = nullptr;
  std::thread::id caller_;
  std::chrono::steady_clock::time_point next_chore_;
};

/// The threads of the caller's pool, or else the calling thread's team.
class TeamExecutor final : public Executor {
 public:
  explicit TeamExecutor(int threads, ThreadPool* pool = nullptr)
      : threads_(std::max(threads, 1)), pool_(pool) {
    if (threads_ > 1 && pool_ == nullptr) Team::of_this_thread(threads_);  // so that a run allocates nothing
  }

  [[nodiscard]] int workers() const override { return threads_; }

 private:
  /// Each worker starts on its own stretch of the tasks, whose memory it may still have in cache from the
  /// last call, and then helps the others.
  class Sharing {
   public:
    Sharing(Executor& executor, Index tasks, const void* closure, Task task)
        : executor_(executor),
          closure_(closure),
          task_(task),
          count_(static_cast<int>(std::min<Index>({executor.workers(), tasks, most}))) {
      for (int s = 0; s < count_; ++s) stretches_[s] = {tasks * s / count_, tasks * (s + 1) / count_};
    }

    void work(int worker) {
      for (int s = 0; s < count_; ++s) {
        Stretch& stretch = stretches_[(worker + s) % count_];
        for (Index i = 0; (i = __atomic_fetch_add(&stretch.next, 1, __ATOMIC_RELAXED)) < stretch.end;) {
          if (executor_.is_stopped()) return;
          task_(closure_, i, worker);
        }
      }
    }

   private:
    static constexpr int most = 64;
    // Not std::atomic, whose constructor would clear all of them for every call.
    struct alignas(alignment) Stretch {
      Index next, end;
    };

    Executor& executor_;
    const void* closure_;
    Task task_;
    int count_;
    Stretch stretches_[most];
  };

  void run(Index tasks, const void* closure, Task task) override {
    Sharing sharing(*this, tasks, closure, task);
    const auto job = [](void* shared, int worker) { static_cast<Sharing*>(shared)->work(worker); };
    if (pool_ != nullptr)
      return pool_->run(static_cast<int>(std::min<Index>(threads_, tasks)), job, &sharing);
    Team::of_this_thread(threads_).run(static_cast<int>(std::min<Index>(threads_, tasks)), job, &sharing);
  }

  int threads_;
  ThreadPool* pool_;
};

}  // namespace tgraph::detail
