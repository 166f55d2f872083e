// The layers of nn/ on DynValues, composed in the same way so that they give the same bits.
#pragma once

#include <tgraph/builder/ops.hpp>
#include <tgraph/nn/all.hpp>

namespace tgraph {
namespace detail {

inline DynDims with_taps(DynDims dims, const DynWindow& window) {
  for (const DynSlide& slide : window) dims.push_back(slide.tap);
  return dims;
}

inline Setting lasting_setting(Scalar auto number) {
  const Setting setting = as_setting(number);
  return {lasting(setting.name), setting.value};
}

/// Checks a norm's operands. Each of `weights` has just the dimension `dim`.
inline void check_norm(std::string_view name, const DynValue& x, const DynDim& dim,
                       const DynValues& weights) {
  const DynCall call(name, x);
  static_cast<void>(call.position(call.floating(x), dim));
  for (const DynValue& weight : weights) {
    const Ref ref = call.operand(weight, x.dtype());
    if (!call.rest(ref, {dim}).empty())
      call.refuse(call.type_of(ref), " must have only the dimension ", dim.name(), ".");
  }
}

}  // namespace detail

inline DynValue gelu(const DynValue& x) { return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2))); }
inline DynValue silu(const DynValue& x) { return x * sigmoid(x); }
inline DynValue abs(const DynValue& x) { return maximum(x, 0 - x); }

inline DynValue softmax(const DynValue& x, const DynDim& dim) {
  detail::check_norm("softmax", x, dim, {});
  const DynValue powers = exp(x - max(stop_gradient(x), {dim}));
  return powers / sum(powers, {dim});
}

template <Scalar Epsilon = double>
DynValue layer_norm(const DynValue& x, const DynValue& gain, const DynValue& bias, const DynDim& dim,
                    Epsilon epsilon = 1e-5) {
  detail::check_norm("layer_norm", x, dim, {gain, bias});
  const DynValue centered = x - mean(x, {dim});
  return centered * rsqrt(contract(centered, centered, {dim}) / extent(x, dim, x.dtype()) + epsilon) * gain +
         bias;
}

template <Scalar Epsilon = double>
DynValue rms_norm(const DynValue& x, const DynValue& gain, const DynDim& dim, Epsilon epsilon = 1e-6) {
  detail::check_norm("rms_norm", x, dim, {gain});
  return x * rsqrt(contract(x, x, {dim}) / extent(x, dim, x.dtype()) + epsilon) * gain;
}

DynValue dropout(const DynValue& x, Scalar auto rate) {
  const detail::DynCall call("dropout", x);
  return call.result(detail::drop(call.floating(x), detail::lasting_setting(rate)));
}

inline DynValue causal_mask(const DynValue& anchor, const DynDim& query, const DynDim& key) {
  const detail::DynCall call("causal_mask", anchor);
  static_cast<void>(call.shape({query, key}));
  const DynValue queries = iota(anchor, query);
  return queries >= iota(anchor, key);
}

template <Scalar Rate = double>
DynValue attention(const DynValue& q, const DynValue& k, const DynValue& v, const DynValue& mask,
                   const DynDim& feature, const DynDim& key, Rate rate = 0) {
  using namespace detail;
  const DynCall call("attention", q);
  const Ref queries = call.floating(q), keys = call.operand(k, q.dtype()),
            values = call.operand(v, q.dtype());
  const Ref visible = call.operand(mask, DType::boolean);
  const Shape both = call.shape({feature, key}), rows = call.rest(queries, {feature});
  if (rows.contains(both[1])) call.refuse("q must not have ", key.name(), ". Give the keys an alias.");
  const Shape result = DynCall::chained(rows, call.rest(values, {key}));
  const Shape others = union_of(call.rest(keys, {feature, key}), DynCall::difference(visible.shape(), both));
  if (!is_subset(others, result)) call.refuse("k or the mask has a dimension that neither q nor v has.");
  const Shape scores = DynCall::chained(DynCall::chained(common_dims(rows, keys.shape()), rows), {both[0]});
  return call.result(
      attend(arrange(queries, scores), keys, values, visible, both[1], lasting_setting(rate), result));
}

inline DynValue attention(const DynValue& q, const DynValue& k, const DynValue& v, const DynDim& feature,
                          const DynDim& key) {
  return attention(q, k, v, full(q, DType::boolean, {}, true), feature, key);
}

inline DynValue cross_entropy(const DynValue& logits, const DynValue& labels, const DynDim& classes) {
  using namespace detail;
  const DynCall call("cross_entropy", logits);
  const Shape rows = call.rest(call.floating(logits), {classes});
  const Ref given = call.operand(labels);
  if (given.shape().size() != rows.size() || !is_subset(rows, given.shape()))
    call.refuse("the labels are ", call.type_of(given), ", but need the dimensions ",
                shape_text(call.graph(), rows), ".");
  const DynValue counts = not_equal(labels, ignored_label);
  const DynValue picked = gather(logits, where(counts, labels, 0), classes);
  const DynValue top = max(stop_gradient(logits), {classes});
  const DynValue normalizer = log(sum(exp(logits - top), {classes}));
  const Ref total = call.operand(sum(where(counts, normalizer - (picked - top), 0)));
  return call.result(
      mean_over_labels(total, call.operand(cast(sum(cast(counts, DType::i64)), logits.dtype()))));
}

inline DynValue conv(const DynValue& x, const DynValue& weight, const DynDims& channels,
                     const DynWindow& window) {
  const detail::DynCall call("conv", x);
  return contract(unfold(x, window), weight, detail::with_taps(channels, window));
}

inline DynValue max_pool(const DynValue& x, const DynWindow& window) {
  return detail::dyn_reduce<detail::MaxPool>(unfold(x, window, -std::numeric_limits<double>::infinity()),
                                             detail::with_taps({}, window));
}

inline DynValue avg_pool(const DynValue& x, const DynWindow& window) {
  return mean(unfold(x, window), detail::with_taps({}, window));
}

}  // namespace tgraph
