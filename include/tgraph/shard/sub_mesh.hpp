// Cuts a tensor into one for each sub-mesh along an axis, and joins those again, with no data moved.
#pragma once

#include <tgraph/shard/declare.hpp>

namespace tgraph {
namespace detail {

template <class... Ds>
constexpr int rank_of(Dims<Ds...> /*list*/) {
  return sizeof...(Ds);
}

template <class M, class A>
constexpr auto check_axis() {
  constexpr bool present = MeshTraits<M>::spec.axes.contains(A::axis_name);
  static_assert(present, "tgraph: the mesh has no such axis.");
  return present;
}

template <class Whole, class Part>
constexpr auto check_part() {
  constexpr bool alike = std::same_as<typename Whole::element_type, typename Part::element_type> &&
                         rank_of(typename Whole::dims{}) == rank_of(typename Part::dims{});
  static_assert(
      alike, "tgraph: a sub-mesh's tensor has the element type and the number of dimensions of the whole.");
  return alike;
}

/// Equal copies stand for their mean, so each takes that part of the gradient. It is `Numbered` as their
/// axis.
struct MeanOfCopies : Op {
  static constexpr std::string_view name = "mean_of_copies";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) {
    return b.grad / ranks_along(b.grad, b.attrs().as<Numbered>().index);
  }
};

/// How `whole` on its mesh is cut along `axis` into `count` tensors.
class MeshCut {
 public:
  constexpr MeshCut(Graph& graph, const MeshSpec& spec, std::string_view axis_name, const Dist& whole,
                    int count)
      : graph_(graph), spec_(spec), place_(spec.axes.find(axis_name)), whole_(whole), count_(count) {
    if (whole.mesh != mesh_in(graph, spec))
      fail("tgraph::moe_sub_mesh_tensors: annotate its operand first, on the same mesh.");
    axis_ = graph.meshes[whole.mesh].axes[place_];
    int& required = graph.meshes[graph.meshes[whole.mesh].root].required[axis_];
    if (required != none && required != count)
      fail("tgraph: one mesh axis is cut into two different numbers of sub-meshes.");
    required = count;
    for (int earlier = 0; earlier < axis_ && position() != none; ++earlier) {
      if (whole.sharded[earlier] == position())
        fail("tgraph: of two axes that shard one dimension, only the first can be cut.");
    }
  }

  [[nodiscard]] constexpr int axis() const { return axis_; }
  [[nodiscard]] constexpr int position() const { return whole_.sharded[axis_]; }

  /// Also states the size of piece `k`, whose shape is `part`.
  [[nodiscard]] constexpr Dist part(int k, const Shape& whole, const Shape& part) const {
    for (int p = 0; p < whole.size(); ++p) {
      if ((whole[p] != part[p]) != (p == position())) {
        fail(
            "tgraph: a sub-mesh's tensor needs a dimension of its own where the cut axis shards, and only "
            "there.");
      }
    }
    if (position() != none)
      graph_.relations.add({Relation::Kind::piece, whole[position()], {part[position()]}, k, count_});
    MeshSpec spec = spec_;
    spec.fixed[place_] = k;
    Dist dist = whole_;
    dist.mesh = mesh_in(graph_, spec);
    dist.sharded[axis_] = none;
    dist.partial[axis_] = Reduction::none;
    return dist;
  }

