// Ops that move nothing between ranks, and declare what the ranks hold to be another tensor. Each has the
// placement that its operand must have, `from`, and that of its result, `to`. Its gradient swaps the two.
#pragma once

#include <tgraph/ops/math.hpp>
#include <tgraph/shard/annotate.hpp>

namespace tgraph {
namespace detail {

constexpr Dist without_partials(Dist dist) {
  for (Reduction& partial : dist.partial) partial = Reduction::none;
  return dist;
}

template <class O>
constexpr Ref declare(Ref x, const Shape& shape, const Dist& from, const Dist& to, Placing attrs = {}) {
  attrs.from = x.context->graph.dists.add(from);
  attrs.to = x.context->graph.dists.add(to);
  return emit_from<O>(x, shape, attrs);
}

constexpr Dist from_of(const Backward& b) { return b.out.context->graph.dists[b.attrs().as<Placing>().from]; }
constexpr Dist to_of(const Backward& b) { return b.out.context->graph.dists[b.attrs().as<Placing>().to]; }

constexpr Ref ranks_along(Ref like, int axis) {
  return emit_leaf<Constant>(*like.context, like.dtype(), {}, Literal{.size_of_axis = axis});
}

struct Declaration : Op {
  static constexpr Behaviour does = annotating;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return rule_of_relabelling(graph, node);
  }
};

struct ToLocal : Declaration {
  static constexpr std::string_view name = "dtensor_to_local";
  static constexpr Ref gradient(const Backward& b);
};

constexpr Ref to_local(Ref x, const Shape& local, const Dist& from, const Dist& of_gradient) {
  const int index = x.context->graph.dists.add(of_gradient);
  const bool varies = of_gradient != Dist{from.mesh} || from != Dist{from.mesh};
  return declare<ToLocal>(x, local, from, {from.mesh}, {.of_gradient = index, .varies = varies});
}

struct FromLocal : Declaration {
  static constexpr std::string_view name = "dtensor_from_local";
  static constexpr Ref gradient(const Backward& b) {
    const Dist to = to_of(b);
    const Ref share = b.in(0);
    const auto local = [&](Ref whole) { return to_local(whole, share.shape(), without_partials(to), to); };
    Ref grad = local(b.grad);
    Reduction kind = Reduction::none;
    for (int axis = 0; axis < max_axes; ++axis) {
      if (to.partial[axis] == Reduction::mean) grad = grad / ranks_along(grad, axis);
      if (to.partial[axis] == Reduction::none) continue;
      const Reduction own = to.partial[axis] == Reduction::mean ? Reduction::sum : to.partial[axis];
      if (kind != Reduction::none && own != kind)
        fail("tgraph::dtensor_from_local: mixed Partials have no gradient.");
      kind = own;
    }
    if (kind == Reduction::product) return grad * local(b.out) / share;
    if (kind != Reduction::max && kind != Reduction::min) return grad;
    // Ranks that tie share it evenly.
    const Ref hits = convert(map<Equal>(share, local(b.out)), share.dtype());
    Dist summed = to;
    for (Reduction& partial : summed.partial) partial = partial == Reduction::none ? partial : Reduction::sum;
    return grad * hits / local(declare<FromLocal>(hits, b.out.shape(), {to.mesh}, summed));
  }
};

constexpr Ref ToLocal::gradient(const Backward& b) {
  const Dist dist = b.out.context->graph.dists[b.attrs().as<Placing>().of_gradient];
  return declare<FromLocal>(b.grad, b.in(0).shape(), {dist.mesh}, dist);
}

struct DistReshape : Declaration {
  static constexpr std::string_view name = "dist_reshape";
  static constexpr Rule rule(const Graph& /*graph*/, const NodeRecord& /*node*/) { return {}; }
  static constexpr Ref gradient(const Backward& b) {
    return declare<DistReshape>(b.grad, b.in(0).shape(), without_partials(to_of(b)),
                                without_partials(from_of(b)));
  }
};

/// What the ranks of a sub-mesh hold of a tensor on its parent.
struct ToSubMesh : Declaration {
  static constexpr std::string_view name = "sub_mesh_tensor";
  static constexpr Ref gradient(const Backward& b);
};

/// A tensor on the parent that is the operand on its sub-mesh, and zero on the other ranks.
struct FromSubMesh : Declaration {
  static constexpr std::string_view name = "global_mesh_tensor";
  static constexpr Ref gradient(const Backward& b) {
    return declare<ToSubMesh>(b.grad, b.in(0).shape(), without_partials(to_of(b)),
                              without_partials(from_of(b)), {.axis = b.attrs().as<Placing>().axis});
  }
};

constexpr Ref ToSubMesh::gradient(const Backward& b) {
  const int axis = b.attrs().as<Placing>().axis;
  Dist whole = without_partials(from_of(b));
  if (whole.sharded[axis] == none) whole.partial[axis] = Reduction::sum;  // each copy has its own gradient
  return declare<FromSubMesh>(b.grad, b.in(0).shape(), without_partials(to_of(b)), whole, {.axis = axis});
}

/// The placement that the annotation or declaration which made `x` states. Its mesh is `none` if none did.
constexpr Dist stated_dist(Ref x) {
  const auto placing = x.node().attrs.as<Placing>();
  return placing.to != none && placing.setting == none ? x.context->graph.dists[placing.to] : Dist{};
}

/// `shape`, cut as `dist` says.
constexpr Shape sharded_shape(Graph& graph, Shape shape, const Dist& dist) {
  for (int axis = 0; axis < graph.axes.size(); ++axis) {
    const int position = dist.sharded[axis];
    if (position != none) shape[position] = graph.piece(shape[position], {axis});
  }
  return shape;
}

/// Gives each local dimension the size of its shard.
constexpr void tie_local_dims(Graph& graph, const Shape& global, const Shape& local, const Dist& dist) {
  const Shape shards = sharded_shape(graph, global, dist);
  for (int p = 0; p < local.size(); ++p) {
    if (local[p] == global[p]) continue;
    Id& tied = graph.dims[local[p]].local_of;
    const int before = std::exchange(graph.dims[local[p]].mesh, dist.mesh);
    if (tied != none && (tied != shards[p] || before != dist.mesh)) {
      fail("tgraph: ", graph.dims[local[p]].name, " stands for shards along two different axes or meshes.");
    }
    tied = shards[p];
  }
}

template <class Sharded, class... Ds>
auto local_dims(Dims<Ds...>) -> Dims<std::conditional_t<Sharded::template has<Ds>, LocalOf<Ds>, Ds>...>;

template <class D>
struct GlobalOf {
  using type = D;
};
template <class D>
struct GlobalOf<LocalOf<D>> {
  using type = D;
};
template <class... Ds>
auto global_dims(Dims<Ds...>) -> Dims<typename GlobalOf<Ds>::type...>;

template <class Given, class Needed>
constexpr auto check_local_dims() {
  constexpr bool same = std::same_as<Given, Needed>;
  static_assert(
      same, "tgraph::dtensor_from_local: each Shard<D> needs LocalOf<D> in the operand, and no other does.");
  return same;
}

}  // namespace detail

