// The sizes that a launch gives the axes of a mesh, and a rank's place among them.
#pragma once

#include <map>
#include <sstream>
#include <tgraph/graph/extents.hpp>

namespace tgraph {

/// Sizes of mesh axes, by name. An axis that is not named has size 1.
class MeshShape {
 public:
  MeshShape() = default;

  /// From text such as `dp=2` or `dp=2,tp=4`.
  explicit MeshShape(const std::string& text) {
    std::istringstream items(text);
    for (std::string item; std::getline(items, item, ',');) {
      std::istringstream fields(item);
      std::string name;
      Index size = 0;
      std::getline(fields >> std::ws, name, '=') >> size;
      if (!fields || !(fields >> std::ws).eof() || size < 1 || size > most_ranks) {
        detail::fail("tgraph: cannot read the mesh '", text,
                     "'. Write axis=size, as in dp=2, with sizes from 1 to ", most_ranks, ".");
      }
      if (!sizes_.emplace(name, size).second)
        detail::fail("tgraph: the mesh '", text, "' names ", name, " twice.");
      if (ranks() > most_ranks)
        detail::fail("tgraph: the mesh '", text, "' has more than ", most_ranks, " ranks.");
    }
  }

  [[nodiscard]] Index ranks() const {
    Index count = 1;
    for (const auto& axis : sizes_) count *= axis.second;
    return count;
  }

  [[nodiscard]] const std::map<std::string, Index>& axes() const { return sizes_; }

 private:
  static constexpr Index most_ranks = Index{1} << 20;

  std::map<std::string, Index> sizes_;
};

namespace detail {

/// Ranks are numbered row-major over the graph's axes. With no sizes given, the first axis takes them all.
inline MeshPosition position_in_mesh(const Graph& graph, const MeshShape& shape, int rank, int ranks) {
  MeshPosition mesh;
  std::string given;
  for (const auto& [axis, size] : shape.axes()) {
    const auto* found = std::ranges::find(graph.axes, axis);
    if (found == graph.axes.end()) {
      std::string known;
      for (const std::string_view name : graph.axes) known += text(known.empty() ? "" : ", ", name);
      fail("tgraph::bind: the model's mesh has no axis '", axis,
           "'. Its axes: ", known.empty() ? "none" : known, ".");
    }
    mesh.size[found - graph.axes.begin()] = size;
    given += text(given.empty() ? "" : ",", axis, "=", size);
  }
  if (given.empty()) {
    mesh.size[0] = ranks;
  } else if (shape.ranks() != ranks) {
    fail("tgraph::bind: the mesh ", given, " needs ", shape.ranks(), " ranks, but ", ranks, " are running.");
  }
  Index rest = rank;
  for (int axis = max_axes - 1; axis >= 0; --axis) {
    mesh.coordinate[axis] = rest % mesh.size[axis];
    rest /= mesh.size[axis];
  }
  return mesh;
}

}  // namespace detail
}  // namespace tgraph
