// Attention as one op, and its gradients as another, so that no kernel has to hold the scores. Each
// equals a composition of other ops, which `expand` writes out.
//
// The operands are q [batch..., query, feature], k [batch..., key, feature], v [batch..., key, value], the
// mask, dropout's random key, for the gradients that of the result, and last a bias if there is one.
#pragma once

#include <tgraph/graph/results.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/ops/reduce.hpp>
#include <tgraph/ops/reshape.hpp>

namespace tgraph::detail {

/// The gradients of a composite op, from those of its parts.
constexpr Operands gradients_of_expansion(const JointBackward& b) {
  Context& context = *b.call.context;
  Graph& graph = context.graph;
  NodeRecord node = b.call.node();
  const Id first = graph.size();
  for (int i = 0; i < node.in.size(); ++i) {
    if (b.wants(i)) node.in[i] = map<Arrange>(b.in(i)).id;  // apart from any other use of the same value
  }
  const Id parts = graph.size();
  Operands results;
  for (int k = 0; k < b.grads.size(); ++k)
    results.push_back(b.grads[k] == none ? none : node.op->expand(context, node, k).id);
  Marks varies(graph.size());
  for (Id id = first; id < varies.size(); ++id) {
    const bool follows = std::ranges::any_of(graph[id].in, [&](Id operand) { return varies[operand] != 0; });
    varies[id] = static_cast<char>(id < parts || (follows && is_floating(graph[id].dtype)));
  }
  Table<Id> grads(varies.size(), none);
  for (int k = 0; k < results.size(); ++k) {
    if (results[k] != none) grads[results[k]] = b.grads[k];
  }
  for (Id id = grads.size() - 1; id >= parts; --id) {
    if (grads[id] == none) continue;
    JointBackward part{context[id], {grads[id]}};
    for (int i = 0; i < graph[id].in.size(); ++i) {
      if (varies[graph[id].in[i]]) part.wanted.push_back(i);
    }
    for_each_gradient(part, [&](Id operand, Ref share) {
      share = arrange(sum_to(share, context[operand].shape()), context[operand].shape());
      grads[operand] = grads[operand] == none ? share.id : (context[grads[operand]] + share).id;
    });
  }
  for (int i = 0; i < node.in.size(); ++i) node.in[i] = b.wants(i) ? grads[node.in[i]] : none;
  return node.in;
}

constexpr Shape without(Shape shape, Id dim) {
  shape.erase(shape.find(dim));
  return shape;
}

constexpr Ref attention_scale(Ref q, Id feature) {
  return map<Rsqrt>(emit_leaf<Constant>(*q.context, q.dtype(), {}, Literal{.size_of_dim = feature}));
}

/// The softmax of the scaled scores, whose dimensions are those of `q` but `feature`, then the new ones of
/// `k`. A query that sees no key has weights of 0.
constexpr Ref attention_weights(Ref q, Ref k, Ref mask, Id feature, Id key, Ref bias = {}) {
  Shape shape = without(q.shape(), feature);
  for (const Id dim : k.shape()) {
    if (dim != feature && !shape.contains(dim)) shape.push_back(dim);
  }
  const Ref scale = attention_scale(q, feature);
  const Ref hidden = number(q, -std::numeric_limits<double>::infinity());
  const Ref products = product(q * scale, k, shape);
  const Ref scores = choose(mask, bias.id == none ? products : products + bias, hidden);
  const Shape rows = without(scores.shape(), key);
  const Ref top = emit_from<MaxOver>(map<StopGradient>(scores), rows);
  const Ref zero = number(q, 0);
  const Ref powers = map<Exp>(scores - choose(map<Equal>(top, hidden), zero, top));
  const Ref total = sum_to(powers, rows);
  return powers / choose(map<Equal>(total, zero), number(q, 1), total);
}

struct AttentionOp : Op {
  static constexpr Behaviour does = overwriting;
  static constexpr Work work = Work::products;
  static constexpr bool reads_narrow = true;
  static constexpr bool is_composite = true;
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<3>::accepts<Out, In>;

  /// The number of that operand, or `none`.
  static constexpr int bias_of(const NodeRecord& node) {
    return node.in.size() > (detail::is_call(node) ? 6 : 5) ? node.in.size() - 1 : none;
  }

  /// The factors are batch..., query, key, feature, value.
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    const Shape& q = graph[node.in[0]].shape;
    const Shape& v = graph[node.in[2]].shape;
    const int batch = q.size() - 2;
    Rule rule;
    const auto add = [&](Id dim, Use use, int in_q, int in_k, int in_v, bool in_mask, bool in_output) {
      const auto find = [&](int operand) { return graph[node.in[operand]].shape.find(dim); };
      const int f = rule.add({dim, use}, {in_q, in_k, in_v, in_mask ? find(3) : none},
                             in_output ? node.shape.find(dim) : none);
      if (in_output && detail::is_call(node)) rule.place(f, 5, find(5));
      if (in_mask && bias_of(node) != none) rule.place(f, bias_of(node), find(bias_of(node)));
    };
    for (int p = 0; p < batch; ++p) add(q[p], Use::pass, p, p, p, true, true);
    add(q[batch], Use::pass, batch, none, none, true, true);
    add(v[batch], Use::whole, none, batch, batch, true, false);
    add(q[batch + 1], Use::whole, batch + 1, batch + 1, none, false, false);
    add(v[batch + 1], Use::whole, none, none, batch + 1, false, true);
    return rule;
  }