 private:
  Graph& graph_;
  MeshSpec spec_;
  int place_;
  int axis_ = none;
  Dist whole_;
  int count_;
};

constexpr Ref join_sub_meshes(const Table<Ref>& parts, const Shape& shape, const MeshSpec& spec,
                              std::string_view axis_name, const Dist& whole) {
  Graph& graph = parts[0].context->graph;
  const MeshCut cut(graph, spec, axis_name, whole, parts.size());
  const int axis = cut.axis();
  const bool copies = cut.position() == none && whole.partial[axis] == Reduction::none;
  for (const Reduction partial : whole.partial) {
    if (partial != Reduction::none && partial != Reduction::sum)
      fail("tgraph::moe_global_mesh_tensor: a Partial must be a Sum.");
  }
  Shape sizes;
  Ref joined;
  for (int k = 0; k < parts.size(); ++k) {
    context_of(parts[0], parts[k]);
    const Dist from = cut.part(k, shape, parts[k].shape());
    if (cut.position() != none && parts.size() <= max_rank) sizes.push_back(parts[k].shape()[cut.position()]);
    const Ref placed = declare<FromSubMesh>(parts[k], shape, from, whole, {.axis = axis});
    joined = k == 0 ? placed : joined + placed;
  }
  if (!sizes.empty()) graph.relations.add({Relation::Kind::sum, shape[cut.position()], sizes});
  if (copies) joined = emit_from<MeanOfCopies>(joined, shape, Numbered{axis});
  return annotate<Reshard>(joined, whole);
}

}  // namespace detail

/// Cuts `M` along `A`, and returns a tuple with what each sub-mesh holds of `x`, which must come straight
/// from an annotation. `Parts` lists the results' types, one for each rank along `A`: they are that of `x`,
/// but with a dimension of their own in the place of one that `A` shards. Its size follows at bind.
template <class M, class A, AnyValue... Parts, AnyValue V>
  requires(sizeof...(Parts) > 0)
constexpr auto moe_sub_mesh_tensors(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_axis<M, A>() && (check_part<V, Parts>() && ...)) {
    Graph& graph = ref.context->graph;
    const Dist whole = stated_dist(ref);
    const MeshCut cut(graph, MeshTraits<M>::spec, A::axis_name, whole, sizeof...(Parts));
    if (whole.partial[cut.axis()] != Reduction::none)
      fail("tgraph::moe_sub_mesh_tensors: the cut axis is a Partial.");
    const auto part = [&](const Shape& shape, int k) {
      return declare<ToSubMesh>(ref, shape, whole, cut.part(k, ref.shape(), shape), {.axis = cut.axis()});
    };
    return [&]<int... K>(std::integer_sequence<int, K...>) {
      return std::tuple<Parts...>{Access::wrap<Parts>(part(Parts::dims::shape(graph), K))...};
    }(std::make_integer_sequence<int, sizeof...(Parts)>{});
  } else {
    return std::tuple<Parts...>{stand_in<typename Parts::element_type, typename Parts::dims>(ref)...};
  }
}

/// The inverse: a `Whole` on `M`, of which the sub-meshes along `A` hold `parts`, in their order. The size
/// of a sharded dimension is the sum of the parts', for up to 8; for more, give it at bind.
template <AnyValue Whole, class M, class A, class... Placements, AnyValue... Parts>
  requires(sizeof...(Parts) > 0)
constexpr auto moe_global_mesh_tensor(const std::tuple<Parts...>& parts,
                                      detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Whole::element_type;
  using List = typename Whole::dims;
  const Ref first = refs_of(parts)[0];
  const CallSite site(first, where);
  if constexpr (check_axis<M, A>() && check_dist<T, List, M, Placements...>() &&
                (check_part<Whole, Parts>() && ...)) {
    Graph& graph = first.context->graph;
    Table<Ref> refs;
    for (const Ref ref : refs_of(parts)) refs.add(ref);
    const Dist whole = dist_of_type<M, List, Placements...>(graph);
    return typed<T, List>(
        join_sub_meshes(refs, List::shape(graph), MeshTraits<M>::spec, A::axis_name, whole));
  } else {
    return stand_in<T, List>(first);
  }
}

/// For a number of sub-meshes that only the launch knows: the pieces as one value, indexed by `Along<A>`.
/// `A` shards `D` in `x`, and its size must divide that of `D`.
template <class A, Dimension D, Dimension Part>
constexpr auto moe_sub_mesh_tensors(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return split<D, Along<A>, Part>(x, where);
}

/// Its inverse.
template <class A, Dimension D, Dimension Part>
constexpr auto moe_global_mesh_tensor(AnyValue auto pieces, detail::Where where = detail::Where::current()) {
  return merge<D, Along<A>, Part>(pieces, where);
}

}  // namespace tgraph
