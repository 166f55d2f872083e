// From a recorded graph and a launch's options to a plan. It needs no weights, memory or other ranks.
#pragma once

#include <tgraph/lower/fold.hpp>
#include <tgraph/optim/layout.hpp>
#include <tgraph/runtime/input_sizes.hpp>
#include <tgraph/runtime/options.hpp>
#include <tgraph/runtime/record.hpp>
#include <tgraph/runtime/report.hpp>

namespace tgraph::detail {

/// The static sizes, and those of the mesh axes.
inline GlobalSizes sizes_of_launch(const Graph& graph, const Topology& topology) {
  GlobalSizes sizes;
  sizes.reset(graph);
  for (Id dim = 0; dim < graph.dims.size(); ++dim) {
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (is_along(graph.dims[dim].name, graph.axes[axis]))
        sizes.set(graph, dim, topology.fullest().size[axis]);
    }
  }
  return sizes;
}

class Preparation {
 public:
  /// `fixed` has the sizes that no run can change. `slots` is the optimizer's, or `none` with no training.
  Preparation(Graph graph, Kernels kernels, const Topology& topology, GlobalSizes fixed,
              const Options& options, int workers, int slots)
      : target_{std::move(fixed), topology.fullest(), kernels, workers} {
    const bool trains = slots != none;
    apply_settings(graph, options.settings);
    GlobalSizes& sizes = target_.sizes;
    sizes.set(graph, options.sizes);
    sizes.solve(graph);
    for (Id dim = 0; dim < graph.dims.size(); ++dim) sizes.require(graph, dim);
    const Index state_bytes = most_state_bytes(graph, topology, slots);
    graph = distributed(graph, topology.idle_axes());
    sizes.extend(graph);
    fold(graph, trains);

    const Lowered plain(graph, target_);
    check_local_reshapes(graph, plain.ranges(), topology);
    const Index unchunked = unchunked_bytes(plain);
    if (!graph.regions.empty()) {
      apply_forced_regions(graph, sizes);
      fold(graph, trains);
    }
    const Lowered by_hand(std::move(graph), target_);
    const Lowered& chosen = lowered_.emplace(Planner(by_hand).within(options.budget.limit(unchunked)));
    verify(chosen.graph());
    plan_ = {.activation_bytes = chosen.arena_bytes(),
             .unchunked_activation_bytes = unchunked,
             .state_bytes = state_bytes,
             .extra_work = plain.seconds() > 0 ? std::max(chosen.seconds() / plain.seconds() - 1, 0.0) : 0,
             .collectives = collectives_of(chosen.graph(), chosen.ranges()),
             .summary = {}};
    plan_.summary = summary_of(plan_, chosen);
    explanation_ = explanation_of(plan_, plain, chosen);
  }

  // The lowered graph points to the target.
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;
  ~Preparation() = default;

  [[nodiscard]] const Lowered& lowered() const { return *lowered_; }
  [[nodiscard]] const GlobalSizes& bounds() const { return target_.sizes; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const std::string& explanation() const { return explanation_; }

 private:
  // With sub-meshes, any rank may be the fullest.
  [[nodiscard]] Index most_state_bytes(const Graph& graph, const Topology& topology, int slots) const {
    const std::span<const int> order = graph.axes.empty() ? std::span<const int>() : topology.ranks_of(0);
    const int first = order.empty() ? 0 : order[0];
    Index most = 0;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      if (graph.meshes.size() <= 1 && rank != first) continue;
      const ParameterLayout layout(graph, target_.sizes, topology, rank);
      PerDType<Index> copies{};
      for (const Slot& slot : layout.slots()) copies[slot.dtype] = 1;
      for (const NodeRecord& node : graph.nodes) {
        if (node.op->role == Role::gradient) copies[node.dtype] = 2 + slots;
      }
      Index bytes = 0;
      for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64, DType::boolean}) {
        bytes += copies[dtype] * layout.elements(dtype) * size_of(dtype);
      }
      most = std::max(most, bytes);
    }
    return most;
  }

  Target target_;
  std::optional<Lowered> lowered_;
  Plan plan_;
  std::string explanation_;
};

}  // namespace tgraph::detail
