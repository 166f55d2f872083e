// Where kernels run. A kernel cuts its work into tasks and hands them to the executor given at bind;
// it never opens a parallel region itself.
#pragma once

#include <algorithm>
#include <tgraph/core/dtype.hpp>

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

  /// Calls `body(task, worker)` for each task below `tasks`, in any order, and waits for them all.
  template <class Body>
  void for_each(Index tasks, const Body& body) {
    if (tasks == 1 || workers() == 1) {
      for (Index task = 0; task < tasks; ++task) body(task, 0);
    } else if (tasks > 1) {
      run(tasks, &body, [](const void* closure, Index task, int worker) {
        (*static_cast<const Body*>(closure))(task, worker);
      });
    }
  }

 private:
  virtual void run(Index tasks, const void* closure, Task task) = 0;
};

/// The threads that the process may use: OMP_NUM_THREADS, or 1 in a build without OpenMP.
inline int available_threads() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

/// A team of OpenMP threads; the calling thread alone in a build without OpenMP.
class TeamExecutor final : public Executor {
 public:
  explicit TeamExecutor(int threads) : threads_(std::max(threads, 1)) {}

  [[nodiscard]] int workers() const override { return threads_; }

 private:
  void run(Index tasks, const void* closure, Task task) override {
#ifdef _OPENMP
    // Each thread starts on its own stretch of the tasks, whose memory it may still have in cache from the
    // last call, and then helps the others.
    struct alignas(alignment) Stretch {
      Index next, end;
    };
    constexpr int most = 64;
    Stretch stretches[most];
    const int count = static_cast<int>(std::min<Index>({threads_, tasks, most}));
    for (int s = 0; s < count; ++s) stretches[s] = {tasks * s / count, tasks * (s + 1) / count};
#pragma omp parallel num_threads(threads_)
    {
      const int worker = omp_get_thread_num();
      // With a task for each thread, none is left to help with.
      const bool is_even = tasks == count && omp_get_num_threads() >= count;
      if (is_even && worker < count) task(closure, worker, worker);
      for (int s = 0; !is_even && s < count; ++s) {
        Stretch& stretch = stretches[(worker + s) % count];
        for (;;) {
          Index i = 0;
#pragma omp atomic capture
          i = stretch.next++;
          if (i >= stretch.end) break;
          task(closure, i, worker);
        }
      }
    }
#else
    for (Index i = 0; i < tasks; ++i) task(closure, i, 0);
#endif
  }

  int threads_;
};

}  // namespace tgraph::detail
