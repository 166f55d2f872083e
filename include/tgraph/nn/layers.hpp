// Common layers, composed from the public ops. Gradients, chunks and shards follow from their parts.
#pragma once

#include <limits>
#include <numbers>
#include <tgraph/ops/all.hpp>

namespace tgraph {

/// The label of a position that `cross_entropy` leaves out.
inline constexpr i64 ignored_label = -100;

/// The exact GELU, x * Phi(x).
template <AnyValue V>
constexpr V gelu(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
}

template <Dimension D, AnyValue V>
constexpr V softmax(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::all_in<detail::Dims<D>, V>) {
    const V powers = exp(x - max<D>(stop_gradient(x)));
    return powers / sum<D>(powers);
  } else {
    return x;
  }
}

/// Gives `x` mean 0 and variance 1 along `D`, then scales and shifts it.
template <Dimension D, AnyValue V, Scalar Epsilon = double>
constexpr V layer_norm(V x, Value<typename V::element_type, D> gain, Value<typename V::element_type, D> bias,
                       Epsilon epsilon = 1e-5, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::all_in<detail::Dims<D>, V>) {
    const V centered = x - mean<D>(x);
    const auto squares = contract<D>(centered, centered);
    return centered * rsqrt(squares / extent<D, typename V::element_type>(x) + epsilon) * gain + bias;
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
/// lacks. A query sees the keys where `mask` holds; one that sees none gives NaN. `rate` is the dropout of
/// the weights. The result has the dimensions of `q`, with those of `v` in the place of `Feature`.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V, class... Ms,
          Scalar Rate = double>
constexpr auto attention(Q q, K k, V v, Value<bool, Ms...> mask, Rate rate = 0,
                         detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Q::element_type;
  using Queries = Without<typename Q::dims, Dims<Feature>>;
  using Result = decltype(Queries{} + Without<Without<typename V::dims, Dims<Key>>, Queries>{});
  const CallSite site(ref_of(q), where);
  if constexpr (all_distinct<decltype(typename Q::dims{} + Dims<Key>{})>) {
    // The dimensions that queries and keys share go first, so that each head's scores are one matrix.
    using Own = Without<Queries, typename K::dims>;
    using Scores = decltype(Without<Queries, Own>{} + Own{} + Dims<Feature>{});
    const auto scaled = q * rsqrt(extent<Feature, T>(q));
    const auto scores = contract<Feature>(typed<T, Scores>(ref_of(scaled)), k);
    const auto weights = softmax<Key>(tgraph::where(mask, scores, -std::numeric_limits<T>::infinity()));
    if constexpr (OperandPair<Q, V>::agree && all_in<Dims<Key>, V>) {
      const Ref kept = ref_of(dropout(weights, rate));
      return typed<T, Result>(product(kept, ref_of(v), Result::shape(kept.context->graph)));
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

namespace detail {

template <class Logits, class Labels>
struct LabelsDoNotMatchLogits {
  static_assert(never<Logits>,
                "tgraph::cross_entropy: labels need every dimension of the logits but the classes.");
};

}  // namespace detail

/// The mean of -log softmax(logits)[label] over the labels that are not `ignored_label`; NaN if all are.
template <Dimension Class, AnyValue Logits, AnyValue Labels>
constexpr auto cross_entropy(Logits logits, Labels labels, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Logits::element_type;
  using Rows = Without<typename Logits::dims, Dims<Class>>;
  using Given = typename Labels::dims;
  const CallSite site(ref_of(logits), where);
  if constexpr (!all_in<Dims<Class>, Logits>) {
    return stand_in<T, Dims<>>(ref_of(logits));
  } else if constexpr (checked < Rows::template inside<Given> && Given::template inside<Rows>,
                       LabelsDoNotMatchLogits < typename Logits::dims, Given >>) {
    const auto counts = not_equal(labels, ignored_label);
    // Picked first, so that the logits are dead by the time that their exponentials need room.
    const auto picked = gather<Class>(logits, tgraph::where(counts, labels, 0));
    const auto top = tgraph::max<Class>(stop_gradient(logits));
    const auto normalizer = tgraph::log(sum<Class>(tgraph::exp(logits - top)));
    const auto total = sum(tgraph::where(counts, normalizer - (picked - top), 0));
    return total / cast<T>(sum(cast<i64>(counts)));
  } else {
    return stand_in<T, Dims<>>(ref_of(logits));
  }
}

}  // namespace tgraph
