// From global sizes to the piece of each dimension that is at hand.
#pragma once

#include <tgraph/graph/extents.hpp>
#include <tgraph/graph/op.hpp>

namespace tgraph::detail {

/// A rank's place along each mesh axis.
struct MeshPosition {
  Index size[max_axes] = {1, 1, 1, 1, 1, 1};
  Index coordinate[max_axes] = {};  // all 0: the fullest rank
};

/// How many places apart the neighbours along an axis of `mesh` are.
constexpr Index stride_along(const MeshRecord& mesh, const MeshPosition& position, int axis) {
  Index stride = 1;
  for (int k = mesh.axes.find(axis) + 1; k < mesh.axes.size(); ++k) stride *= position.size[mesh.axes[k]];
  return stride;
}

/// The first shard and the first chunk are the largest, but their halos end at the border. So plans count
/// each halo, and each stage's layers, as large as they can be anywhere, and the offset then means nothing.
enum class Halos : std::uint8_t { exact, largest };

/// What a piece, `served`, reaches of `parent`. Each of the two is cut in units of its own.
constexpr Range halo_of(Range parent, Index unit, const Reach& reach, Range served, Index served_unit) {
  const Range grains = reach.from({served.size / served_unit, served.offset / served_unit},
                                  {parent.size / unit, parent.offset / unit});
  return {unit * grains.size, unit * grains.offset, parent.global};
}

/// The range of every dimension, on one rank and in the current pass of each loop.
class Ranges {
 public:
  /// Starts over, in the first pass of every loop.
  constexpr void reset(const Graph& graph, const GlobalSizes& sizes, const MeshPosition& mesh,
                       Halos halos = Halos::exact) {
    ranges_.assign(graph.dims.size(), {});
    passes_.assign(graph.scopes.size(), 0);
    mesh_ = mesh;
    halos_ = halos;
    for (Id id = 0; id < graph.dims.size(); ++id) {
      const Index global = sizes.of(graph, id);
      ranges_[id] = {global, 0, global};
    }
    cut_pieces(graph);
  }

  /// Takes the state of another for the same graph, and allocates nothing.
  constexpr void follow(const Ranges& other) {
    std::copy(other.ranges_.begin(), other.ranges_.end(), ranges_.begin());
    std::copy(other.passes_.begin(), other.passes_.end(), passes_.begin());
    mesh_ = other.mesh_;
    halos_ = other.halos_;
  }

  constexpr const Range& operator[](Id dim) const { return ranges_[dim]; }
  [[nodiscard]] constexpr Index pass(Id loop) const { return passes_[loop]; }

  [[nodiscard]] constexpr const MeshPosition& mesh() const { return mesh_; }

  /// For a dimension that has no global size.
  constexpr void set(Id dim, Range range) { ranges_[dim] = range; }

  /// The range of `dim` on another rank.
  [[nodiscard]] constexpr Range at(const Graph& graph, Id dim, const MeshPosition& mesh,
                                   Halos halos = Halos::exact) const {
    const DimRecord& record = graph.dims[dim];
    if (record.serves != none)
      return halo(graph, dim, at(graph, record.parent, mesh, halos), at(graph, record.serves, mesh, halos),
                  halos);
    if (record.parent != none) return cut(graph, dim, at(graph, record.parent, mesh, halos), mesh, halos);
    if (record.local_of == none) return ranges_[dim];
    const Index size = at(graph, record.local_of, mesh).size;
    return {size, 0, size};
  }

  constexpr void set_pass(const Graph& graph, Id loop, Index pass) {
    passes_[loop] = pass;
    if (graph.scopes[loop].chunk != 0) cut_pieces(graph);
  }

  /// The size of `dim` in grains, the units in which it can be cut.
  [[nodiscard]] constexpr Index grains(const Graph& graph, Id dim) const {
    return ranges_[dim].size / unit(graph, dim);
  }

