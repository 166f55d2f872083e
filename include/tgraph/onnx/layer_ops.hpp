// ONNX's norms, its attention and its rotary embedding.
#pragma once

#include <tgraph/onnx/product_ops.hpp>

namespace tgraph::detail::onnx {

struct Standardized {
  Array values, mean, scale;
};

/// Composed as `layer_norm` is, so that the same chains serve it.
inline Standardized standardized(NodeView& n, const Array& x, const AxisList& over, bool centers = true) {
  n.pass_over({"stash_type"});
  const Array mean = average(x, over), centered = centers ? x - mean : x;
  const Array scale = apply<Rsqrt>(average(centered * centered, over) + n.real("epsilon", 1e-5));
  return {centered * scale, mean, scale};
}

/// An input with a number for each channel of input 0.
inline Array by_channel(NodeView& n, std::size_t i) {
  return regroup(n.of_rank(i, 1, 1), 1, 1, Lengths(n.of_rank(0, 2).rank() - 2, 1));
}

inline Array batch_norm_node(NodeView& n) {
  n.pass_over({"momentum"});
  if (!n.flag("spatial", true)) fail("spatial = 0 is not supported");
  // Before opset 14, the further outputs stand for that mode.
  if (n.flag("training_mode") || (n.opset < 14 && n.outputs() > 1))
    fail("training_mode is not supported. Export the model in eval mode");
  const auto statistic = [&](std::size_t i) {
    const Array own = by_channel(n, i);
    return array_of(map<StopGradient>(own.value()), own.axes);
  };
  const Array scale = by_channel(n, 1) * apply<Rsqrt>(statistic(4) + n.real("epsilon", 1e-5));
  const Array shift = by_channel(n, 2) - statistic(3) * scale;
  return n[0] * scale + shift;
}

inline Array group_norm_node(NodeView& n) {
  const Index groups = n.list("num_groups", 1, 1)[0];
  const Array x = regroup(n.of_rank(0, 2), 1, 2, {groups, n[0].sizes[1] / groups});
  const Array plain = standardized(n, x, axes_from(2, x.rank())).values;
  // Before opset 21, each group has one gain and one bias.
  const auto weight = [&](std::size_t i) {
    return regroup(by_channel(n, i), 0, 1, {groups, n[i].count() / groups});
  };
  return reshape(plain * weight(1) + weight(2), n[0].sizes);
}

/// [batch, head, sequence, feature], from that or from [batch, sequence, all heads' features].
inline Array with_heads(NodeView& n, std::size_t i, const char* attribute) {
  const Index heads = n.list(attribute, 1, 1)[0];
  const Array& x = n.of_rank(i, 3, 4);
  return x.rank() == 4 ? x : transpose(regroup(x, 2, 3, {heads, x.sizes[2] / heads}), {0, 2, 1, 3});
}

inline Array as_input_0(NodeView& n, const Array& x) {
  return n[0].rank() == 4 ? x : flatten(transpose(x, {0, 2, 1, 3}), 2, 4);
}

/// What is added to the scores, if anything.
inline std::optional<Array> attention_bias(NodeView& n, const Array& scores, Index past) {
  std::optional<Array> bias;
  const auto add = [&](const Array& term) { bias = bias ? *bias + term : term; };
  const auto allow = [&](const Array& visible) { add(either(visible, scalar_like(scores, 0), -infinity)); };
  const Array keys = counting_along(scores, 3);
  Array queries = counting_along(scores, 2) + static_cast<double>(past);
  if (n.has(3)) {
    const Index given = n.of_rank(3, 1).sizes.back();
    const Array mask = padded(n[3], n[3].rank() - 1, 0, scores.sizes[3] - given);
    mask.dtype == DType::boolean ? allow(mask) : add(mask);
    if (given < scores.sizes[3]) allow(keys < static_cast<double>(given));
  }
  if (n.has(6)) {
    const Array lengths = regroup(n.of_rank(6, 1, 1), 1, 1, {1, 1, 1});
    allow(keys < lengths);
    if (!n.has(4)) queries = queries + (lengths - static_cast<double>(scores.sizes[2]));
  }
  if (n.flag("is_causal")) allow(keys <= queries);
  if (const Index left = n.integer("left_window_size", -1); left >= 0)
    allow(queries - keys <= static_cast<double>(left));
  if (const Index right = n.integer("right_window_size", -1); right >= 0)
    allow(keys - queries <= static_cast<double>(right));
  return bias;
}

inline Arrays attention_node(NodeView& n) {
  n.pass_over({"softmax_precision"});
  const Array q = with_heads(n, 0, "q_num_heads");
  Array k = with_heads(n, 1, "kv_num_heads"), v = with_heads(n, 2, "kv_num_heads");
  if (n.has(4)) k = joined({n.of_rank(4, 4, 4), k}, 2), v = joined({n.of_rank(5, 4, 4), v}, 2);
  const auto for_each_query_head = [&](const Array& x) {
    const Array apart = regroup(x, 2, 2, {1});
    return flatten(expand(apart, with_size(apart, 2, q.sizes[1] / std::max<Index>(x.sizes[1], 1)).sizes), 1,
                   3);
  };
  const Array plain = matrix_product(q, swapped(for_each_query_head(k))) *
                      n.real("scale", 1 / std::sqrt(static_cast<double>(q.sizes[3])));
  const double cap = n.real("softcap", 0);
  const Array capped = cap > 0 ? cap * apply<Tanh>(plain / cap) : plain;
  const std::optional<Array> bias = attention_bias(n, plain, n.has(4) ? n[4].sizes[2] : 0);
  const Array scores = bias ? capped + *bias : capped, soft = softmax_over(scores, {3});
  const Array weights = bias ? either(differs(soft, soft), 0, soft) : soft;
  const Arrays stages = {plain, capped, scores, weights};
  return {as_input_0(n, matrix_product(weights, for_each_query_head(v))), k, v,
          stages[NodeView::axis_at(n.integer("qk_matmul_output_mode", 0), stages.size())]};
}

inline Array rotary_node(NodeView& n) {
  const Array x = with_heads(n, 0, "num_heads");
  const Index width = x.sizes[3],
              turned = n.integer("rotary_embedding_dim", 0) == 0 ? width : n.integer("rotary_embedding_dim");
  const auto table = [&](std::size_t i) {
    const Array own =
        n.has(3) ? taken(n.of_rank(i, 2, 2), 0, as(DType::i64, n.of_rank(3, 2, 2))) : n.of_rank(i, 3, 3);
    return regroup(part(own, 2, 0, turned / 2), 1, 1, {1});
  };
  const Array cos = table(1), sin = table(2);
  const std::size_t axis = n.flag("interleaved") ? 4 : 3;  // of the two that turn together
  const Array pairs =
      regroup(part(x, 3, 0, turned), 3, 4, axis == 4 ? Lengths{turned / 2, 2} : Lengths{2, turned / 2});
  const Array a = without_axes(part(pairs, axis, 0, 1), {axis}),
              b = without_axes(part(pairs, axis, 1, 1), {axis});
  const Array both = joined(
      {regroup(a * cos - b * sin, axis, axis, {1}), regroup(a * sin + b * cos, axis, axis, {1})}, axis);
  return as_input_0(n, joined({flatten(both, 3, 5), part(x, 3, turned, width - turned)}, 3));
}

inline void add_layers(Operators& all) {
  all.add("LayerNormalization", [](NodeView& n) {
    const auto [values, mean, scale] = standardized(n, n[0], axes_from(n.axis(-1), n[0].rank()));
    return Arrays{n.has(2) ? values * n[1] + n[2] : values * n[1], mean, scale};
  });
  all.add("RMSNormalization", [](NodeView& n) {
    return standardized(n, n[0], axes_from(n.axis(-1), n[0].rank()), false).values * n[1];
  });
  all.add("InstanceNormalization", [](NodeView& n) {
    return standardized(n, n[0], axes_from(2, n[0].rank())).values * by_channel(n, 1) + by_channel(n, 2);
  });
  all.add("BatchNormalization", [](NodeView& n) { return batch_norm_node(n); });
  all.add("GroupNormalization", [](NodeView& n) { return group_norm_node(n); });
  all.add("Attention", [](NodeView& n) { return attention_node(n); });
  all.add("RotaryEmbedding", [](NodeView& n) { return rotary_node(n); });
}

}  // namespace tgraph::detail::onnx
