// Reductions over named dimensions. With none named, a reduction takes them all.
#pragma once

#include <tgraph/ops/logic.hpp>

namespace tgraph {
namespace detail {

struct Extremum {
  bool is_sought = false;  // its user looks for its bits in the operand
};

template <class O, Reduction R>
struct Extreme : Op {
  static constexpr Reduction reduction = R;
  static constexpr bool reads_narrow = true;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<1>::accepts<Out, In>;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    rule.reduction = R;
    return rule;
  }
  // Ties share the gradient evenly. The extremum is taken anew, since the operand may be made again for the
  // backward pass, and then round another way.
  static constexpr Ref gradient(const Backward& b) {
    const Ref sought = emit_from<O>(b.in(0), b.out.shape(), Extremum{.is_sought = true});
    const Ref hits = convert(map<Equal>(b.in(0), sought), b.out.dtype());
    return hits * (b.grad / sum_to(hits, b.out.shape()));
  }
};

struct MaxOver : Extreme<MaxOver, Reduction::max> {
  static constexpr std::string_view name = "max";
};
struct MinOver : Extreme<MinOver, Reduction::min> {
  static constexpr std::string_view name = "min";
};

struct ProductOver : Op {
  static constexpr std::string_view name = "prod";
  static constexpr Reduction reduction = Reduction::product;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<1>::accepts<Out, In>;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    rule.reduction = reduction;
    return rule;
  }
  // The product of the others, with zeros kept apart. A lone other zero stays a factor, for the second
  // derivative.
  static constexpr Ref gradient(const Backward& b) {
    const Ref x = b.in(0), zero = number(x, 0), one = number(x, 1);
    const Ref is_zero = map<Equal>(x, zero);
    const Ref factors = choose(is_zero, one, x);
    const auto of_others = [&](Ref terms) { return sum_to(terms, b.out.shape()) - terms; };
    const Ref count = of_others(choose(is_zero, one, zero));
    const Ref lone = choose(map<Equal>(count, one), of_others(choose(is_zero, x, zero)), zero);
    const Ref rest = emit_from<ProductOver>(factors, b.out.shape()) / factors;
    return b.grad * rest * choose(map<Equal>(count, zero), one, lone);
  }
};

template <class V, class... Ds>
using ReducedDims = std::conditional_t<sizeof...(Ds) == 0, typename V::dims, Dims<Ds...>>;

template <class O, class Over, class V>
constexpr auto reduce(V x, Where where) {
  using T = typename V::element_type;
  using Result = Without<typename V::dims, Over>;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_in_operand<Over, typename V::dims>() &&
                check_element_type<O::template accepts<T, T>, T>()) {
    return typed<T, Result>(emit_from<O>(ref, Result::shape(ref.context->graph)));
  } else {
    return stand_in<T, Result>(ref);
  }
}

/// The product of the global sizes of `Ds`.
template <class T, class... Ds>
constexpr Value<T> count_of(Dims<Ds...> /*list*/, AnyValue auto anchor) {
  if constexpr (sizeof...(Ds) == 0) {
    return full<T>(anchor, 1);
  } else {
    return (... * extent<Ds, T>(anchor));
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

template <Dimension... Ds, AnyValue V>
constexpr auto prod(V x, detail::Where where = detail::Where::current()) {
  return detail::reduce<detail::ProductOver, detail::ReducedDims<V, Ds...>>(x, where);
}

/// The sum over the global count, so that shards and chunks of any size give the same mean.
template <Dimension... Ds, AnyValue V>
constexpr auto mean(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Over = ReducedDims<V, Ds...>;
  const CallSite site(ref_of(x), where);
  if constexpr (!check_in_operand<Over, typename V::dims>() ||
                !check_element_type<std::floating_point<T>, T>()) {
    return stand_in<T, Without<typename V::dims, Over>>(ref_of(x));
  } else if constexpr (std::same_as<Over, Dims<>>) {
    return x;
  } else {
    const auto total = sum<Ds...>(x);
    return total / count_of<T>(Over{}, x);
  }
}

}  // namespace tgraph
