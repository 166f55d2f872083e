// Ops that keep the elements and change the dimensions: transpose, broadcast, rename, split and merge.
#pragma once

#include <tgraph/ops/reduce.hpp>

namespace tgraph {
namespace detail {

struct StopGradient : Op {
  static constexpr std::string_view name = "stop_gradient";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
};

struct Rename : Op {
  static constexpr std::string_view name = "rename";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Rule rule(const Graph& /*graph*/, const NodeRecord& node) {
    return rule_by_position(node.shape, the_result, node.shape.size(), 0, Use::pass, Use::pass);
  }
  static constexpr Ref gradient(const Backward& b) { return emit_from<Rename>(b.grad, b.in(0).shape()); }
};

/// A merged dimension can be cut only at the boundaries of the factor that it has as its grain.
constexpr Rule factored_rule(const Graph& graph, const Shape& fine, int fine_tensor, const Shape& coarse,
                             int position) {
  const bool aligned = graph.grain(fine[position]) == graph.grain(coarse[position]);
  return rule_by_position(fine, fine_tensor, coarse.size(), position, aligned ? Use::pass : Use::whole,
                          Use::whole);
}

/// A copy, since the operand's strides need not allow a view.
struct Merge : Op {
  static constexpr std::string_view name = "merge";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::first;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return factored_rule(graph, graph[node.in[0]].shape, 0, node.shape, node.at.position);
  }
  static constexpr Ref gradient(const Backward& b);
};

struct Split : Op {
  static constexpr std::string_view name = "split";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return factored_rule(graph, node.shape, the_result, graph[node.in[0]].shape, node.at.position);
  }
  static constexpr Ref gradient(const Backward& b) {
    return emit_from<Merge>(b.grad, b.in(0).shape(), b.at());
  }
};

constexpr Ref Merge::gradient(const Backward& b) { return emit_from<Split>(b.grad, b.in(0).shape(), b.at()); }

/// States that `whole` is the product of `parts`. The first such statement gives it its grain.
constexpr void factorize(Graph& graph, Id whole, const Shape& parts) {
  graph.relations.add({Relation::Kind::product, whole, parts});
  const Id extent = graph.dims[whole].extent;
  for (Id dim = 0; graph.is_eager && dim < graph.dims.size(); ++dim) {
    if (graph.dims[dim].parent != none && graph.grain(dim) == extent) return;
  }
  if (graph.dims[extent].leading == none && graph.grain(parts[0]) != extent) {
    graph.dims[extent].leading = graph.dims[parts[0]].extent;
  }
}

/// `shape`, with the dimension at `position` replaced by any number of others.
constexpr Shape spliced(Shape shape, int position, const Shape& others) {
  shape.erase(position);
  for (const Id dim : others) shape.insert(position++, dim);
  return shape;
}

constexpr Ref split_at(Ref x, int position, const Shape& parts) {
  factorize(x.context->graph, x.shape()[position], parts);
  return emit_from<Split>(x, spliced(x.shape(), position, parts), Indexing{.position = position});
}

/// The result has `shape`, whose dimension at `position` is made of `parts` of `x`.
constexpr Ref merge_at(Ref x, const Shape& shape, int position, const Shape& parts) {
  factorize(x.context->graph, shape[position], parts);
  return emit_from<Merge>(arrange(x, spliced(shape, position, parts)), shape, Indexing{.position = position});
}

template <class D>
constexpr int position_in(Ref x) {
  const Id dim = x.context->graph.dim(D::spec);
  return x.node().shape.find(dim);
}

/// Runs `emit(ref, shape)` for an op that puts `New` in the place of `At`, and drops the rest of `Old`.
template <class Old, class At, class New, class V, class Emit>
constexpr auto replace_dims(V x, Where where, const Emit& emit) {
  using T = typename V::element_type;
  using Result = Replaced<typename V::dims, Old, Dims<At>, New>;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (!check_in_operand<Old, typename V::dims>()) {
    return stand_in<T, Union<Without<typename V::dims, Old>, New>>(ref);
  } else if constexpr (check_distinct<Result>() && check_distinct<Old>()) {
    return typed<T, Result>(emit(ref, Result::shape(ref.context->graph)));
  } else {
    return x;
  }
}

template <class From, class To>
constexpr auto check_alias() {
  constexpr bool same = From::spec.extent_key == To::spec.extent_key;
  static_assert(same, "tgraph::rename: one dimension must be an Alias of the other.");
  return same;
}

template <class Order, class Operand>
constexpr auto check_order() {
  constexpr bool complete = Operand::template inside<Order>;
  static_assert(complete, "tgraph: this call must name every dimension of its operand.");
  return complete;
}

template <class Whole, class... Parts>
constexpr auto check_static_product() {
  constexpr Index size = (Parts::spec.fixed * ...);
  constexpr bool fits = Whole::spec.fixed == 0 || size == 0 || Whole::spec.fixed == size;
  static_assert(fits, "tgraph: the static sizes of these dimensions do not fit each other.");
  return fits;
}

}  // namespace detail

/// The same values, which gradients take for constants.
template <AnyValue V>
constexpr V stop_gradient(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return detail::Access::wrap<V>(detail::map<detail::StopGradient>(detail::ref_of(x)));
}

/// `x`, repeated along those of `Ds` that it lacks, with its dimensions in the order given.
template <Dimension... Ds, AnyValue V>
constexpr auto broadcast(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  if constexpr (!check_distinct<Dims<Ds...>>()) {
    return x;
  } else if constexpr (check_order<Dims<Ds...>, typename V::dims>()) {
    return typed<typename V::element_type, Dims<Ds...>>(ref_of(x));
  } else {
    return stand_in<typename V::element_type, Dims<Ds...>>(ref_of(x));
  }
}

/// `x`, with its dimensions in the order given. Only the layout of a result depends on that.
template <Dimension... Ds, AnyValue V>
constexpr auto transpose(V x, detail::Where where = detail::Where::current()) {
  if constexpr (detail::check_in_operand<detail::Dims<Ds...>, typename V::dims>()) {
    return broadcast<Ds...>(x, where);
  } else {
    return detail::stand_in<typename V::element_type, detail::Dims<Ds...>>(detail::ref_of(x));
  }
}

/// Calls `From` by another name of the same extent.
template <Dimension From, Dimension To, AnyValue V>
constexpr auto rename(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  constexpr bool same = check_alias<From, To>();
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [](Ref ref, const Shape& shape) {
    return same ? emit_from<Rename>(ref, shape) : stand_in_for(ref);
  });
}

/// Reads `Whole` as the row-major product of `Parts`. One size among them all may be left to follow.
template <Dimension Whole, Dimension Part, Dimension... Parts, AnyValue V>
constexpr auto split(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  check_static_product<Whole, Part, Parts...>();
  return replace_dims<Dims<Whole>, Whole, Dims<Part, Parts...>>(
      x, where, [](Ref ref, const Shape& /*shape*/) {
        return split_at(ref, position_in<Whole>(ref), Dims<Part, Parts...>::shape(ref.context->graph));
      });
}

/// The inverse of `split`. `Whole` takes the place of the first part.
template <Dimension Whole, Dimension Part, Dimension... Parts, AnyValue V>
constexpr auto merge(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  check_static_product<Whole, Part, Parts...>();
  return replace_dims<Dims<Part, Parts...>, Part, Dims<Whole>>(x, where, [](Ref ref, const Shape& shape) {
    Graph& graph = ref.context->graph;
    return merge_at(ref, shape, shape.find(graph.dim(Whole::spec)), Dims<Part, Parts...>::shape(graph));
  });
}

}  // namespace tgraph
