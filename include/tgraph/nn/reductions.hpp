// Softmax and its kin, and the reductions that are composed from sums and extrema. With no dimension named, a
// reduction takes them all.
#pragma once

#include <limits>
#include <tgraph/nn/activations.hpp>

namespace tgraph {
namespace detail {

/// `O` is the extremum. A NaN is one, and of several the first counts.
template <class O, class D, class V>
constexpr auto index_of_extremum(V x, Where where) {
  using Result = Without<typename V::dims, Dims<D>>;
  const CallSite site(ref_of(x), where);
  if constexpr (check_in_operand<Dims<D>, typename V::dims>()) {
    const Ref all = is_mask<V> ? convert(ref_of(x), DType::i32) : ref_of(x);
    Graph& graph = all.context->graph;
    if (!D::spec.is_local) graph.relations.intern({Relation::Kind::within, graph.dim(D::spec), {}, 1});
    const Shape kept = Result::shape(graph);
    const Ref index = ref_of(iota<D>(x)), never = ref_of(full<i64>(x, std::numeric_limits<i64>::max()));
    Ref hits = map<Equal>(all, emit_from<O>(all, kept, Extremum{.is_sought = true}));
    if (is_floating(all.dtype())) hits = map<Or>(hits, map<NotEqual>(all, all));
    return typed<i64, Result>(emit_from<MinOver>(choose(hits, index, never), kept));
  } else {
    return stand_in<i64, Result>(ref_of(x));
  }
}

template <class O, class Over, class V>
constexpr auto reduce_truths(V x, Where where) {
  const CallSite site(ref_of(x), where);
  return reduce<O, Over>(cast<i32>(cast<bool>(x)), where) > 0;
}

}  // namespace detail

template <Dimension D, AnyValue V>
constexpr auto softmax(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    const V powers = exp(x - max<D>(stop_gradient(x)));
    return powers / sum<D>(powers);
  } else {
    return x;
  }
}

template <Dimension D, AnyValue V>
constexpr auto log_softmax(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    const V shifted = x - max<D>(stop_gradient(x));
    return shifted - log(sum<D>(exp(shifted)));
  } else {
    return x;
  }
}

template <Dimension... Ds, AnyValue V>
constexpr auto logsumexp(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto top = max<Ds...>(stop_gradient(x));
  const auto shift = tgraph::where(tgraph::abs(top) < std::numeric_limits<double>::infinity(), top, 0);
  return log(sum<Ds...>(exp(x - shift))) + shift;
}

/// The sum of the squared deviations, over their number less `correction`.
template <Dimension... Ds, AnyValue V, Scalar Correction = int>
constexpr auto variance(V x, Correction correction = 1, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  const auto centered = x - mean<Ds...>(x);
  const auto count = count_of<typename V::element_type>(ReducedDims<V, Ds...>{}, x);
  return sum<Ds...>(centered * centered) / maximum(count - correction, 0);
}

template <Dimension... Ds, AnyValue V>
constexpr auto any(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce_truths<detail::MaxOver, detail::ReducedDims<V, Ds...>>(x, where);
}

template <Dimension... Ds, AnyValue V>
constexpr auto all(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce_truths<detail::MinOver, detail::ReducedDims<V, Ds...>>(x, where);
}

/// The global index of the first maximum, or of the first NaN.
template <Dimension D, AnyValue V>
constexpr auto argmax(V x, detail::Where where = detail::Where::current()) {
  return detail::index_of_extremum<detail::MaxOver, D>(x, where);
}

template <Dimension D, AnyValue V>
constexpr auto argmin(V x, detail::Where where = detail::Where::current()) {
  return detail::index_of_extremum<detail::MinOver, D>(x, where);
}

}  // namespace tgraph
