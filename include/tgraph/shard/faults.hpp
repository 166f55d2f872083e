// The mistakes in sharding that show while a model compiles, and the laws of a distributed graph.
#pragma once

#include <tgraph/graph/verify.hpp>
#include <tgraph/shard/propagate.hpp>

namespace tgraph::detail {

/// The first node that takes a local value for a global one, or meets a sharded one with it; or `none`.
constexpr Id find_escaping_local(const Graph& recorded) {
  const Marks local = local_values(recorded);
  bool any = false;
  for (Id id = 0; id < recorded.size(); ++id) {
    const NodeRecord& node = recorded[id];
    any = any || local[id];
    const bool global = is_gradient(node) || (is_annotation(node) && !is_op<Mirror>(node));
    if (global && local[node.in[0]] && !is_op<FromLocal>(node)) return id;
  }
  for (int switched = 0; any && switched < 2; ++switched) {
    Graph graph = recorded;
    for (SettingRecord& setting : graph.settings) setting.value = switched;  // for `reshard_if`
    propagate(graph);
    for (Id id = 0; id < recorded.size(); ++id) {
      if (local[id] && dist_of(graph.dims.begin(), graph[id]) != Dist{graph[id].mesh}) return id;
    }
  }
  return none;
}

/// The first in a tidy, recorded graph.
constexpr ShardingFault find_sharding_fault(const Graph& recorded) {
  if (recorded.axes.empty()) return {};
  const auto at = [&](ShardingFault::Kind kind, Id id) {
    return ShardingFault{kind, recorded[id].op->name, recorded[id].site.line};
  };
  if (const Id id = find_escaping_local(recorded); id != none)
    return at(ShardingFault::Kind::local_escapes, id);
  if (recorded.meshes.size() == 1 && !recorded.strict) return {};
  Graph graph = recorded;
  if (const Id id = assign_meshes(graph); id != none) return at(ShardingFault::Kind::mixed_meshes, id);
  if (!recorded.strict) return {};
  return propagate(graph);
}

template <ShardingFault::Kind Fault, Name AtOp, unsigned AtLine>
constexpr bool check_sharding() {
  using enum ShardingFault::Kind;
  static_assert(Fault != mixed_meshes,
                "tgraph: an op has operands on two meshes. Reshard one to the other's.");
  static_assert(Fault != partial_read,
                "tgraph: an op reads a Partial as if it were whole. Reshard it first.");
  static_assert(Fault != unasked_collective, "tgraph: an op needs a collective that no reshard asks for.");
  static_assert(
      Fault != local_escapes,
      "tgraph: a rank's local value, or its gradient, is taken for a global one or meets a sharded one.");
  return true;
}

/// No annotation is left, every node has a mesh and is cut only along its axes, and but for a reshard, no
/// node reads a share as if it were the value.
constexpr void verify_distributed(const Graph& graph) {
  verify(graph);
  for (Id id = 0; id < graph.size() && !graph.axes.empty(); ++id) {
    const NodeRecord& node = graph[id];
    if (is_annotation(node)) reject(graph, id, "is an annotation that was not erased");
    if (node.mesh < 0 || node.mesh >= graph.meshes.size()) reject(graph, id, "is on no mesh");
    const Dist dist = dist_of(graph.dims.begin(), node);
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      const bool split = dist.sharded[axis] != none || dist.partial[axis] != Reduction::none;
      if (split && !graph.meshes[node.mesh].spans(axis))
        reject(graph, id, "is split along an axis that its mesh lacks");
      if (!has_kernel(node)) continue;
      for (const Id operand : node.in) {
        const Reduction share = graph[operand].partial[axis];
        if (share != Reduction::none && share != dist.partial[axis])
          reject(graph, id, "reads a share as the value");
      }
    }
  }
}

}  // namespace tgraph::detail
