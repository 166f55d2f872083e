// From the sizes that are known to all of them, and from global sizes to the piece at hand.
#pragma once

#include <algorithm>
#include <tgraph/core/view.hpp>
#include <tgraph/graph/records.hpp>

namespace tgraph::detail {

/// No tensor may have more elements, so that byte counts and their sums stay far from overflow.
inline constexpr Index max_elements = Index{1} << 48;

constexpr Index checked_product(Index a, Index b) {
  if (b != 0 && a > max_elements / b) fail("tgraph: a tensor would have more than 2^48 elements.");
  return a * b;
}

/// The global size of each extent, by dimension; 0 while unknown. Allocates nothing once it has its room.
class GlobalSizes {
 public:
  /// Forgets all but the static sizes.
  constexpr void reset(const Graph& graph) {
    for (Id id = 0; id < sizes_.size(); ++id) sizes_[id] = graph.dims[id].fixed;
    extend(graph);
  }

  /// Takes in the dimensions that `graph` has gained.
  constexpr void extend(const Graph& graph) {
    while (sizes_.size() < graph.dims.size()) sizes_.add(graph.dims[sizes_.size()].fixed);
  }

  [[nodiscard]] constexpr Index of(const Graph& graph, Id dim) const {
    return sizes_[graph.dims[dim].extent];
  }

  constexpr void set(const Graph& graph, Id dim, Index size) {
    const Id extent = graph.dims[dim].extent;
    if (size < 1)
      fail("tgraph: the size of ", graph.dims[dim].name, " is ", size, "; it must be at least 1.");
    if (sizes_[extent] != 0 && sizes_[extent] != size) {
      fail("tgraph: ", graph.dims[dim].name, " has the size ", sizes_[extent], " in one place and ", size,
           " in another.");
    }
    sizes_[extent] = checked_product(size, 1);
  }

  constexpr void set(const Graph& graph, const Sizes& given) {
    for (Id id = 0; id < graph.dims.size(); ++id) {
      const Index size = graph.dims[id].extent == id ? given.find(graph.dims[id].name) : 0;
      if (size != 0) set(graph, id, size);
    }
  }

  /// How many whole grains of `dim` fit in `count` of its indices; at least 1.
  [[nodiscard]] constexpr Index grains_in(const Graph& graph, Id dim, Index count) const {
    return std::max<Index>(1, count / (of(graph, dim) / of(graph, graph.grain(dim))));
  }

  /// Derives what the relations determine, and checks those that are fully known.
  constexpr void solve(const Graph& graph) {
    for (bool progress = true; progress;) {
      progress = false;
      for (const Relation& relation : graph.relations) progress = apply(graph, relation) || progress;
    }
  }

  constexpr void require(const Graph& graph, Id dim) const {
    if (of(graph, dim) != 0) return;
    fail("tgraph: the size of ", graph.dims[graph.dims[dim].extent].name,
         " is not known. Give it with tgraph::size<D>(n).");
  }

 private:
  constexpr bool apply(const Graph& graph, const Relation& relation) {
    const bool product = relation.kind == Relation::Kind::product;
    Index known = product ? 1 : relation.margin;
    Id unknown = none;
    for (const Id part : relation.parts) {
      const Index size = of(graph, part);
      if (size != 0) {
        known = product ? checked_product(known, size) : known + size;
      } else if (unknown == none) {
        unknown = part;
      } else {
        return false;
      }
    }
    const Index whole = of(graph, relation.whole);
    if (relation.kind == Relation::Kind::within) {
      if (whole != 0 && known > whole) broken(graph, relation);
      return false;
    }
    if (whole == 0) {
      if (unknown == none) set(graph, relation.whole, known);
      return unknown == none;
    }
    const bool holds = unknown == none ? known == whole : product ? whole % known == 0 : known < whole;
    if (!holds) broken(graph, relation);
    if (unknown != none) set(graph, unknown, product ? whole / known : whole - known);
    return unknown != none;
  }

  [[noreturn]] void broken(const Graph& graph, const Relation& relation) const {
    const auto sized = [&](Id dim) {
      return text(graph.dims[dim].name, of(graph, dim) == 0 ? "" : text(" (", of(graph, dim), ")"));
    };
    const bool within = relation.kind == Relation::Kind::within;
    std::string parts = relation.margin == 0 ? "" : text(relation.margin);
    for (const Id part : relation.parts) {
      parts += text(parts.empty()                              ? ""
                    : relation.kind == Relation::Kind::product ? " x "
                                                               : " + ",
                    sized(part));
    }
    fail("tgraph: ", parts, within ? " does not fit in " : " cannot equal ", sized(relation.whole), ".");
  }

