// Attention as one op, and its three gradients, so that no kernel has to hold the scores. Each equals a
// composition of other ops, which `expand` writes out.
//
// The operands are q [batch..., query, feature], k [batch..., key, feature], v [batch..., key, value], the
// mask, dropout's random key and, for a gradient, that of the result. `attrs.index` is dropout's setting, if
// it has one, and `attrs.integer` is what is Visible.
#pragma once

#include <tgraph/core/attention.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/reshape.hpp>

namespace tgraph::detail {

/// The gradient of a composite op, from those of its parts.
constexpr Ref gradient_of_expansion(const Backward& b) {
  Context& context = *b.out.context;
  NodeRecord node = b.out.node();
  const Id first = context.graph.size();
  node.in[b.operand] = map<Arrange>(b.in(b.operand)).id;  // apart from any other use of the same value
  const Id last = node.op->expand(context, node).id;
  Marks varies(last + 1);
  varies[first] = true;
  for (Id id = first + 1; id <= last; ++id) {
    for (const Id operand : context.graph[id].in)
      varies[id] = static_cast<char>(varies[id] || (varies[operand] && is_floating(context.graph[id].dtype)));
  }
  Table<Id> grads(last + 1, none);
  grads[last] = b.grad.id;
  for (Id id = last; id > first; --id) {
    for (int i = 0; grads[id] != none && i < context.graph[id].in.size(); ++i) {
      const Id operand = context.graph[id].in[i];
      if (!varies[operand]) continue;
      Ref share = context.graph[id].op->gradient({context[id], context[grads[id]], i});
      if (share.id == none) continue;
      share = arrange(sum_to(share, context[operand].shape()), context[operand].shape());
      grads[operand] = grads[operand] == none ? share.id : (context[grads[operand]] + share).id;
    }
  }
  return {&context, grads[first]};
}

constexpr Shape without(Shape shape, Id dim) {
  shape.erase(shape.find(dim));
  return shape;
}

constexpr Ref attention_scale(Ref q, Id feature) {
  return map<Rsqrt>(emit_leaf<Constant>(*q.context, q.dtype(), {}, {.dim = feature}));
}

/// The softmax of the scaled scores, whose dimensions are those of `q` but `feature`, then the new ones of
/// `k`. A query that sees no key has weights of 0.
constexpr Ref attention_weights(Ref q, Ref k, Ref mask, Id feature, Id key) {
  Shape shape = without(q.shape(), feature);
  for (const Id dim : k.shape()) {
    if (dim != feature && !shape.contains(dim)) shape.push_back(dim);
  }
  const Ref scale = attention_scale(q, feature);
  const Ref hidden = number(q, -std::numeric_limits<double>::infinity());
  const Ref scores = choose(mask, product(q * scale, k, shape), hidden);
  const Shape rows = without(scores.shape(), key);
  const Ref top = emit_from<MaxOver>(map<StopGradient>(scores), rows);
  const Ref zero = number(q, 0);
  const Ref powers = map<Exp>(scores - choose(map<Equal>(top, hidden), zero, top));
  const Ref total = sum_to(powers, rows);
  return powers / choose(map<Equal>(total, zero), number(q, 1), total);
}

enum class AttentionResult : std::uint8_t { output, of_queries, of_keys, of_values };

template <AttentionResult Result>
struct AttentionOp : Op {
  static constexpr bool is_forward = Result == AttentionResult::output;
  static constexpr std::string_view name = is_forward                              ? "attention"
                                           : Result == AttentionResult::of_queries ? "attention_dq"
                                           : Result == AttentionResult::of_keys    ? "attention_dk"
                                                                                   : "attention_dv";
  static constexpr AttentionResult result = Result;
  static constexpr Work work = Work::paired;
  static constexpr bool reads_narrow = true;
  static constexpr bool drops = true;
  static constexpr bool is_composite = true;
  static constexpr int sibling = static_cast<int>(Result) - 1;
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<3>::accepts<Out, In>;

  /// The factors are batch..., query, key, feature, value.
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    const Shape& q = graph[node.in[0]].shape;
    const Shape& v = graph[node.in[2]].shape;
    const int batch = q.size() - 2;
    Rule rule;
    const auto add = [&](Id dim, Use use, int in_q, int in_k, int in_v, bool in_mask, bool in_output) {
      Factor factor{dim, use, {{in_q, in_k, in_v}, none}};
      if (in_mask) factor.at[3] = graph[node.in[3]].shape.find(dim);
      if (in_output)
        (is_forward ? factor.at[the_result] : factor.at[5]) =
            (is_forward ? node : graph[node.in[5]]).shape.find(dim);
      if (!is_forward) factor.at[the_result] = factor.at[sibling];
      if (use == Use::pass && factor.at[the_result] == none) factor.use = Use::reduced;
      rule.factors.push_back(factor);
    };
    for (int p = 0; p < batch; ++p) add(q[p], Use::pass, p, p, p, true, true);
    add(q[batch], Use::pass, batch, none, none, true, true);
    add(v[batch], Use::whole, none, batch, batch, true, false);
    add(q[batch + 1], Use::whole, batch + 1, batch + 1, none, false, false);
    add(v[batch + 1], Use::whole, none, none, batch + 1, false, true);
    return rule;
  }

