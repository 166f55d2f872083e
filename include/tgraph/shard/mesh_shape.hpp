// The sizes and the ranks that a launch gives the meshes of a model.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <sstream>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace tgraph {
namespace detail {
class Topology;
struct MeshAccess;
struct MeshChoice;
}  // namespace detail

/// Sizes of mesh axes, by name. An axis that is not named has size 1. Unless the model has axes of those
/// names, `pp` cuts its layers into stages, `cp` shards its sequence, and `auto` has `plan_for` choose a
/// mesh.
class MeshShape {
 public:
  MeshShape() = default;

  /// From text such as `dp=2`, `dp=2,tp=4` or `auto=8`. `auto` alone is for all ranks of the communicator.
  explicit MeshShape(const std::string& text) {
    if (text == automatic) {
      sizes_.emplace(text, 0);
      return;
    }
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

  /// Gives the stages of `pp` these numbers of layers, instead of those that even out their work.
  [[nodiscard]] MeshShape with_stages(std::vector<Index> layers) const {
    MeshShape shape = *this;
    shape.stages_ = std::move(layers);
    return shape;
  }

  /// Has `pp` cut a rank's batch into at most this many parts, instead of the number that is predicted to be
  /// fastest.
  [[nodiscard]] MeshShape with_micro_batches(Index count) const {
    if (count < 1) detail::fail("tgraph: a batch has at least 1 micro-batch, and not ", count, ".");
    MeshShape shape = *this;
    shape.micro_batches_ = count;
    return shape;
  }

  /// The product of the sizes.
  [[nodiscard]] Index ranks() const {
    Index count = 1;
    for (const auto& axis : sizes_) count *= std::max<Index>(axis.second, 1);
    return count;
  }

  [[nodiscard]] const std::map<std::string, Index>& axes() const { return sizes_; }
  /// The layers of each stage. The mesh of a plan with a pipeline has them.
  [[nodiscard]] const std::vector<Index>& stages() const { return stages_; }
  [[nodiscard]] bool is_auto() const { return sizes_.contains(automatic); }

 private:
  friend class detail::Topology;
  friend struct detail::MeshAccess;
  static constexpr Index most_ranks = Index{1} << 20;
  static constexpr const char* automatic = "auto";

  std::map<std::string, Index> sizes_;
  std::map<std::string, std::vector<int>> ranks_;
  std::vector<Index> stages_;
  Index micro_batches_ = 0;
  std::shared_ptr<const detail::MeshChoice> choice_;  // of a search
};

struct detail::MeshAccess {
  static auto& sizes(auto& shape) { return shape.sizes_; }
  static auto& choice(auto& shape) { return shape.choice_; }
  static Index micro_batches(const MeshShape& shape) { return shape.micro_batches_; }
  static bool lists_ranks(const MeshShape& shape) { return !shape.ranks_.empty(); }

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
