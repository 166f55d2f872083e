// From the sizes that are known to all of them.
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

/// Shards and chunks alike are pieces of `each` units, the last ones short or empty: 5 by 2 is 2, 2, 1, 0.
constexpr Range piece_of(Range whole, Index unit, Index each, Index number) {
  const Index count = whole.size / unit;
  const Index first = std::min(count, each * number);
  return {std::min(each, count - first) * unit, whole.offset + first * unit, whole.global};
}

/// The global size of each extent, by dimension; 0 while unknown. Allocates nothing once it has its room.
class GlobalSizes {
 public:
  /// Forgets all but the static sizes.
  constexpr void reset(const Graph& graph) {
    for (Id id = 0; id < sizes_.size(); ++id) sizes_[id] = graph.dims[id].fixed;
    extend(graph);
  }

  /// From sizes of as many dimensions.
  constexpr void assign(const GlobalSizes& other) { std::ranges::copy(other.sizes_, sizes_.begin()); }

  friend constexpr bool operator==(const GlobalSizes& a, const GlobalSizes& b) {
    return std::ranges::equal(a.sizes_, b.sizes_);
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
    if (of(graph, dim) != 0 || graph.dims[graph.dims[dim].extent].local_of != none) return;
    fail("tgraph: the size of ", graph.dims[graph.dims[dim].extent].name,
         " is not known. Give it with tgraph::size<D>(n).");
  }

 private:
  constexpr bool apply_piece(const Graph& graph, const Relation& relation) {
    const Index whole = of(graph, relation.whole);
    const Index grains = of(graph, graph.grain(relation.whole));
    if (whole == 0 || grains == 0) return false;
    const bool news = of(graph, relation.parts[0]) == 0;
    const Range piece =
        piece_of({whole, 0, whole}, whole / grains, ceil_div(grains, relation.pieces), relation.margin);
    set(graph, relation.parts[0], piece.size);
    return news;
  }

  constexpr bool apply_windows(const Graph& graph, const Relation& relation) {
    const Index whole = of(graph, relation.whole), stated = of(graph, relation.parts[0]);
    if (whole == 0) return false;
    const std::string_view name = graph.dims[relation.whole].name;
    if (whole + relation.padding < relation.margin) {
      fail("tgraph: a window that spans ", relation.margin, " indices is larger than its input: ", name,
           " has ", whole, ", and ", relation.padding, " of padding.");
    }
    const Index count = (whole + relation.padding - relation.margin) / relation.stride + 1;
    if (stated != 0 && stated != count) {
      fail("tgraph: ", name, " (", whole, ") has room for ", count, " windows, but their dimension ",
           graph.dims[relation.parts[0]].name, " has the size ", stated, ".");
    }
    set(graph, relation.parts[0], count);
    return stated == 0;
  }

  constexpr bool apply(const Graph& graph, const Relation& relation) {
    const auto refuse_local = [&](Id dim) {
      if (graph.dims[graph.dims[dim].extent].local_of == none) return;
      fail("tgraph: ", graph.dims[dim].name,
           " differs from rank to rank, so it cannot be split, merged, sliced, joined or put in windows. Use "
           "dist_reshape.");
    };
    refuse_local(relation.whole);
    for (const Id part : relation.parts) refuse_local(part);
    if (relation.kind == Relation::Kind::piece) return apply_piece(graph, relation);
    if (relation.kind == Relation::Kind::windows) return apply_windows(graph, relation);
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

}  // namespace tgraph::detail
