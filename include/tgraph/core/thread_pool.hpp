// How an application lends its own threads to a program.
#pragma once

#include <tgraph/core/guards.hpp>

namespace tgraph {

class ThreadPool : public detail::Lent {
 public:
  /// Never throws.
  using Job = void (*)(void* context, int number);

  virtual ~ThreadPool() = default;

  /// How many jobs can run at once, counting the calling thread if it takes part. Bind reads it once.
  [[nodiscard]] virtual int threads() const = 0;

  /// Calls `job(context, number)` once for each number below `count`, which is at most `threads()`, and
  /// returns when all have returned. The jobs may run on any threads, at once or in any order, and must not
  /// be dropped.
  virtual void run(int count, Job job, void* context) = 0;
};

}  // namespace tgraph
