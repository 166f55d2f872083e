// Meshes and placements as types, and `shard_tensor`, which ties a value to them.
#pragma once

#include <tgraph/ops/loop.hpp>

namespace tgraph {

/// An axis of a mesh of ranks: `struct Data : Axis<"dp"> {};`. Its size comes at launch.
template <detail::Name N>
struct Axis {
  using Named = detail::Named<N>;
  static constexpr std::string_view axis_name = N.view();
};

template <class... Axes>
struct Mesh {
  static_assert(sizeof...(Axes) <= detail::max_axes, "tgraph::Mesh: a mesh has at most 4 axes.");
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
struct Sum {};
struct Max {};
struct Min {};

namespace detail {

// A graph knows dimensions and axes by name alone, so the types that it is compared with are made of names.
template <class Dimension>
struct ShardOf {};
template <class... Axes>
struct MeshOf {};
template <class Mesh, class... Placements>
struct DistOf {};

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

struct Annotate : Op {
  static constexpr std::string_view name = "shard_tensor";
  static constexpr Role role = Role::annotation;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

/// In place. Its operand is an `Own`, another collective or a bucket of gradients.
struct AllReduce : Op {
  static constexpr std::string_view name = "all_reduce";
  static constexpr Role role = Role::collective;
};

using AxisNames = InlineVector<std::string_view, max_axes>;

/// `sharded` has the position that each axis cuts, or `none`.
constexpr Ref annotate(Ref x, const AxisNames& axes, const InlineVector<int, max_axes>& sharded) {
  Table<std::string_view>& known = x.context->graph.axes;
  const bool first = known.empty();
  Attributes attrs;
  for (int axis = 0; axis < axes.size(); ++axis) {
    if (axes.find(axes[axis]) != axis) fail("tgraph::shard_tensor: two axes of the mesh have one name.");
    if (first) {
      known.add(axes[axis]);
    } else if (known.size() != axes.size() || known[axis] != axes[axis]) {
      fail("tgraph::shard_tensor: a model can use only one mesh.");
    }
    attrs.sharded[axis] = sharded[axis];
  }
  return emit_from<Annotate>(x, x.shape(), attrs);
}

template <class P>
struct ShardedDims {
  static_assert(std::same_as<P, Replicate>, "tgraph::shard_tensor: a placement is a Shard or Replicate.");
  using type = Dims<>;
  static constexpr int position(Ref /*x*/) { return none; }
};
template <class D>
struct ShardedDims<Shard<D>> {
  using type = Dims<D>;
  static constexpr int position(Ref x) { return position_in<D>(x); }
};

template <class... Axes>
constexpr AxisNames names_of(Mesh<Axes...> /*mesh*/) {
  return {Axes::axis_name...};
}

template <class Mesh, class... Placements>
constexpr auto check_placements() {
  constexpr bool one_each = names_of(Mesh{}).size() == sizeof...(Placements);
  static_assert(one_each, "tgraph::shard_tensor: give one placement for each axis of the mesh.");
  return one_each;
}

}  // namespace detail

/// A mesh and a placement for each of its axes: how a tensor is distributed.
template <class M, class... Placements>
using DistAttr =
    detail::DistOf<typename detail::ByName<M>::type, typename detail::ByName<Placements>::type...>;

/// The same value, distributed as stated. Propagation works out the rest of the program, collectives too.
template <class M, class... Placements, AnyValue V>
constexpr auto shard_tensor(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using Sharded = decltype((Dims<>{} + ... + typename ShardedDims<Placements>::type{}));
  constexpr AxisNames axes = names_of(M{});
  const CallSite site(ref_of(x), where);
  if constexpr (check_placements<M, Placements...>() && check_in_operand<Sharded, typename V::dims>()) {
    return Access::wrap<V>(annotate(ref_of(x), axes, {ShardedDims<Placements>::position(ref_of(x))...}));
  } else {
    return x;
  }
}

}  // namespace tgraph
