// A model's graph lifted back to types, for `static_assert`.
#pragma once

#include <boost/hana/for_each.hpp>
#include <tgraph/record/frozen.hpp>
#include <tgraph/shard/collectives.hpp>
#include <tgraph/shard/dist_attr.hpp>

namespace tgraph {
namespace detail {

template <class T, class... Names>
struct TensorOf {};

template <class... Names, class D>
constexpr Placement placement_in(ShardOf<D> /*placement*/) {
  return {InlineVector<bool, max_rank>{std::same_as<Names, D>...}.find(true)};
}
template <class... Names, class P>
constexpr Placement placement_in(P /*placement*/) {
  return {none, PlacementTraits<P>::partial};
}

template <class T, class... Names, class M, class... Ps>
constexpr Distribution distribution_of(TensorOf<T, Names...> /*tensor*/, DistOf<M, Ps...> /*dist*/) {
  return {sizeof...(Names), {placement_in<Names...>(Ps{})...}};
}

}  // namespace detail

/// The element type and the dimensions of a node.
template <Element T, Dimension... Ds>
using TensorType = detail::TensorOf<T, typename Ds::Named...>;

/// A `DistAttr` of a `TensorType`, as a value.
template <class Tensor, class Dist>
inline constexpr Distribution distribution = detail::distribution_of(Tensor{}, Dist{});

/// A node of a compiled graph, as a type.
template <detail::Name OpName, class Tensor, class Dist = DistAttr<Mesh<>>>
struct Node {
  static constexpr std::string_view op = OpName.view();
  using tensor = Tensor;
  using dist = Dist;
};

namespace detail {

template <class Source>
struct Lifted {
  static constexpr const auto& graph = Source::graph;

  template <Id D>
  using DimName = Named<Name<graph.dims[D].name.size() + 1>(graph.dims[D].name)>;
  template <int A>
  using AxisName = Named<Name<graph.axes[A].size() + 1>(graph.axes[A])>;

  template <Id I, int... P>
  static auto tensor(std::integer_sequence<int, P...>)
      -> TensorOf<ElementOf<graph.nodes[I].dtype>, DimName<graph.nodes[I].shape[P]>...>;

  template <Id I>
  static constexpr Dist dist_at = dist_of(graph.dims.items, graph.nodes[I]);
  template <Id I>
  static constexpr MeshRecord mesh_at = graph.meshes[std::max(graph.nodes[I].mesh, 0)];

  template <Id I, int A>
  static constexpr auto placement() {
    if constexpr (dist_at<I>.sharded[A] != none) {
      return ShardOf<DimName<graph.nodes[I].shape[dist_at<I>.sharded[A]]>>{};
    } else if constexpr (dist_at<I>.partial[A] == Reduction::none) {
      return Replicate{};
    } else {
      return Partial<std::integral_constant<Reduction, dist_at<I>.partial[A]>>{};
    }
  }

  template <Id I, int A>
  using AxisOf =
      std::conditional_t<mesh_at<I>.fixed[A] == none, AxisName<A>, FixedAt<AxisName<A>, mesh_at<I>.fixed[A]>>;

  template <Id I, int... P>
  static auto dist(std::integer_sequence<int, P...>)
      -> DistOf<MeshOf<AxisOf<I, mesh_at<I>.axes[P]>...>, decltype(placement<I, mesh_at<I>.axes[P]>())...>;

  template <Id I>
  using DistType = decltype(dist<I>(std::make_integer_sequence<int, mesh_at<I>.axes.size()>{}));

  template <Id I, int... K>
  static auto op_dist(std::integer_sequence<int, K...>)
      -> OpDistAttr<DistType<I>, DistType<graph.operand(I, K)>...>;

  template <Id I>
  using NodeType =
      Node<Name<graph.nodes[I].op->name.size() + 1>(graph.nodes[I].op->name),
           decltype(tensor<I>(std::make_integer_sequence<int, graph.nodes[I].shape.size()>{})), DistType<I>>;
};

/// What users can ask of a graph at compile time.
template <auto Model, bool Trains>
class Inspection {
  using Graph = Lifted<DistributedModel<Model, Trains>>;
  static_assert(check_scalar<std::conditional_t<Trains, LossOf<Model>, Value<f32>>>() || true);

 public:
  static constexpr int size = Graph::graph.nodes.size();

  template <int I>
    requires(I >= 0 && I < size)
  using node = typename Graph::template NodeType<I>;

  /// The node of the first result, before every rank is given the whole of it.
  using result = node<undelivered(Graph::graph.nodes.items, Graph::graph.results[0])>;
  using result_dist = typename result::dist;

  /// The dist attributes of a node's result and of its operands.
  template <int I>
  using op_dist =
      decltype(Graph::template op_dist<I>(std::make_integer_sequence<int, Graph::graph.operand_count(I)>{}));

  /// Those of the ranks' program. `sizes` has the dimensions' that are not static, and the mesh axes' as
  /// `size<Along<A>>(n)`. With none, `bytes` is 0.
  static constexpr std::vector<Collective> collectives(const Sizes& sizes = {}) {
    const detail::Graph graph = Graph::graph.thaw();
    GlobalSizes known;
    known.reset(graph);
    known.set(graph, sizes);
    known.solve(graph);
    const bool sized = sizes.begin() != sizes.end();
    for (Id dim = 0; dim < graph.dims.size() && sized; ++dim) known.require(graph, dim);
    MeshPosition mesh;
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      for (const Size& size : sizes)
        mesh.size[axis] = is_along(size.name, graph.axes[axis]) ? size.value : mesh.size[axis];
    }
    Ranges ranges;
    ranges.reset(graph, known, mesh, Halos::largest);
    std::vector<Collective> found = collectives_of(graph, ranges);
    for (Collective& collective : found) collective.bytes = sized ? collective.bytes : 0;
    return found;
  }

  /// A Hana tuple of the nodes' types.
  static constexpr auto nodes() {
    return []<int... I>(std::integer_sequence<int, I...>) {
      return boost::hana::tuple_t<node<I>...>;
    }(std::make_integer_sequence<int, size>{});
  }

  /// How many nodes have the op that `text()` prints as `op`. One in a loop counts once.
  static constexpr int count(std::string_view op) {
    return static_cast<int>(std::ranges::count(Graph::graph.nodes.items, op,
                                               [](const NodeRecord& node) { return node.op->name; }));
  }

  static std::string text() { return to_text(Graph::graph.thaw()); }

  /// The graph as the model wrote it, with its annotations and no collectives.
  static std::string annotated_text() { return to_text(FrozenModel<Model, Trains>::graph.thaw()); }
};

}  // namespace detail

/// The graph of a model function, after shard propagation.
template <auto Model>
using Compiled = detail::Inspection<Model, false>;

/// The graph of a training step on a loss function: forward, backward and the fused optimizer.
template <auto Loss>
using Training = detail::Inspection<Loss, true>;

}  // namespace tgraph
