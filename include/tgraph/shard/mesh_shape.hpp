// The sizes and the ranks that a launch gives the meshes of a model.
#pragma once

#include <algorithm>
#include <map>
#include <sstream>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace tgraph {
namespace detail {
class Topology;
struct MeshAccess;
}  // namespace detail

/// Sizes of mesh axes, by name. An axis that is not named has size 1.
class MeshShape {
 public:
  MeshShape() = default;

  /// From text such as `dp=2` or `dp=2,tp=4`.
  explicit MeshShape(const std::string& text) {
    std::istringstream items(text);
    for (std::string item; std::getline(items, item, ',');) {
      std::istringstream fields(item);
      fields.imbue(std::locale::classic());
      std::string name;
      Index size = 0;
      std::getline(fields >> std::ws, name, '=') >> size;
      name.erase(name.find_last_not_of(" \t") + 1);
      if (!fields || name.empty() || !(fields >> std::ws).eof() || size < 1 || size > most_ranks) {
        detail::fail("tgraph: cannot read the mesh '", text,
                     "'. Write axis=size, as in dp=2, with sizes from 1 to ", most_ranks, ".");
      }
      if (!sizes_.emplace(name, size).second)
        detail::fail("tgraph: the mesh '", text, "' names ", name, " twice.");
      if (ranks() > most_ranks)
        detail::fail("tgraph: the mesh '", text, "' has more than ", most_ranks, " ranks.");
    }
  }

  /// Gives the mesh that has `axis` these ranks, in row-major order, instead of all ranks in their order.
  [[nodiscard]] MeshShape with_ranks(const std::string& axis, std::vector<int> ranks) const {
    MeshShape shape = *this;
    shape.ranks_[axis] = std::move(ranks);
    return shape;
  }

  /// The product of the sizes.
  [[nodiscard]] Index ranks() const {
    Index count = 1;
    for (const auto& axis : sizes_) count *= axis.second;
    return count;
  }

  [[nodiscard]] const std::map<std::string, Index>& axes() const { return sizes_; }

 private:
  friend class detail::Topology;
  friend struct detail::MeshAccess;
  static constexpr Index most_ranks = Index{1} << 20;

  std::map<std::string, Index> sizes_;
  std::map<std::string, std::vector<int>> ranks_;
};

struct detail::MeshAccess {
  /// Without the axes that are not among `names`.
  static MeshShape within(const MeshShape& all, const auto& names) {
    MeshShape shape = all;
    const auto is_other = [&](const auto& axis) {
      return std::ranges::find(names, axis.first) == names.end();
    };
    std::erase_if(shape.sizes_, is_other);
    std::erase_if(shape.ranks_, is_other);
    return shape.sizes_.empty() ? all : shape;  // a misspelt axis is then refused by name
  }
};

}  // namespace tgraph
