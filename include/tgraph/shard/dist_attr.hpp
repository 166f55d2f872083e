// A tensor's dist attribute: as a type, and as a value that reads both as placements and as a dims mapping.
#pragma once

#include <tgraph/graph/extents.hpp>
#include <tgraph/shard/mesh.hpp>

namespace tgraph {
namespace detail {

// A graph knows dimensions and axes by name alone, so the types that it is compared with are made of names.
template <class Dimension>
struct ShardOf {};
template <class Axis, int Coordinate>
struct FixedAt {};
template <class... Axes>
struct MeshOf {};
template <class Mesh, class... Placements>
struct DistOf {
  using mesh = Mesh;
};

template <class P>
struct ByName {
  using type = P;
};
template <class D>
struct ByName<Shard<D>> {
  using type = ShardOf<typename D::Named>;
};
template <class... Axes>
struct ByName<Mesh<Axes...>> {
  using type = MeshOf<typename Axes::Named...>;
};
template <class M, class A, int Coordinate>
struct ByName<SubMesh<M, A, Coordinate>> {
  template <class... Axes>
  static auto fix(MeshOf<Axes...>) -> MeshOf<
      std::conditional_t<std::same_as<Axes, typename A::Named>, FixedAt<Axes, Coordinate>, Axes>...>;
  using type = decltype(fix(typename ByName<M>::type{}));
};

}  // namespace detail

/// A mesh and a placement for each of its axes: how a tensor is distributed.
template <class M, class... Placements>
using DistAttr =
    detail::DistOf<typename detail::ByName<M>::type, typename detail::ByName<Placements>::type...>;

/// The dist attributes of an op's result and of its operands.
template <class Result, class... Operands>
struct OpDistAttr {
  using mesh = typename Result::mesh;
};

/// How a tensor of `rank` dimensions is distributed, as a value.
class Distribution {
 public:
  /// From one placement for each mesh axis.
  constexpr Distribution(int rank, const std::vector<Placement>& placements) : rank_(rank) {
    for (const Placement placement : placements) {
      if (placement.shard < -1 || placement.shard >= rank ||
          (placement.shard >= 0 && placement.partial != Reduction::none)) {
        detail::fail("tgraph::Distribution: a placement shards position ", placement.shard, " of ", rank,
                     ", which is out of range or also a Partial.");
      }
      placements_.push_back(placement);
    }
  }

  /// From the mesh axis of each dimension, or -1, and the partial status of each axis.
  static constexpr Distribution from_dims_mapping(const std::vector<int>& mapping,
                                                  const std::vector<Reduction>& partial_status) {
    std::vector<Placement> placements;
    placements.reserve(partial_status.size());
    for (const Reduction partial : partial_status) placements.push_back({-1, partial});
    for (std::size_t p = 0; p < mapping.size(); ++p) {
      if (mapping[p] == -1) continue;
      const auto axis = static_cast<std::size_t>(mapping[p]);
      if (axis >= placements.size() || placements[axis].shard != -1) {
        detail::fail("tgraph::Distribution: the mesh axis ", mapping[p],
                     " is out of range, or shards two dimensions.");
      }
      placements[axis].shard = static_cast<int>(p);
    }
    return {static_cast<int>(mapping.size()), placements};
  }

  [[nodiscard]] constexpr std::vector<Placement> placements() const {
    return {placements_.begin(), placements_.end()};
  }

  /// The axes that shard a dimension, outermost first.
  [[nodiscard]] constexpr std::vector<int> axes_of(int position) const {
    std::vector<int> axes;
    for (int axis = 0; axis < placements_.size(); ++axis) {
      if (placements_[axis].shard == position) axes.push_back(axis);
    }
    return axes;
  }

  /// Throws if several axes shard one dimension, which a dims mapping cannot say.
  [[nodiscard]] constexpr std::vector<int> dims_mapping() const {
    std::vector<int> mapping;
    for (int p = 0; p < rank_; ++p) {
      const std::vector<int> axes = axes_of(p);
      if (axes.size() > 1)
        detail::fail("tgraph::Distribution: several axes shard position ", p, ". Use axes_of.");
      mapping.push_back(axes.empty() ? -1 : axes[0]);
    }
    return mapping;
  }

  [[nodiscard]] constexpr std::vector<Reduction> partial_status() const {
    std::vector<Reduction> status;
    for (const Placement placement : placements_) status.push_back(placement.partial);
    return status;
  }

  struct Piece {
    std::vector<Index> sizes, offsets;
  };

  /// What the rank at `coordinates` of a mesh holds of a tensor of the `global` sizes.
  [[nodiscard]] constexpr Piece local(const std::vector<Index>& global, const std::vector<Index>& mesh,
                                      const std::vector<Index>& coordinates) const {
    if (std::ssize(global) != rank_ || std::ssize(mesh) != placements_.size() ||
        coordinates.size() != mesh.size()) {
      detail::fail("tgraph::Distribution: it needs ", rank_, " sizes, and ", placements_.size(),
                   " axes and coordinates.");
    }
    Piece piece{global, std::vector<Index>(global.size())};
    for (std::size_t axis = 0; axis < mesh.size(); ++axis) {
      if (coordinates[axis] < 0 || coordinates[axis] >= mesh[axis]) {
        detail::fail("tgraph::Distribution: the coordinate ", coordinates[axis],
                     " is not on an axis of size ", mesh[axis], ".");
      }
      const int position = placements_[static_cast<int>(axis)].shard;
      if (position == -1) continue;
      Index& size = piece.sizes[static_cast<std::size_t>(position)];
      Index& offset = piece.offsets[static_cast<std::size_t>(position)];
      const detail::Range cut =
          detail::piece_of({size, offset}, 1, detail::ceil_div(size, mesh[axis]), coordinates[axis]);
      size = cut.size;
      offset = cut.offset;
    }
    return piece;
  }

  friend constexpr bool operator==(const Distribution&, const Distribution&) = default;

 private:
  int rank_;
  detail::InlineVector<Placement, detail::max_axes> placements_;
};

}  // namespace tgraph