  Table<Index> sizes_;
};

/// A rank's place in the mesh.
struct MeshPosition {
  Index size[max_axes] = {1, 1, 1, 1};
  Index coordinate[max_axes] = {};  // all 0: the fullest rank
};

/// The range of every dimension, on one rank and in the current pass of each loop.
class Ranges {
 public:
  /// Starts over, in the first pass of every loop, whose chunks are the largest.
  void reset(const Graph& graph, const GlobalSizes& sizes, const MeshPosition& mesh) {
    while (ranges_.size() < graph.dims.size()) ranges_.add({});
    while (passes_.size() < graph.scopes.size()) passes_.add(0);
    std::ranges::fill(passes_, 0);
    mesh_ = mesh;
    for (Id id = 0; id < graph.dims.size(); ++id) {
      const Index global = sizes.of(graph, id);
      ranges_[id] = {global, 0, global};
    }
    cut_pieces(graph);
  }

  const Range& operator[](Id dim) const { return ranges_[dim]; }
  [[nodiscard]] Index pass(Id loop) const { return passes_[loop]; }

  void set_pass(const Graph& graph, Id loop, Index pass) {
    passes_[loop] = pass;
    if (graph.scopes[loop].chunk != 0) cut_pieces(graph);
  }

  /// The size of `dim` in grains, the units in which it can be cut.
  [[nodiscard]] Index grains(const Graph& graph, Id dim) const {
    return ranges_[dim].size / unit(graph, dim);
  }

  /// At least 1: a loop over an empty shard still has to write its sums.
  [[nodiscard]] Index passes(const Graph& graph, Id loop) const {
    const Scope& scope = graph.scopes[loop];
    if (scope.chunk == 0) return ranges_[scope.dim].size;
    return std::max<Index>(1, ceil_div(grains(graph, scope.dim), scope.chunk));
  }

  [[nodiscard]] Index start(const Graph& graph, const Start& start) const {
    Index at = start.constant;
    if (start.after != none) at += ranges_[start.after].size;
    if (start.piece != none)
      at += ranges_[start.piece].offset - ranges_[graph.dims[start.piece].parent].offset;
    if (start.scan != none) {
      const Index pass = passes_[start.scan];
      at += graph.scopes[start.scan].reverse ? passes(graph, start.scan) - 1 - pass : pass;
    }
    return at;
  }

  [[nodiscard]] Extents extents(const Shape& shape) const {
    Extents sizes;
    for (const Id dim : shape) sizes.push_back(ranges_[dim].size);
    return sizes;
  }

  [[nodiscard]] Index elements(const Shape& shape) const {
    Index count = 1;
    for (const Id dim : shape) count *= ranges_[dim].size;
    return count;
  }

  [[nodiscard]] Index bytes(const NodeRecord& node) const {
    return elements(node.shape) * size_of(node.dtype);
  }

 private:
  [[nodiscard]] Index unit(const Graph& graph, Id dim) const {
    return ranges_[dim].global / ranges_[graph.grain(dim)].global;
  }

  // Shards and chunks alike are ceil-sized pieces, the last ones short or empty: 5 over 4 is 2, 2, 1, 0.
  void cut_pieces(const Graph& graph) {
    for (Id id = 0; id < graph.dims.size(); ++id) {
      const DimRecord& dim = graph.dims[id];
      if (dim.parent == none) continue;
      const Index count = grains(graph, dim.parent);
      const bool in_time = dim.cut.axis == none;
      const Index each =
          in_time ? graph.scopes[dim.cut.loop].chunk : ceil_div(count, mesh_.size[dim.cut.axis]);
      const Index first =
          std::min(count, each * (in_time ? passes_[dim.cut.loop] : mesh_.coordinate[dim.cut.axis]));
      ranges_[id].size = std::min(each, count - first) * unit(graph, id);
      ranges_[id].offset = ranges_[dim.parent].offset + first * unit(graph, id);
    }
  }

  Table<Range> ranges_;
  Table<Index> passes_;
  MeshPosition mesh_;
};

}  // namespace tgraph::detail
