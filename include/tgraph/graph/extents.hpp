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

/// The global size of each extent, by dimension. Allocates nothing once it has its room.
class GlobalSizes {
 public:
  /// Forgets all but the static sizes.
  constexpr void reset(const Graph& graph) {
    for (Id id = 0; id < sizes_.size(); ++id) sizes_[id] = static_size(graph.dims[id]);
    extend(graph);
  }

  /// From sizes of as many dimensions.
  constexpr void assign(const GlobalSizes& other) { std::ranges::copy(other.sizes_, sizes_.begin()); }

  friend constexpr bool operator==(const GlobalSizes& a, const GlobalSizes& b) {
    return std::ranges::equal(a.sizes_, b.sizes_);
  }

  /// Takes in the dimensions that `graph` has gained.
  constexpr void extend(const Graph& graph) {
    while (sizes_.size() < graph.dims.size()) sizes_.add(static_size(graph.dims[sizes_.size()]));
  }

  [[nodiscard]] constexpr bool knows(const Graph& graph, Id dim) const {
    return sizes_[graph.dims[dim].extent] != unknown;
  }

  /// 0 while it is unknown.
  [[nodiscard]] constexpr Index of(const Graph& graph, Id dim) const {
    return knows(graph, dim) ? sizes_[graph.dims[dim].extent] : 0;
  }

  constexpr void set(const Graph& graph, Id dim, Index size) {
    const Id extent = graph.dims[dim].extent;
    if (size < 0)
      fail("tgraph: the size of ", graph.dims[dim].name, " is ", size, "; it cannot be negative.");
    if (sizes_[extent] != unknown && sizes_[extent] != size) {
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
    if (knows(graph, dim) || graph.dims[graph.dims[dim].extent].local_of != none) return;
    fail("tgraph: the size of ", graph.dims[graph.dims[dim].extent].name,
         " is not known. Give it with tgraph::size<D>(n).");
  }

 private:
  static constexpr Index unknown = -1;

  static constexpr Index static_size(const DimRecord& dim) { return dim.fixed == 0 ? unknown : dim.fixed; }

  /// Returns whether that was news.
  constexpr bool derive(const Graph& graph, Id dim, Index size) {
    const bool is_new = !knows(graph, dim);
    set(graph, dim, size);
    return is_new;
  }

  constexpr bool apply_piece(const Graph& graph, const Relation& relation) {
    if (!knows(graph, relation.whole) || !knows(graph, graph.grain(relation.whole))) return false;
    const Index whole = of(graph, relation.whole);
    const Index grains = of(graph, graph.grain(relation.whole));
    if (whole == 0) return derive(graph, relation.parts[0], 0);
    const Range piece =
        piece_of({whole, 0, whole}, whole / grains, ceil_div(grains, relation.pieces), relation.margin);
    if (piece.size == 0)
      fail("tgraph: the size of ", graph.dims[relation.parts[0]].name, " is 0; it must be at least 1.");
    return derive(graph, relation.parts[0], piece.size);
  }

  constexpr bool apply_steps(const Graph& graph, const Relation& relation) {
    const Id part = relation.parts[0], whole = relation.whole;
    const bool is_exact = relation.kind == Relation::Kind::spread;
    if (!knows(graph, part) || (!is_exact && of(graph, part) == 0)) return false;
    const Index needed =
        checked_product(of(graph, part), relation.stride) - relation.stride + relation.margin;
    if (needed < 1 ||
        (knows(graph, whole) && (is_exact ? needed != of(graph, whole) : needed > of(graph, whole)))) {
      fail("tgraph: ", sized(graph, part), ", in steps of ", relation.stride, ", comes to ", needed,
           " indices, which do not suit ", sized(graph, whole), ".");
    }
    return is_exact && derive(graph, whole, needed);
  }

  constexpr bool apply_windows(const Graph& graph, const Relation& relation) {
    if (!knows(graph, relation.whole)) return false;
    const Index whole = of(graph, relation.whole), stated = of(graph, relation.parts[0]);
    const std::string_view name = graph.dims[relation.whole].name;
    if (whole + relation.padding < relation.margin) {
      fail("tgraph: a window that spans ", relation.margin, " indices is larger than its input: ", name,
           " has ", whole, ", and ", relation.padding, " of padding.");
    }
    const Index count = (whole + relation.padding - relation.margin) / relation.stride + 1;
    if (knows(graph, relation.parts[0]) && stated != count) {
      fail("tgraph: ", name, " (", whole, ") has room for ", count, " windows, but their dimension ",
           graph.dims[relation.parts[0]].name, " has the size ", stated, ".");
    }
    return derive(graph, relation.parts[0], count);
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
    if (relation.stride > 0) return apply_steps(graph, relation);
    const bool product = relation.kind == Relation::Kind::product;
    Index known = product ? 1 : relation.margin;
    Id open = none;
    for (const Id part : relation.parts) {
      if (knows(graph, part)) {
        known = product ? checked_product(known, of(graph, part)) : known + of(graph, part);
      } else if (open == none) {
        open = part;
      } else {
        return false;
      }
    }
    const Index whole = of(graph, relation.whole);
    if (!knows(graph, relation.whole))
      return open == none && relation.kind != Relation::Kind::within && derive(graph, relation.whole, known);
    if (relation.kind == Relation::Kind::within) {
      if (known > whole) broken(graph, relation);
      return false;
    }
    // A factor of 0 says nothing of another.
    const bool is_settled = open == none || (product && known == 0);
    if (!(is_settled ? known == whole : product ? whole % known == 0 : known < whole))
      broken(graph, relation);
    return !is_settled && derive(graph, open, product ? whole / known : whole - known);
  }

  [[nodiscard]] std::string sized(const Graph& graph, Id dim) const {
    return text(graph.dims[dim].name, knows(graph, dim) ? text(" (", of(graph, dim), ")") : "");
  }

  [[noreturn]] void broken(const Graph& graph, const Relation& relation) const {
    const bool within = relation.kind == Relation::Kind::within;
    if (within && relation.parts.empty())
      fail("tgraph: the index ", relation.margin - 1, " does not fit in ", sized(graph, relation.whole), ".");
    std::string parts = relation.margin == 0 ? "" : text(relation.margin);
    for (const Id part : relation.parts) {
      parts += text(parts.empty()                              ? ""
                    : relation.kind == Relation::Kind::product ? " x "
                                                               : " + ",
                    sized(graph, part));
    }
    fail("tgraph: ", parts, within ? " does not fit in " : " cannot equal ", sized(graph, relation.whole),
         ".");
  }

  Table<Index> sizes_;
};

}  // namespace tgraph::detail
