// Scaled dot-product attention, and its usual masks.
#pragma once

#include <tgraph/graph/extents.hpp>
#include <tgraph/ops/all.hpp>

namespace tgraph {
namespace detail {

/// A number or a Setting, in a struct of options.
struct OptionalScalar {
  constexpr OptionalScalar() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr OptionalScalar(Scalar auto number) : value(as_setting(number)), is_set(true) {}

  Setting value = {"", 0};
  bool is_set = false;
};

}  // namespace detail

struct AttentionOptions {
  /// What the scores are multiplied by. By default, one over the root of the number of features.
  detail::OptionalScalar scale = {};
  /// The rate for the weights.
  detail::OptionalScalar dropout = {};
};

namespace detail {

/// `Stray` would be summed over along with the keys.
template <class Stray>
constexpr auto check_attention() {
  constexpr bool none_stray = std::is_same_v<Stray, Dims<>>;
  static_assert(none_stray,
                "tgraph::attention: k, the mask or the bias has a dimension that neither q nor v has.");
  return none_stray;
}

/// `Bias` is a Value, or a number for none.
template <class Feature, class Key, class Q, class K, class V, class Mask, class Bias>
constexpr auto checked_attention(Q q, K k, V v, Mask mask, [[maybe_unused]] Bias bias,
                                 const AttentionOptions& options, Where where) {
  using T = typename Q::element_type;
  using Queries = Without<typename Q::dims, Dims<Feature>>;
  using Result = decltype(Queries{} + Without<Without<typename V::dims, Dims<Key>>, Queries>{});
  const CallSite site(ref_of(q), where);
  if constexpr (check_distinct<decltype(typename Q::dims{} + Dims<Key>{})>()) {
    // The dimensions that queries and keys share go first, so that each head's scores are one matrix.
    using Own = Without<Queries, typename K::dims>;
    using Scores = decltype(Without<Queries, Own>{} + Own{} + Dims<Feature>{});
    using Given = Union<Union<typename K::dims, typename Mask::dims>, typename OperandType<Bias>::dims>;
    using Others = Without<Without<Given, Dims<Key, Feature>>, Result>;
    if constexpr (!check_contraction<Dims<Feature>, typename Q::dims, typename K::dims>() ||
                  !check_operands<Q, K>()) {
      return stand_in<T, Result>(ref_of(q));
    } else if constexpr (check_operands<Q, V>() && check_operands<Q, Bias>() &&
                         check_in_operand<Dims<Key>, typename K::dims>() &&
                         check_in_operand<Dims<Key>, typename V::dims>() && check_attention<Others>() &&
                         check_element_type<std::floating_point<T>, T>()) {
      Graph& graph = ref_of(q).context->graph;
      if (options.scale.is_set) q = q * (tgraph::sqrt(extent<Feature, T>(q)) * options.scale.value);
      Ref addend;
      if constexpr (AnyValue<Bias>) addend = ref_of(bias);
      return typed<T, Result>(attend(ref_of(typed<T, Scores>(ref_of(q))), ref_of(k), ref_of(v), ref_of(mask),
                                     graph.dim(Key::spec), options.dropout.value, Result::shape(graph),
                                     addend));
    } else {
      return stand_in<T, Result>(ref_of(q));
    }
  } else {
    return stand_in<T, Result>(ref_of(q));
  }
}

}  // namespace detail

/// True where `Key` is not after `Query`.
template <Dimension Query, Dimension Key>
constexpr Value<bool, Query, Key> causal_mask(AnyValue auto anchor,
                                              detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(anchor), where);
  const auto queries = iota<Query>(anchor);
  return queries >= iota<Key>(anchor);
}

/// True where `Key` is at most `before` places before `Query`, and at most `after` places after it.
template <Dimension Query, Dimension Key>
constexpr Value<bool, Query, Key> window_mask(AnyValue auto anchor, Index before, Index after = 0,
                                              detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(anchor), where);
  if (before < 0 || after < 0)
    detail::fail("tgraph::window_mask: it reaches ", before, " before and ", after,
                 " after; neither may be negative.");
  const auto queries = iota<Query>(anchor);
  const auto keys = iota<Key>(anchor);
  const auto is_recent = queries - before <= keys;
  return is_recent & (queries + std::min(after, detail::max_elements) >= keys);
}

/// For packed sequences: true where a query and a key have the same number in `segments`.
template <Dimension Query, Dimension Key>
constexpr auto segment_mask(AnyValue auto segments, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(segments), where);
  return equal(segments, rename<Query, Key>(segments));
}

/// `q` and `k` meet along `Feature`, and `k` and `v` have `Key`, which `q` lacks. A query sees the keys where
/// `mask` holds; one that sees none gives 0. `rate` is the dropout of the weights. The result has the
/// dimensions of `q` but `Feature`, then the new ones of `v` but `Key`.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V, class... Ms, Scalar Rate>
constexpr auto attention(Q q, K k, V v, Value<bool, Ms...> mask, Rate rate,
                         detail::Where where = detail::Where::current()) {
  return detail::checked_attention<Feature, Key>(q, k, v, mask, 0, {.dropout = rate}, where);
}

/// As in PyTorch, a floating `mask` is a bias, which is added to the scaled scores.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V, AnyValue Mask>
constexpr auto attention(Q q, K k, V v, Mask mask, const AttentionOptions& options = {},
                         detail::Where where = detail::Where::current()) {
  if constexpr (detail::is_mask<Mask>) {
    return detail::checked_attention<Feature, Key>(q, k, v, mask, 0, options, where);
  } else {
    return detail::checked_attention<Feature, Key>(q, k, v, full<bool>(q, true, where), mask, options, where);
  }
}

/// With both, each of which keeps its own dimensions.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V, class... Ms, AnyValue Bias>
constexpr auto attention(Q q, K k, V v, Value<bool, Ms...> mask, Bias bias,
                         const AttentionOptions& options = {},
                         detail::Where where = detail::Where::current()) {
  return detail::checked_attention<Feature, Key>(q, k, v, mask, bias, options, where);
}

/// Every query sees every key.
template <Dimension Feature, Dimension Key, AnyValue Q, AnyValue K, AnyValue V>
constexpr auto attention(Q q, K k, V v, const AttentionOptions& options = {},
                         detail::Where where = detail::Where::current()) {
  return detail::checked_attention<Feature, Key>(q, k, v, full<bool>(q, true, where), 0, options, where);
}

}  // namespace tgraph
