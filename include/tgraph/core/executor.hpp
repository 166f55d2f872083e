// Where kernels run. A kernel cuts its work into tasks and hands them to the executor given at bind;
// it never opens a parallel region itself.
#pragma once

#include <algorithm>
#include <atomic>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/stop.hpp>
#include <tgraph/core/thread_pool.hpp>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif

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

  /// It stays so, whatever the token says later, since work may have been left out.
  bool is_stopped() {
    if (stop_.stop_requested()) has_stopped_.store(true, std::memory_order_relaxed);
    return has_stopped_.load(std::memory_order_relaxed);
  }

 private:
  virtual void run(Index tasks, const void* closure, Task task) = 0;

  StopToken stop_;
  std::atomic<bool> has_stopped_ = false;
};

/// The threads that the process may use: OMP_NUM_THREADS, or 1 in a build without OpenMP.
inline int available_threads() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

/// The threads of the caller's pool, or else a team of OpenMP's; the calling thread alone if there is
/// neither.
class TeamExecutor final : public Executor {
 public:
  explicit TeamExecutor(int threads, ThreadPool* pool = nullptr)
      : threads_(std::max(threads, 1)), pool_(pool) {}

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
    if (pool_ != nullptr) {
      const auto job = [](void* shared, int worker) { static_cast<Sharing*>(shared)->work(worker); };
      return pool_->run(static_cast<int>(std::min<Index>(threads_, tasks)), job, &sharing);
    }
#ifdef _OPENMP
#pragma omp parallel num_threads(threads_)
    {
      const int worker = omp_get_thread_num();
      // With a task for each thread, none is left to help with.
      if (tasks > omp_get_num_threads()) {
        sharing.work(worker);
      } else if (worker < tasks) {
        task(closure, worker, worker);
      }
    }
#else
    sharing.work(0);
#endif
  }

  int threads_;
  ThreadPool* pool_;
};

}  // namespace tgraph::detail
