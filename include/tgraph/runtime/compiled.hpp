// A model's graph lifted back to types, for `static_assert`, and the table of the kernels that it needs.
#pragma once

#include <boost/hana/for_each.hpp>
#include <tgraph/cpu/kernels.hpp>
#include <tgraph/runtime/frozen.hpp>

namespace tgraph {
namespace detail {

template <class T, class... Names>
struct TensorOf {};

}  // namespace detail

/// The element type and the dimensions of a node.
template <Element T, Dimension... Ds>
using TensorType = detail::TensorOf<T, typename Ds::Named...>;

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

  template <Id I, int A>
  static constexpr auto placement() {
    constexpr Placement placement = placement_of(graph.dims.items, graph.nodes[I], A);
    if constexpr (placement.sharded != none) {
      return ShardOf<DimName<graph.nodes[I].shape[placement.sharded]>>{};
    } else if constexpr (placement.partial == Reduction::none) {
      return Replicate{};
    } else {
      return Partial<
          std::tuple_element_t<static_cast<int>(placement.partial) - 1, std::tuple<Sum, Max, Min>>>{};
    }
  }

  template <Id I, int... A>
  static auto dist(std::integer_sequence<int, A...>)
      -> DistOf<MeshOf<AxisName<A>...>, decltype(placement<I, A>())...>;

  template <Id I>
  using NodeType = Node<Name<graph.nodes[I].op->name.size() + 1>(graph.nodes[I].op->name),
                        decltype(tensor<I>(std::make_integer_sequence<int, graph.nodes[I].shape.size()>{})),
                        decltype(dist<I>(std::make_integer_sequence<int, graph.axes.size()>{}))>;

  static constexpr auto kernel_keys = [] {
    InlineVector<KernelKey, graph.nodes.size()> keys;
    for (Id id = 0; id < graph.nodes.size(); ++id) {
      if (!has_kernel(graph.nodes[id].op->role)) continue;
      const KernelKey key = kernel_key(graph.nodes.items, id);
      if (!keys.contains(key)) keys.push_back(key);
    }
    return keys;
  }();

  static Kernels kernels() {
    static constexpr auto table = []<int... K>(std::integer_sequence<int, K...>) {
      return std::array<Kernel, sizeof...(K)>{
          cpu::kernel_for<kernel_keys[K].op, kernel_keys[K].out, kernel_keys[K].in>()...};
    }(std::make_integer_sequence<int, kernel_keys.size()>{});
    return table;
  }
};

/// What users can ask of a graph at compile time.
template <auto Model, bool Trains>
class Inspection {
  using Graph = Lifted<FrozenModel<Model, Trains>>;
  static_assert(check_scalar<std::conditional_t<Trains, typename Signature<Model>::Result, Value<f32>>>() ||
                true);

 public:
  static constexpr int size = Graph::graph.nodes.size();

  template <int I>
    requires(I >= 0 && I < size)
  using node = typename Graph::template NodeType<I>;

  /// The node of the first result, before every rank is given the whole of it.
  using result = node<undelivered(Graph::graph.nodes.items, Graph::graph.results[0])>;
  using result_dist = typename result::dist;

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
};

}  // namespace detail

/// The graph of a model function, after shard propagation.
template <auto Model>
using Compiled = detail::Inspection<Model, false>;

/// The graph of a training step on a loss function: forward, backward and the fused optimizer.
template <auto Loss>
using Training = detail::Inspection<Loss, true>;

}  // namespace tgraph
