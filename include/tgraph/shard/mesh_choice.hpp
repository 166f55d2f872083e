// What a search has decided besides the sizes of a mesh. The MeshShape that it returns carries this.
#pragma once

#include <tgraph/graph/table.hpp>
#include <tgraph/shard/mesh_shape.hpp>

namespace tgraph::detail {

inline constexpr std::string_view pipeline_axis = "pp", context_axis = "cp";

/// How an axis treats one node.
struct Pick {
  int factor = none;     // that it splits
  int offered = none;    // the position at which the node's users find its value cut
  bool settles = false;  // its Partial is reduced at once, which also has its gradient placed as it was
  friend auto operator<=>(const Pick&, const Pick&) = default;
};

/// An axis that the model does not have.
struct AddedAxis {
  std::string_view name;
  /// The seconds that a byte on a rank counts as.
  double price = 0;
  /// The position at which it cuts each parameter that it does. Any function of these weights goes by that.
  std::map<std::string, int> parameters = {};
  /// For each forward node of the function that was searched, which has this fingerprint.
  std::vector<Pick> picks = {};
  std::uint64_t fingerprint = 0;
  bool cuts_most_weights = false;
};

struct MeshChoice {
  std::vector<AddedAxis> axes;  // the outermost first
  int zero = 0;
  std::string zero_axis = {};
  std::string report = {};
};

/// Whether bind gives a model that axis, if it has none of the name.
inline bool adds_axis(const MeshShape& shape, std::string_view name) {
  const auto& choice = MeshAccess::choice(shape);
  return name == pipeline_axis || name == context_axis ||
         (choice && std::ranges::count(choice->axes, name, &AddedAxis::name) > 0);
}

}  // namespace tgraph::detail