  /// One product is over the features, and one over the values.
  static constexpr double multiplications(std::span<const double> sizes) {
    return Op::multiplications(sizes.first(sizes.size() - 2)) * (sizes[sizes.size() - 2] + sizes.back());
  }

  static constexpr Ref expand(Context& context, const NodeRecord& node, int result) {
    const Ref q = context[node.in[0]], k = context[node.in[1]], v = context[node.in[2]];
    const Id feature = q.shape().back();
    const Id key = k.shape()[k.shape().size() - 2];
    const Ref bias = context[bias_of(node) == none ? none : node.in[bias_of(node)]];
    const Ref weights = attention_weights(q, k, context[node.in[3]], feature, key, bias);
    const auto dropped = [&](Ref x) {
      const int rate = node.attrs.as<Dropping>().rate;
      return rate == none ? x : drop_with(x, rate, context[node.in[4]]);
    };
    if (!detail::is_call(node)) return product(dropped(weights), v, node.shape);
    const Ref grad = context[node.in[5]];
    if (result == 2) return product(dropped(weights), grad, v.shape());
    const Ref of_weights = dropped(product(grad, v, weights.shape()));
    const Ref of_scores =
        weights * (of_weights - product(weights, of_weights, without(weights.shape(), key)));
    if (result == 3) return arrange(sum_to(of_scores, bias.shape()), bias.shape());
    const Ref scale = attention_scale(q, feature);
    return (result == 1 ? product(of_scores, q, k.shape()) : product(of_scores, k, q.shape())) * scale;
  }
};

/// Its results are the gradients of q, k, v and the bias.
struct AttentionGradients : AttentionOp {
  static constexpr std::string_view name = "attention_gradients";
  static constexpr bool is_call = true;
  static constexpr int results = 4;
  static constexpr bool skips_results = true;

  static constexpr ValueType result_type(Graph& graph, const NodeRecord& call, int number) {
    return {call.dtype, graph[call.in[number == 3 ? bias_of(call) : number]].shape};
  }
  static constexpr double multiplications(std::span<const double> sizes) {
    return 3 * AttentionOp::multiplications(sizes);
  }
  static constexpr Operands gradients(const JointBackward& b) { return gradients_of_expansion(b); }
};

struct Attention : AttentionOp {
  static constexpr std::string_view name = "attention";

  static constexpr Operands gradients(const JointBackward& b) {
    NodeRecord node = b.call.node();
    node.in.push_back(b.grads[0]);
    if (node.in.size() > 6) std::swap(node.in[5], node.in[6]);
    Operands wanted;
    for (const int operand : b.wanted) {
      // A bias with no dimensions shifts all scores alike.
      if (operand < 3 || !b.in(operand).shape().empty()) wanted.push_back(std::min(operand, 3));
    }
    if (wanted.empty()) return {};
    Shape rows = b.in(0).shape();
    rows.pop_back();
    const Operands found =
        emit_call<AttentionGradients>(*b.call.context, node.dtype, rows, node.in, node.attrs, wanted);
    return {found[0], found[1], found[2], none, none, found[3]};
  }
};

/// `q` has first the dimensions that it shares with `k`, and last `feature`. The one op serves where k and v
/// have the same batch dimensions, and the values one dimension of their own.
constexpr Ref attend(Ref q, Ref k, Ref v, Ref mask, Id key, Setting rate, const Shape& result,
                     Ref bias = {}) {
  Context& context = context_of(q, k);
  context_of(v, mask);
  context_of(q, v);
  if (bias.id != none) context_of(q, bias);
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
                          is_subset(mask.shape(), scores) &&
                          (bias.id == none || is_subset(bias.shape(), scores));
  if (!is_regular) return product(drop(attention_weights(q, k, mask, feature, key, bias), rate), v, result);
  const int setting = rate_index(context.graph, rate);
  keys.erase(rank - 2);
  const auto with_last = [&](Ref x, Id last) { return arrange(x, spliced(keys, rank - 2, {key, last})).id; };
  Operands in{q.id, with_last(k, feature), with_last(v, own[0]), mask.id, random_key(context).id};
  Dropping attrs{context.eager ? none : setting};
  if (bias.id != none) {
    in.push_back(arrange(bias, common_dims(scores, bias.shape())).id);
    for (int f = 0; f < scores.size(); ++f) attrs.addend |= bias.shape().contains(scores[f]) ? 1U << f : 0U;
  }
  return context.emit<Attention>(q.dtype(), result, in, attrs);
}

}  // namespace tgraph::detail
