// The cost model's prices: of bytes, of multiplications, and of collectives along each axis of a mesh.
#pragma once

#include <bit>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/plan/machines.hpp>

namespace tgraph::detail {

inline void check_machines(const Machines& machines) {
  const auto check = [](const char* name, double value, double least) {
    if (!(value >= least && value < 1e30))
      fail("tgraph: the machines' ", name, " is ", value, "; it must be finite and at least ", least, ".");
  };
  check("ranks_per_node", machines.ranks_per_node, 0);
  check("threads", machines.threads, 1);
  check("flops", machines.flops, 1);
  check("memory_bandwidth", machines.memory_bandwidth, 1);
  for (const Machines::Link& link : {machines.within_node, machines.between_nodes}) {
    check("bandwidth", link.bandwidth, 1);
    check("latency", link.latency, 0);
  }
}

/// All in seconds.
class Rates {
 public:
  static constexpr double call = 5e-7;
  double per_byte, per_product;

  constexpr Rates(const Machines& machines, const Graph& graph, const MeshPosition& mesh)
      : per_byte(1 / machines.memory_bandwidth),
        per_product(2 / machines.flops),
        machines_(machines),
        mesh_(mesh) {
    const Index node = machines.ranks_per_node;
    for (const MeshRecord& record : graph.meshes) {
      Index ranks = 1;
      for (const int axis : record.axes) ranks *= mesh.size[axis];
      for (const int axis : record.axes) {
        const Index span = stride_along(record, mesh, axis) * mesh.size[axis];
        leaves_node_[axis] = node > 0 && ranks > node && mesh.size[axis] > 1 && node % span != 0;
        leaves_node_[max_axes] = leaves_node_[max_axes] || leaves_node_[axis];
      }
    }
  }

  /// `none` stands for the whole mesh, here and below.
  [[nodiscard]] constexpr bool leaves_node(int axis) const {
    return leaves_node_[axis == none ? max_axes : axis];
  }

  /// Of `bytes` from each rank to a neighbour.
  [[nodiscard]] constexpr double hop(int axis, double bytes) const {
    return link(axis).latency + bytes / link(axis).bandwidth;
  }

  [[nodiscard]] constexpr double all_reduce(int axis, double bytes) const {
    return sending(axis, 2 * others(axis) * bytes);
  }

  /// In which a rank sends or receives `moved` bytes, and packs and unpacks `held`.
  [[nodiscard]] constexpr double exchange(int axis, double moved, double held) const {
    return sending(axis, moved) + 2 * per_byte * held;
  }

  /// The part of what all ranks along the axis hold that is not one rank's own.
  [[nodiscard]] constexpr double others(int axis) const {
    return axis == none ? 1 : 1 - 1 / static_cast<double>(mesh_.size[axis]);
  }

 private:
  [[nodiscard]] constexpr const Machines::Link& link(int axis) const {
    return leaves_node(axis) ? machines_.between_nodes : machines_.within_node;
  }

  /// A collective waits for as many messages in a row as a tree over its ranks has levels.
  [[nodiscard]] constexpr double sending(int axis, double bytes) const {
    const auto ranks = static_cast<std::uint64_t>(axis == none ? 2 : mesh_.size[axis]);
    return static_cast<double>(std::bit_width(ranks - 1)) * link(axis).latency + bytes / link(axis).bandwidth;
  }

  Machines machines_;
  MeshPosition mesh_;
  bool leaves_node_[max_axes + 1] = {};
};

}  // namespace tgraph::detail
