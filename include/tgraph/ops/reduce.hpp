// Reductions over named dimensions. With none named, a reduction takes them all.
#pragma once

#include <tgraph/ops/logic.hpp>

namespace tgraph {
namespace detail {

template <Reduction R>
struct Extreme : Op {
  static constexpr Reduction reduction = R;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<1>::accepts<Out, In>;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    rule.reduction = R;
    return rule;
  }
  // Ties share the gradient evenly.
  static constexpr Ref gradient(const Backward& b) {
    const Ref hits = convert(map<Equal>(b.in(0), b.out), b.out.dtype());
    return hits * (b.grad / sum_to(hits, b.out.shape()));
  }
};

struct MaxOver : Extreme<Reduction::max> {
  static constexpr std::string_view name = "max";
};
struct MinOver : Extreme<Reduction::min> {
  static constexpr std::string_view name = "min";
};

template <class V, class... Ds>
using ReducedDims = std::conditional_t<sizeof...(Ds) == 0, typename V::dims, Dims<Ds...>>;

template <class List, class V>
inline constexpr bool all_in =
    checked<List::template inside<typename V::dims>, DimensionIsNotInOperand<List, typename V::dims>>;

template <class O, class Over, class V>
constexpr auto reduce(V x, Where where) {
  using T = typename V::element_type;
  using Result = Without<typename V::dims, Over>;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (all_in<Over, V> && checked<O::template accepts<T, T>, ElementTypeNotSupported<T>>) {
    return typed<T, Result>(emit_from<O>(ref, Result::shape(ref.context->graph)));
  } else {
    return stand_in<T, Result>(ref);
  }
}

}  // namespace detail

template <Dimension... Ds, AnyValue V>
constexpr auto sum(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce<detail::SumOver, detail::ReducedDims<V, Ds...>>(x, where);
}

template <Dimension... Ds, AnyValue V>
constexpr auto max(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce<detail::MaxOver, detail::ReducedDims<V, Ds...>>(x, where);
}

template <Dimension... Ds, AnyValue V>
constexpr auto min(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce<detail::MinOver, detail::ReducedDims<V, Ds...>>(x, where);
}

/// The sum over the global count, so that shards and chunks of any size give the same mean.
template <Dimension... Ds, AnyValue V>
constexpr auto mean(V x, detail::Where where = detail::Where::current()) {
  using T = typename V::element_type;
  const detail::CallSite site(detail::ref_of(x), where);
  return [&]<class... Over>(detail::Dims<Over...> /*reduced*/) {
    if constexpr (sizeof...(Over) == 0) {
      return x;
    } else {
      const auto total = sum<Over...>(x);
      return total / (... * extent<Over, T>(x));
    }
  }(detail::ReducedDims<V, Ds...>{});
}

}  // namespace tgraph