/// Takes each rank's `local` as its piece or share of a tensor on `M`. Where a placement is `Shard<D>`, the
/// operand has `LocalOf<D>`, whose sizes must be those of shards: 3, 3, 3, 1, and not 1, 3, 3, 3.
template <class M, class... Placements, AnyValue V>
constexpr auto dtensor_from_local(V local, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Global = decltype(global_dims(typename V::dims{}));
  const Ref ref = ref_of(local);
  const CallSite site(ref, where);
  if constexpr (!check_dist<T, Global, M, Placements...>()) {
    return stand_in<T, Global>(ref);
  } else if constexpr (check_local_dims<typename V::dims,
                                        decltype(local_dims<ShardedDims<Placements...>>(Global{}))>()) {
    Graph& graph = ref.context->graph;
    const Dist dist = dist_of_type<M, Global, Placements...>(graph);
    tie_local_dims(graph, Global::shape(graph), ref.shape(), dist);
    return typed<T, Global>(declare<FromLocal>(ref, Global::shape(graph), {dist.mesh}, dist));
  } else {
    return stand_in<T, Global>(ref);
  }
}

/// Each rank's own piece of `x`. The placements are those of the gradient that comes back: `Partial<Sum>`
/// where the ranks go on to use their copies differently. Their Shards are also those of the piece. If `x`
/// was just declared a Partial, the result is the rank's share; any other Partial is reduced first.
template <class M, class... Placements, AnyValue V>
constexpr auto dtensor_to_local(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Local = decltype(local_dims<ShardedDims<Placements...>>(typename V::dims{}));
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_dist<T, typename V::dims, M, Placements...>()) {
    Graph& graph = ref.context->graph;
    const Dist of_gradient = dist_of_type<M, typename V::dims, Placements...>(graph);
    const Dist stated = stated_dist(ref);
    Dist from = without_partials(of_gradient);
    for (int axis = 0; axis < max_axes && stated.mesh == from.mesh; ++axis) {
      if (from.sharded[axis] == none) from.partial[axis] = stated.partial[axis];
    }
    tie_local_dims(graph, ref.shape(), Local::shape(graph), from);
    return typed<T, Local>(to_local(ref, Local::shape(graph), from, of_gradient));
  } else {
    return stand_in<T, Local>(ref);
  }
}

/// Reads each rank's piece of `x`, in row-major order, as its piece of a `Result` with these placements.
/// Unlike `split` and `merge`, it does not keep the global order. `x` must come straight from an annotation,
/// and every rank's two pieces must have equal numbers of elements.
template <AnyValue Result, class M, class... Placements, AnyValue V>
constexpr auto dist_reshape(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Result::element_type;
  using List = typename Result::dims;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_same_element_type<typename V::element_type, T>() &&
                check_dist<T, List, M, Placements...>()) {
    Graph& graph = ref.context->graph;
    const Dist to = dist_of_type<M, List, Placements...>(graph);
    if (stated_dist(ref).mesh != to.mesh)
      fail("tgraph::dist_reshape: annotate its operand first, on the same mesh.");
    return typed<T, List>(declare<DistReshape>(ref, List::shape(graph), stated_dist(ref), to));
  } else {
    return stand_in<T, List>(ref);
  }
}

}  // namespace tgraph
