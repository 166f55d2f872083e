// Ops with several results. Every pass keeps a call and its results together, in one loop and split alike, so
// the kernel runs once for them all.
#pragma once

#include <tgraph/graph/op.hpp>

namespace tgraph::detail {

/// It is `Numbered`, and is a sum over the call's dimensions that it lacks.
struct Result : Op {
  static constexpr std::string_view name = "result";
  static constexpr Role role = Role::result;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    for (Factor& factor : rule.factors) factor.use = factor.at[0] == none ? Use::whole : factor.use;
    return rule;
  }
};

/// Appends a result of `call`, with the pieces that the call has.
constexpr Id add_result(Graph& graph, Id call, int number) {
  const NodeRecord made = graph[call];
  auto [dtype, shape] = made.op->result_type(graph, made, number);
  for (Id& dim : shape) {
    for (const Id piece : made.shape) dim = graph.named(piece) == graph.named(dim) ? piece : dim;
  }
  const Id id = append_after<Result>(graph, call, Numbered{number});
  graph[id].dtype = dtype;
  graph[id].shape = shape;
  return id;
}

/// The node for that result, which is added if there is none.
constexpr Id result_of(Graph& graph, Id call, int number) {
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (node.op->role == Role::result && node.in[0] == call && node.index() == number) return id;
  }
  return add_result(graph, call, number);
}

/// Returns its results; `none` for those that have no bit in `wanted`.
template <class O>
constexpr Operands emit_call(Context& context, DType dtype, const Shape& shape, const Operands& in,
                             const Attributes& attrs, unsigned wanted = ~0U) {
  const Id call =
      context.graph.nodes.add({&op_info<O>, dtype, shape, in, attrs, context.scope, context.site});
  Operands results;
  for (int k = 0; k < O::results; ++k)
    results.push_back((wanted >> static_cast<unsigned>(k) & 1U) != 0 ? add_result(context.graph, call, k)
                                                                     : none);
  if (context.eager) context.compute(context, call);
  return results;
}

/// Nodes [first, end).
struct IdRange {
  Id first = 0, end = 0;
};

/// What the kernel of a node in a tidy graph writes: the node, or the results of a call.
constexpr IdRange values_of(const Graph& graph, Id id) {
  if (!is_call(graph[id])) return {id, id + 1};
  Id end = id + 1;
  while (end < graph.size() && graph[end].op->role == Role::result) ++end;
  return {id + 1, end};
}

constexpr int result_number(const NodeRecord& value) {
  return value.op->role == Role::result ? value.index() : 0;
}

/// The node whose kernel writes `id`.
constexpr Id maker_of(const Graph& graph, Id id) {
  return graph[id].op->role == Role::result ? graph[id].in[0] : id;
}

/// Calls `visit(operand, gradient)` for each of the wanted that has one.
constexpr void for_each_gradient(const JointBackward& b, const auto& visit) {
  const OpInfo& op = *b.call.node().op;
  Context& context = *b.call.context;
  const Operands all = op.has_joint_gradients && b.wanted != 0 ? op.gradients(b) : Operands{};
  for (int i = 0; i < b.call.node().in.size(); ++i) {
    if (!b.wants(i)) continue;
    const Ref share = !op.has_joint_gradients ? op.gradient({b.call, context[b.grads[0]], i})
                                              : context[i < all.size() ? all[i] : none];
    if (share.id != none) visit(b.in(i).id, share);
  }
}

}  // namespace tgraph::detail
