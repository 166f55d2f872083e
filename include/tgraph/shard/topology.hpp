// Where each rank stands in the meshes of a graph.
#pragma once

#include <numeric>
#include <span>
#include <tgraph/graph/print.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/shard/mesh_shape.hpp>

namespace tgraph::detail {

class Topology {
 public:
  /// With no sizes given, the first axis takes all ranks.
  Topology(const Graph& graph, const MeshShape& shape, int ranks)
      : meshes_(graph.meshes), lists_(graph.meshes.size()), places_(ranks) {
    for (const auto& [name, size] : shape.sizes_) fullest_.size[axis_named(graph, name)] = size;
    if (shape.sizes_.empty() && !graph.axes.empty()) fullest_.size[0] = ranks;
    for (const auto& [name, list] : shape.ranks_) {
      if (list.empty()) fail("tgraph::bind: the mesh of ", name, " is given no ranks.");
      lists_[root_of(axis_named(graph, name))] = list;
    }
    for (Place& place : places_) place.position = fullest_;
    for (int mesh = 0; mesh < meshes_.size(); ++mesh) {
      check_coordinates(graph, mesh);
      if (meshes_[mesh].root == mesh) seat_ranks(graph, mesh);
    }
  }

  [[nodiscard]] int ranks() const { return places_.size(); }
  [[nodiscard]] const MeshPosition& fullest() const { return fullest_; }

  /// Its coordinates are 0 in a mesh that lacks the rank.
  [[nodiscard]] const MeshPosition& position(int rank) const { return places_[rank].position; }

  /// The rank that is `steps` further along the axis.
  [[nodiscard]] int neighbour(int rank, int axis, int steps) const {
    const std::span<const int> list = ranks_of(axis);
    if (list.empty()) return rank + steps * stride(axis);
    return *(std::ranges::find(list, rank) + Index{steps} * stride(axis));
  }

  /// A bit for each axis of size 1.
  [[nodiscard]] unsigned idle_axes() const {
    unsigned idle = 0;
    for (int axis = 0; axis < max_axes; ++axis) {
      if (fullest_.size[axis] == 1) idle |= 1U << static_cast<unsigned>(axis);
    }
    return idle;
  }

  [[nodiscard]] bool holds(int mesh, int rank) const {
    if (mesh <= 0) return true;
    const MeshRecord& record = meshes_[mesh];
    for (const int axis : record.axes) {
      if (record.fixed[axis] != none && record.fixed[axis] != position(rank).coordinate[axis]) return false;
    }
    return places_[rank].roots.contains(record.root);
  }

  /// The ranks of the axis's mesh, by place; empty for all ranks in their order.
  [[nodiscard]] std::span<const int> ranks_of(int axis) const { return lists_[root_of(axis)]; }

  /// How many places apart the neighbours along the axis are.
  [[nodiscard]] int stride(int axis) const {
    return static_cast<int>(stride_along(meshes_[root_of(axis)], fullest_, axis));
  }

  static int axis_named(const Graph& graph, const std::string& name) {
    std::string known;
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (graph.axes[axis] == name) return axis;
      known += text(axis == 0 ? "" : ", ", graph.axes[axis]);
    }
    fail("tgraph::bind: the model's mesh has no axis '", name,
         "'. Its axes: ", known.empty() ? "none" : known, ".");
  }

 private:
  struct Place {
    MeshPosition position;
    InlineVector<int, max_axes + 1> roots;  // the meshes that have the rank
  };

  [[nodiscard]] int root_of(int axis) const {
    int mesh = 0;
    while (!meshes_[mesh].axes.contains(axis)) ++mesh;
    return mesh;
  }

  void check_coordinates(const Graph& graph, int mesh) const {
    for (const int axis : meshes_[mesh].axes) {
      const Index size = fullest_.size[axis];
      const int required = meshes_[mesh].required[axis];
      if (required != none && required != size) {
        fail("tgraph::bind: the model cuts the axis ", graph.axes[axis], " into ", required,
             " sub-meshes, but its size is ", size, ".");
      }
      if (meshes_[mesh].fixed[axis] >= size) {
        fail("tgraph::bind: the model uses the sub-mesh ", mesh_text(graph, mesh), ", but ", graph.axes[axis],
             " has the size ", size, ".");
      }
    }
  }

  void seat_ranks(const Graph& graph, int root) {
    const auto& axes = meshes_[root].axes;
    const std::vector<int>& list = lists_[root];
    Index count = 1;
    std::string name;
    for (const int axis : axes) {
      count *= fullest_.size[axis];
      if (fullest_.size[axis] > 1 || (name.empty() && axis == axes.back())) {
        name += text(name.empty() ? "" : ",", graph.axes[axis], "=", fullest_.size[axis]);
      }
    }
    if (!list.empty() && std::ssize(list) != count) {
      fail("tgraph::bind: the mesh ", name, " needs ", count, " ranks, but is given ", list.size(), ".");
    }
    if ((root == 0 || list.empty()) && count != ranks()) {
      fail("tgraph::bind: the mesh ", name, " needs ", count, " ranks, but ", ranks(), " are running.");
    }
    for (int at = 0; at < count; ++at) {
      const int rank = list.empty() ? at : list[static_cast<std::size_t>(at)];
      if (rank < 0 || rank >= ranks() || places_[rank].roots.contains(root)) {
        fail("tgraph::bind: the mesh ", name, " is given rank ", rank, " twice, or that is not among the ",
             ranks(), " running.");
      }
      places_[rank].roots.push_back(root);
      for (const int axis : axes)
        places_[rank].position.coordinate[axis] = at / stride(axis) % fullest_.size[axis];
    }
  }

  Table<MeshRecord> meshes_;
  Table<std::vector<int>> lists_;  // of each root mesh
  Table<Place> places_;
  MeshPosition fullest_;
};

}  // namespace tgraph::detail
