// Common layers, composed from the public ops. Gradients, chunks and shards follow from their parts.
#pragma once

#include <limits>
#include <numbers>
#include <tgraph/graph/value.hpp>
#include <tgraph/ops/all.hpp>

namespace tgraph {

namespace detail {

/// `Stray` would be summed over along with the keys.
template <class Stray>
constexpr auto check_attention() {
  constexpr bool none_stray = std::is_same_v<Stray, Dims<>>;
  static_assert(none_stray, "tgraph::attention: k or the mask has a dimension that neither q nor v has.");
  return none_stray;
}

template <class Rows, class Labels>
constexpr auto check_labels() {
  constexpr bool same = Rows::template inside<Labels> && Labels::template inside<Rows>;
  static_assert(same, "tgraph::cross_entropy: labels need every dimension of the logits but the classes.");
  return same;
}

}  // namespace detail

/// The label of a position that `cross_entropy` leaves out.
inline constexpr i64 ignored_label = -100;

/// The exact GELU, x * Phi(x).
template <AnyValue V>
constexpr auto gelu(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
}

/// x * sigmoid(x).
template <AnyValue V>
constexpr auto silu(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return x * sigmoid(x);
}

template <AnyValue V>
constexpr auto abs(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return maximum(x, 0 - x);
}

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

/// Gives `x` mean 0 and variance 1 along `D`, then scales and shifts it.
template <Dimension D, AnyValue V, Scalar Epsilon = double>
constexpr auto layer_norm(V x, Value<typename V::element_type, D> gain,
                          Value<typename V::element_type, D> bias, Epsilon epsilon = 1e-5,
                          detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    const V centered = x - mean<D>(x);
    const auto squares = contract<D>(centered, centered);
    return centered * rsqrt(squares / extent<D, typename V::element_type>(x) + epsilon) * gain + bias;
  } else {
    return x;
  }
}

/// Gives `x` a root mean square of 1 along `D`, then scales it.
template <Dimension D, AnyValue V, Scalar Epsilon = double>
constexpr auto rms_norm(V x, Value<typename V::element_type, D> gain, Epsilon epsilon = 1e-6,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    return x * rsqrt(contract<D>(x, x) / extent<D, typename V::element_type>(x) + epsilon) * gain;
  } else {
    return x;
  }
}

/// True where `Key` is not after `Query`.
template <Dimension Query, Dimension Key>
constexpr Value<bool, Query, Key> causal_mask(AnyValue auto anchor,
                                              detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(anchor), where);
  const auto queries = iota<Query>(anchor);
  return queries >= iota<Key>(anchor);
}

/// Scaled dot-product attention. `q` and `k` meet along `Feature`, and `k` and `v` have `Key`, which `q`
/// lacks. A query sees the keys where `mask` holds; one that sees none gives 0. `rate` is the dropout of
/// the weights. The result has the dimensions of `q` but `Feature`, then the new ones of `v` but `Key`.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V, class... Ms,
          Scalar Rate = double>
constexpr auto attention(Q q, K k, V v, Value<bool, Ms...> mask, Rate rate = 0,
                         detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Q::element_type;
  using Queries = Without<typename Q::dims, Dims<Feature>>;
  using Result = decltype(Queries{} + Without<Without<typename V::dims, Dims<Key>>, Queries>{});
  const CallSite site(ref_of(q), where);
  if constexpr (check_distinct<decltype(typename Q::dims{} + Dims<Key>{})>()) {
    // The dimensions that queries and keys share go first, so that each head's scores are one matrix.
    using Own = Without<Queries, typename K::dims>;
    using Scores = decltype(Without<Queries, Own>{} + Own{} + Dims<Feature>{});
    using Others = Without<Without<Union<typename K::dims, Dims<Ms...>>, Dims<Key, Feature>>, Result>;
    if constexpr (!check_contraction<Dims<Feature>, typename Q::dims, typename K::dims>() ||
                  !check_operands<Q, K>()) {
      return stand_in<T, Result>(ref_of(q));
    } else if constexpr (check_operands<Q, V>() && check_in_operand<Dims<Key>, typename K::dims>() &&
                         check_in_operand<Dims<Key>, typename V::dims>() && check_attention<Others>() &&
                         check_element_type<std::floating_point<T>, T>()) {
      Graph& graph = ref_of(q).context->graph;
      return typed<T, Result>(attend(ref_of(typed<T, Scores>(ref_of(q))), ref_of(k), ref_of(v), ref_of(mask),
                                     graph.dim(Key::spec), as_setting(rate), Result::shape(graph)));
    } else {
      return stand_in<T, Result>(ref_of(q));
    }
  } else {
    return stand_in<T, Result>(ref_of(q));
  }
}

/// Attention in which every query sees every key.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V>
constexpr auto attention(Q q, K k, V v, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(q), where);
  return attention<Feature, Key>(q, k, v, full<bool>(q, true));
}

/// The mean of -log softmax(logits)[label] over the labels that are not `ignored_label`. If all are, it is
/// NaN, but in a trainer 0.
template <Dimension Class, AnyValue Logits, AnyValue Labels>
constexpr auto cross_entropy(Logits logits, Labels labels, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Logits::element_type;
  using Rows = Without<typename Logits::dims, Dims<Class>>;
  using Given = typename Labels::dims;
  const CallSite site(ref_of(logits), where);
  if constexpr (!check_in_operand<Dims<Class>, typename Logits::dims>()) {
    return stand_in<T, Dims<>>(ref_of(logits));
  } else if constexpr (check_labels<Rows, Given>()) {
    const auto counts = not_equal(labels, ignored_label);
    // Picked first, so that the logits are dead by the time that their exponentials need room.
    const auto picked = gather<Class>(logits, tgraph::where(counts, labels, 0));
    const auto top = tgraph::max<Class>(stop_gradient(logits));
    const auto normalizer = tgraph::log(sum<Class>(tgraph::exp(logits - top)));
    const auto total = sum(tgraph::where(counts, normalizer - (picked - top), 0));
    return Access::wrap<Value<T>>(mean_over_labels(ref_of(total), ref_of(cast<T>(sum(cast<i64>(counts))))));
  } else {
    return stand_in<T, Dims<>>(ref_of(logits));
  }
}

}  // namespace tgraph
