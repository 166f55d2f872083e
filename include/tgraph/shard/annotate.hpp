// Annotations: `shard_tensor` and `reshard`. Neither changes a value; they say where it is to lie.
#pragma once

#include <tgraph/shard/mesh.hpp>

namespace tgraph {
namespace detail {

/// The gradient of the annotation whose `to` is this node's `from`. It is placed as that one's operand is,
/// so that the gradient of an all-gather is a reduce-scatter, and the other way round.
struct Mirror : Op {
  static constexpr std::string_view name = "like_forward";
  static constexpr Behaviour does = annotating;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

struct Annotate : Op {
  static constexpr std::string_view name = "shard_tensor";
  static constexpr Behaviour does = annotating;
  static constexpr Ref gradient(const Backward& b) {
    return emit_from<Mirror>(b.grad, b.grad.shape(), Placing{.from = b.attrs().as<Placing>().to});
  }
};

/// It may change the mesh, and says nothing of how a parameter is stored.
struct Reshard : Annotate {
  static constexpr std::string_view name = "reshard";
};

template <class O>
constexpr Ref annotate(Ref x, const Dist& dist, int setting = none) {
  return emit_from<O>(x, x.shape(), Placing{.to = x.context->graph.dists.add(dist), .setting = setting});
}

template <class O, class M, class... Ps, class V>
constexpr auto annotate_value(V x, const Setting* when, Where where) {
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_dist<typename V::element_type, typename V::dims, M, Ps...>()) {
    Graph& graph = ref.context->graph;
    const int setting = when == nullptr ? none : setting_index(graph, *when);
    return Access::wrap<V>(annotate<O>(ref, dist_of_type<M, typename V::dims, Ps...>(graph), setting));
  } else {
    return x;
  }
}

}  // namespace detail

/// The same value, distributed as stated. Propagation works out the rest of the program, collectives too.
/// On a parameter, it also says how that is stored. To make a Partial sum, one rank keeps the value and the
/// others hold zero.
template <class M, class... Placements>
constexpr auto shard_tensor(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::annotate_value<detail::Annotate, M, Placements...>(x, nullptr, where);
}

/// The same value, moved to the stated placements, on the same mesh or on another.
template <class M, class... Placements>
constexpr auto reshard(AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::annotate_value<detail::Reshard, M, Placements...>(x, nullptr, where);
}

/// A reshard within one mesh that happens only if bind finds `when` other than 0.
template <class M, class... Placements>
constexpr auto reshard_if(Setting when, AnyValue auto x, detail::Where where = detail::Where::current()) {
  return detail::annotate_value<detail::Annotate, M, Placements...>(x, &when, where);
}

/// Makes it a compile error if the forward pass needs a collective that no annotation asks for.
constexpr void strict_sharding(AnyValue auto anchor, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(anchor), where);
  detail::ref_of(anchor).context->graph.strict = true;
}

}  // namespace tgraph
