// Meshes and placements as types, and their records in a graph.
#pragma once

#include <tgraph/ops/loop.hpp>

namespace tgraph {

/// An axis of a mesh of ranks: `struct Data : Axis<"dp"> {};`. Its size comes at launch.
template <detail::Name N>
struct Axis {
  using Named = detail::Named<N>;
  static constexpr std::string_view axis_name = N.view();
};

/// The first mesh that a model names holds every rank. Others may hold any of them, and have other axes.
template <class... Axes>
struct Mesh {
  static_assert(sizeof...(Axes) <= detail::max_axes, "tgraph::Mesh: a mesh has at most 6 axes.");
};

/// The ranks of `M` whose coordinate along `A` is `Coordinate`. The axis stays, with size 1.
template <class M, class A, int Coordinate>
struct SubMesh {
  static_assert(Coordinate >= 0, "tgraph::SubMesh: a coordinate cannot be negative.");
};

/// A dimension with one index for each rank along `A`. Bind gives it its size.
template <class A>
struct Along : Dim<detail::suffixed<A::axis_name.size()>(A::axis_name, "_ranks")> {};

/// A rank's own piece of `D`, as a dimension in its own right.
template <Dimension D>
struct LocalOf {
  static constexpr auto name = detail::suffixed<D::spec.name.size()>(D::spec.name, "_local");
  using Named = detail::Named<name>;
  static constexpr detail::DimSpec spec{
      name.view(), detail::key_of(name.view()), name.view(), detail::key_of(name.view()), 0, true};
};

// Placements: what the ranks along one axis hold of a tensor.

/// Each holds a piece of `D`.
template <Dimension D>
struct Shard {};

/// Each holds all of it.
struct Replicate {};

/// Each holds a share of every element, and `Combine` of the shares is the value.
template <class Combine>
struct Partial {};

using Sum = std::integral_constant<Reduction, Reduction::sum>;
using Mean = std::integral_constant<Reduction, Reduction::mean>;
using Max = std::integral_constant<Reduction, Reduction::max>;
using Min = std::integral_constant<Reduction, Reduction::min>;
using Product = std::integral_constant<Reduction, Reduction::product>;
using Any = std::integral_constant<Reduction, Reduction::any>;
using All = std::integral_constant<Reduction, Reduction::all>;

/// A placement as a value. With neither member set, it is Replicate.
struct Placement {
  int shard = -1;  // the position of the dimension
  Reduction partial = Reduction::none;
  friend constexpr bool operator==(Placement, Placement) = default;
};

namespace detail {

using AxisNames = InlineVector<std::string_view, max_axes>;

/// A mesh, as a value that names its axes.
struct MeshSpec {
  AxisNames axes;
  PerAxis fixed = {};  // by place in `axes`
  friend constexpr bool operator==(const MeshSpec&, const MeshSpec&) = default;
};

template <class M>
struct MeshTraits;

template <class... Axes>
struct MeshTraits<Mesh<Axes...>> {
  static constexpr MeshSpec spec{{Axes::axis_name...}};
};

template <class M, class A, int Coordinate>
struct MeshTraits<SubMesh<M, A, Coordinate>> {
  static constexpr int place = MeshTraits<M>::spec.axes.find(A::axis_name);
  static_assert(place != none, "tgraph::SubMesh: the mesh has no such axis.");
  static constexpr MeshSpec spec = [] {
    MeshSpec cut = MeshTraits<M>::spec;
    cut.fixed[std::max(place, 0)] = Coordinate;
    return cut;
  }();
};

/// The mesh's number in the graph, added on first use.
constexpr int mesh_in(Graph& graph, const MeshSpec& spec) {
  MeshRecord mesh;
  int known = 0;
  for (const std::string_view name : spec.axes) {
    int axis = 0;
    while (axis < graph.axes.size() && graph.axes[axis] != name) ++axis;
    if (mesh.axes.contains(axis)) fail("tgraph: two axes of a mesh have the name ", name, ".");
    if (axis == max_axes) fail("tgraph: the meshes of a model have at most ", max_axes, " axes together.");
    axis < graph.axes.size() ? ++known : graph.axes.add(name);
    mesh.axes.push_back(axis);
  }
  while (mesh.root < graph.meshes.size() && graph.meshes[mesh.root].axes != mesh.axes) ++mesh.root;
  if (mesh.root == graph.meshes.size()) {
    if (known > 0) fail("tgraph: two different meshes share an axis. For a part of a mesh, use SubMesh.");
    graph.meshes.add(mesh);
  }
  for (int place = 0; place < mesh.axes.size(); ++place) mesh.fixed[mesh.axes[place]] = spec.fixed[place];
  for (int id = 0; id < graph.meshes.size(); ++id) {
    if (graph.meshes[id].root == mesh.root && graph.meshes[id].fixed == mesh.fixed) return id;
  }
  return graph.meshes.add(mesh);
}

constexpr Dist dist_in(Graph& graph, const MeshSpec& spec,
                       const InlineVector<Placement, max_axes>& placements) {
  Dist dist{mesh_in(graph, spec)};
  const MeshRecord& mesh = graph.meshes[dist.mesh];
  for (int place = 0; place < mesh.axes.size(); ++place) {
    const int axis = mesh.axes[place];
    if (!mesh.spans(axis)) continue;  // with one rank, all placements are the same
    dist.sharded[axis] = placements[place].shard;
    dist.partial[axis] = placements[place].partial;
  }
  return dist;
}

/// A Dist that means the same in every graph. With no axes, the tensor is on no mesh.
struct PortableDist {
  MeshSpec mesh;
  InlineVector<Placement, max_axes> placements;
  friend constexpr bool operator==(const PortableDist&, const PortableDist&) = default;
};

constexpr PortableDist portable(const Graph& graph, const Dist& dist) {
  PortableDist out;
  for (int place = 0;
       dist.mesh != none && !graph.meshes.empty() && place < graph.meshes[dist.mesh].axes.size(); ++place) {
    const int axis = graph.meshes[dist.mesh].axes[place];
    out.mesh.axes.push_back(graph.axes[axis]);
    out.mesh.fixed[place] = graph.meshes[dist.mesh].fixed[axis];
    out.placements.push_back({dist.sharded[axis], dist.partial[axis]});
  }
  return out;
}

constexpr Dist dist_in(Graph& graph, const PortableDist& dist) {
  if (dist.placements.empty()) return {};
  return dist_in(graph, dist.mesh, dist.placements);
}

template <class P>
struct PlacementTraits {
  static_assert(std::same_as<P, Replicate>, "tgraph: a placement is a Shard, Replicate or a Partial.");
  using dims = Dims<>;
  static constexpr Reduction partial = Reduction::none;
};
template <class D>
struct PlacementTraits<Shard<D>> : PlacementTraits<Replicate> {
  using dims = Dims<D>;
};
template <class Combine>
struct PlacementTraits<Partial<Combine>> : PlacementTraits<Replicate> {
  static constexpr Reduction partial = Combine::value;
};

template <class... Ps>
using ShardedDims = decltype((Dims<>{} + ... + typename PlacementTraits<Ps>::dims{}));

/// The placements of a tensor with the dimensions `List`.
template <class M, class List, class... Ps>
constexpr Dist dist_of_type(Graph& graph) {
  const Shape shape = List::shape(graph);
  [[maybe_unused]] const auto position = [&](const Shape& cut) {
    return cut.empty() ? none : shape.find(cut[0]);
  };
  return dist_in(
      graph, MeshTraits<M>::spec,
      {Placement{position(PlacementTraits<Ps>::dims::shape(graph)), PlacementTraits<Ps>::partial}...});
}

template <class M, class... Placements>
constexpr auto check_placements() {
  constexpr bool one_each = MeshTraits<M>::spec.axes.size() == sizeof...(Placements);
  static_assert(one_each, "tgraph: give one placement for each axis of the mesh.");
  return one_each;
}

constexpr bool suits_partial(DType dtype, Reduction partial) {
  if (partial == Reduction::none) return true;
  if (partial == Reduction::mean) return is_floating(dtype);
  return (dtype == DType::boolean) == (partial == Reduction::any || partial == Reduction::all);
}

template <class T, class... Placements>
constexpr auto check_partials() {
  constexpr bool all_suit = (suits_partial(dtype_of<T>, PlacementTraits<Placements>::partial) && ...);
  static_assert(all_suit,
                "tgraph: Any and All are for bool, Mean is for floats, and the others are for numbers.");
  return all_suit;
}

/// Whether a tensor of `T` with the dimensions `List` can be placed so.
template <class T, class List, class M, class... Ps>
constexpr auto check_dist() {
  if constexpr (check_placements<M, Ps...>()) {
    return check_in_operand<ShardedDims<Ps...>, List>() && check_partials<T, Ps...>();
  } else {
    return false;
  }
}

}  // namespace detail
}  // namespace tgraph
