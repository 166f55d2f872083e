// A bound graph behind the checks that every call of a program begins with.
#pragma once

#include <tgraph/core/guards.hpp>
#include <tgraph/runtime/bound.hpp>

namespace tgraph::detail {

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

class Guarded {
 public:
  /// The caller's alone, for as long as this lives.
  struct Use {
    Door::Pass pass;
    Bound& bound;
    Bound* operator->() const { return &bound; }
  };

  Guarded(const Graph& graph, Kernels kernels, std::shared_ptr<const WeightStore> weights,
          const Options& options, const Optimizer* optimizer)
      : bound_(graph, kernels, std::move(weights), options, optimizer), loans_(options) {}

  [[nodiscard]] Use use() {
    loans_.check();
    return {door_.enter("program"), bound_};
  }

  /// For what no run changes.
  [[nodiscard]] Bound& unguarded() { return bound_; }
  [[nodiscard]] const Bound& unguarded() const { return bound_; }

 private:
  Bound bound_;
  Loans loans_;
  Door door_;
};

}  // namespace tgraph::detail
