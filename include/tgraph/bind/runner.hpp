// What a program's types need of a graph that is bound. The planner and the interpreter are behind it.
#pragma once

#include <tgraph/bind/plan.hpp>
#include <tgraph/core/entry.hpp>
#include <tgraph/core/guards.hpp>
#include <tgraph/lower/chains.hpp>
#include <tgraph/optim/ledger.hpp>
#include <tgraph/run/profile.hpp>
#include <tgraph/tensor/options.hpp>
#include <tgraph/tensor/weights.hpp>
#include <tgraph/train/optimizer.hpp>

namespace tgraph::detail {

inline int rank_of(const Options& options) { return options.communicator ? options.communicator->rank() : 0; }
inline int ranks_of(const Options& options) {
  return options.communicator ? options.communicator->size() : 1;
}

inline int threads_for(const Options& options) {
  if (options.threads < 0) fail("tgraph::bind: threads is ", options.threads, "; it must not be negative.");
  if (options.pool != nullptr) {
    const int threads = options.pool->threads();
    if (threads < 1) fail("tgraph::bind: the pool has ", threads, " threads; it needs at least 1.");
    return options.threads > 0 ? std::min(options.threads, threads) : threads;
  }
  if (options.threads > 0) return options.threads;
  return std::max(
      1, available_threads() / (options.communicator ? options.communicator->ranks_in_process() : 1));
}

/// What options only point to.
class Loans {
 public:
  explicit Loans(const Options& options)
      : ranks_(options.communicator, "communicator"), pool_(options.pool, "pool") {}

  void check() const {
    ranks_.check();
    pool_.check();
  }

 private:
  Loan ranks_, pool_;
};

class Runner {
 public:
  /// The caller's alone, for as long as this lives.
  struct Use {
    Door::Pass pass;
    Runner& runner;
    Runner* operator->() const { return &runner; }
  };

  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// The checks that a public call begins with.
  [[nodiscard]] Use use() {
    loans_.check();
    return {door_.enter("program"), *this};
  }

  // No run changes these three.
  [[nodiscard]] virtual const Plan& plan() const = 0;
  [[nodiscard]] virtual const Graph& graph() const = 0;
  [[nodiscard]] virtual const std::string& explanation() const = 0;

  virtual void run(std::span<const RawView> inputs, StopToken stop) = 0;
  [[nodiscard]] virtual const RawView& result(int number) const = 0;
  virtual void reset_state() = 0;
  virtual void start_profile() = 0;
  virtual Profile stop_profile() = 0;

  // Of a program that trains:

  /// One micro-batch, and the update if it is the last of its step.
  virtual StepResult train(std::span<const RawView> inputs, double weight, bool is_last, StopToken stop) = 0;
  [[nodiscard]] virtual Rules& rules() = 0;
  [[nodiscard]] virtual HeldPiece master(std::string_view name) = 0;
  /// As it is stored, which the ledger tells how to scale.
  [[nodiscard]] virtual HeldPiece gradient(std::string_view name) const = 0;
  [[nodiscard]] virtual const StepLedger& ledger() const = 0;
  [[nodiscard]] virtual double loss_scale() const = 0;

 protected:
  explicit Runner(const Options& options) : loans_(options) {}

 private:
  Loans loans_;
  Door door_;
};

// Each `graph` is as it was recorded. `optimizer` is null for a program that does not train.

TGRAPH_ENTRY std::unique_ptr<Runner> bind_graph(const Graph& graph, GraphKernels kernels,
                                                std::shared_ptr<const WeightStore> weights,
                                                const Options& options, const Optimizer* optimizer);

TGRAPH_ENTRY std::shared_ptr<WeightStore> make_weights(Graph graph, const Options& given);

TGRAPH_ENTRY Plan plan_without_ranks(const Graph& recorded, GraphKernels kernels, const Options& given,
                                     const Optimizer* optimizer);

}  // namespace tgraph::detail