  /// At least 1: a loop over an empty shard still has to write its sums.
  [[nodiscard]] constexpr Index passes(const Graph& graph, Id loop) const {
    const Scope& scope = graph.scopes[loop];
    if (scope.chunk == 0) return ranges_[scope.dim].size;
    return std::max<Index>(1, ceil_div(grains(graph, scope.dim), scope.chunk));
  }

  [[nodiscard]] constexpr Index start(const Graph& graph, const Start& start) const {
    Index at = start.constant;
    if (start.after != none) at += ranges_[start.after].size;
    if (start.piece != none)
      at += ranges_[start.piece].offset -
            ranges_[start.within == none ? graph.dims[start.piece].parent : start.within].offset;
    if (start.scan != none) {
      const Index pass = passes_[start.scan];
      at += graph.scopes[start.scan].reverse ? passes(graph, start.scan) - 1 - pass : pass;
    }
    return at;
  }

  [[nodiscard]] constexpr Extents extents(const Shape& shape) const {
    Extents sizes;
    for (const Id dim : shape) sizes.push_back(ranges_[dim].size);
    return sizes;
  }

  [[nodiscard]] constexpr Index elements(const Shape& shape) const {
    Index count = 1;
    for (const Id dim : shape) count *= ranges_[dim].size;
    return count;
  }

  [[nodiscard]] constexpr Index bytes(const NodeRecord& node) const {
    return is_call(node) ? 0 : elements(node.shape) * size_of(node.dtype);
  }

  /// The indices in one grain. A dimension whose size nothing has given yet has no pieces to speak of.
  [[nodiscard]] constexpr Index unit(const Graph& graph, Id dim) const {
    const Index grains = ranges_[graph.grain(dim)].global;
    return grains == 0 ? 1 : std::max<Index>(1, ranges_[graph.dims[dim].extent].global / grains);
  }

 private:
  [[nodiscard]] constexpr Range cut(const Graph& graph, Id dim, Range parent, const MeshPosition& mesh,
                                    Halos halos) const {
    const auto [axis, loop] = graph.dims[dim].cut;
    const Index step = unit(graph, dim);
    if (axis == none) return piece_of(parent, step, graph.scopes[loop].chunk, passes_[loop]);
    if (axis == graph.pipeline.axis) {
      const Table<Index>& layers = graph.pipeline.layers;
      const Index largest = std::max_element(layers.begin(), layers.end()) - layers.begin();
      return graph.pipeline.piece(parent, halos == Halos::largest ? largest : mesh.coordinate[axis]);
    }
    return piece_of(parent, step, ceil_div(parent.size / step, mesh.size[axis]), mesh.coordinate[axis]);
  }

  [[nodiscard]] constexpr Range halo(const Graph& graph, Id dim, Range parent, Range served,
                                     Halos halos) const {
    const Reach& reach = graph.dims[dim].reach;
    const Index own = unit(graph, dim), other = unit(graph, graph.dims[dim].serves);
    if (halos == Halos::largest)
      return {std::min(parent.size, own * reach.most(served.size / other)), parent.offset, parent.global};
    return halo_of(parent, own, reach, served, other);
  }

  constexpr void cut_pieces(const Graph& graph) {
    for (Id id = 0; id < graph.dims.size(); ++id) {
      const DimRecord& dim = graph.dims[id];
      if (dim.serves != none) {
        ranges_[id] = halo(graph, id, ranges_[dim.parent], ranges_[dim.serves], halos_);
      } else if (dim.parent != none) {
        ranges_[id] = cut(graph, id, ranges_[dim.parent], mesh_, halos_);
      }
      if (dim.local_of != none) ranges_[id] = at(graph, id, mesh_);
    }
  }

  Table<Range> ranges_;
  Table<Index> passes_;
  MeshPosition mesh_;
  Halos halos_ = Halos::exact;
};

}  // namespace tgraph::detail