  static constexpr Ref expand(Context& context, const NodeRecord& node) {
    const Ref q = context[node.in[0]], k = context[node.in[1]], v = context[node.in[2]];
    const Id feature = q.shape().back();
    const Id key = k.shape()[k.shape().size() - 2];
    const Ref weights = attention_weights(q, k, context[node.in[3]], feature, key);
    const auto dropped = [&](Ref x) {
      return node.attrs.index == none ? x : drop_with(x, node.attrs.index, context[node.in[4]]);
    };
    if (is_forward) return product(dropped(weights), v, node.shape);
    const Ref grad = context[node.in[5]];
    if (Result == AttentionResult::of_values) return product(dropped(weights), grad, node.shape);
    const Ref of_weights = dropped(product(grad, v, weights.shape()));
    const Ref of_scores =
        weights * (of_weights - product(weights, of_weights, without(weights.shape(), key)));
    const Ref scale = attention_scale(q, feature);
    return product(of_scores, Result == AttentionResult::of_keys ? q : k, node.shape) * scale;
  }

  static constexpr Ref gradient(const Backward& b) { return gradient_of_expansion(b); }
};

struct AttentionOfQueries : AttentionOp<AttentionResult::of_queries> {};
struct AttentionOfKeys : AttentionOp<AttentionResult::of_keys> {};
struct AttentionOfValues : AttentionOp<AttentionResult::of_values> {};

struct Attention : AttentionOp<AttentionResult::output> {
  static constexpr Ref gradient(const Backward& b) {
    auto in = b.out.node().in;
    in.push_back(b.grad.id);
    Context& context = *b.out.context;
    const Shape shape = b.in(b.operand).shape();
    if (b.operand == 0) return context.emit<AttentionOfQueries>(b.out.dtype(), shape, in, b.attrs());
    if (b.operand == 1) return context.emit<AttentionOfKeys>(b.out.dtype(), shape, in, b.attrs());
    return context.emit<AttentionOfValues>(b.out.dtype(), shape, in, b.attrs());
  }
};

/// What `x` shows, if it only reorders or repeats that.
constexpr Ref before_arranging(Ref x) {
  while (is_op<Arrange>(x.node())) x.id = x.node().in[0];
  return x;
}

/// Shards and chunks keep global indices, so what this finds holds for every call.
constexpr Visible visible_through(Ref mask, Id query, Id key) {
  Context& context = *mask.context;
  if (context.eager) return Visible::unknown;
  const NodeRecord& node = before_arranging(mask).node();
  if (node.op->is_constant) return node.attrs.integer != 0 ? Visible::all : Visible::unknown;
  const auto counts = [&](int operand, Id dim) {
    const NodeRecord& source = before_arranging(context[node.in[operand]]).node();
    return is_op<Iota>(source) && source.shape[0] == dim && !is_floating(source.dtype);
  };
  const bool is_causal = (is_op<GreaterEqual>(node) && counts(0, query) && counts(1, key)) ||
                         (is_op<LessEqual>(node) && counts(0, key) && counts(1, query));
  return is_causal ? Visible::causal : Visible::unknown;
}

/// `q` has first the dimensions that it shares with `k`, and last `feature`. The one op serves where k and v
/// have the same batch dimensions, and the values one dimension of their own.
constexpr Ref attend(Ref q, Ref k, Ref v, Ref mask, Id key, Setting rate, const Shape& result) {
  Context& context = context_of(q, k);
  context_of(v, mask);
  context_of(q, v);
  const Id feature = q.shape().back();
  Shape groups;
  for (const Id dim : q.shape()) {
    if (!k.shape().contains(dim)) groups.push_back(dim);
  }
  if (groups.size() > 1) {
    // Groups of queries share their keys, through a view. The mask tells which dimension is not a group.
    Id query = groups.back();
    for (const Id dim : groups) query = mask.shape().contains(dim) ? dim : query;
    const Shape others = without(q.shape(), query);
    q = arrange(q, spliced(others, others.size() - 1, {query, feature}));
    k = arrange(k, union_of(k.shape(), without(groups, query)));
    v = arrange(v, union_of(v.shape(), without(groups, query)));
  }
  const Shape batch = without(without(k.shape(), feature), key);
  const Shape scores = spliced(q.shape(), q.shape().size() - 1, {key});
  const int rank = batch.size() + 2;
  Shape keys = scores;
  Shape own;
  for (const Id dim : v.shape()) {
    if (!scores.contains(dim)) own.push_back(dim);
  }
  const bool is_regular = q.shape().size() == rank && v.shape().size() == rank &&
                          is_subset(batch, q.shape()) && is_subset(batch, v.shape()) && own.size() == 1 &&
                          is_subset(mask.shape(), scores);
  if (!is_regular) return product(drop(attention_weights(q, k, mask, feature, key), rate), v, result);
  const int setting = rate_index(context.graph, rate);
  keys.erase(rank - 2);
  const auto with_last = [&](Ref x, Id last) { return arrange(x, spliced(keys, rank - 2, {key, last})).id; };
  return context.emit<Attention>(
      q.dtype(), result, {q.id, with_last(k, feature), with_last(v, own[0]), mask.id, random_key(context).id},
      {.index = context.eager ? none : setting,
       .integer = static_cast<i64>(visible_through(mask, scores[rank - 2], key))});
}

}  // namespace tgraph::detail
