// Ops with several results. Every pass keeps a call and its results together, in one loop and split alike, so
// the kernel runs once for them all.
#pragma once

#include <tgraph/graph/op.hpp>

namespace tgraph::detail {

/// It is `Numbered`, and is a sum over the call's dimensions that it lacks.
struct Result : Op {
  static constexpr std::string_view name = "result";
  static constexpr Behaviour does{.made_by = MadeBy::call, .freedom = Freedom::repeats};

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    for (int f = 0; f < rule.factors.size(); ++f) {
      if (rule.position_of(f, 0) == none) rule.factors[f].use = Use::whole;
    }
    return rule;
  }
};

/// Appends a result of `call`, with the pieces that the call has.
constexpr Id add_result(Graph& graph, Id call, int number, const ValueType& type) {
  auto [dtype, shape] = type;
  for (Id& dim : shape) {
    for (const Id piece : graph[call].shape) dim = graph.named(piece) == graph.named(dim) ? piece : dim;
  }
  const Id id = append_after<Result>(graph, call, Numbered{number});
  graph[id].dtype = dtype;
  graph[id].shape = shape;
  return id;
}

constexpr Id add_result(Graph& graph, Id call, int number) {
  const NodeRecord made = graph[call];
  return add_result(graph, call, number, made.op->result_type(graph, made, number));
}

/// The node for that result, which is added if there is none.
constexpr Id result_of(Graph& graph, Id call, int number) {
  for (Id step = 1; step < graph.size(); ++step) {
    const Id id = (call + step) % graph.size();  // most often it comes right after the call
    const NodeRecord& node = graph[id];
    if (is_result(node) && node.in[0] == call && node.index() == number) return id;
  }
  return add_result(graph, call, number);
}

/// Returns its results. If any are `wanted`, the others are `none`.
template <class O>
constexpr Operands emit_call(Context& context, DType dtype, const Shape& shape, const Operands& in,
                             const Attributes& attrs, const Operands& wanted = {}) {
  const Id call =
      context.graph.nodes.add({&op_info<O>, dtype, shape, in, attrs, context.scope, context.site});
  Operands results;
  for (int k = 0; k < O::results; ++k)
    results.push_back(wanted.empty() || wanted.contains(k) ? add_result(context.graph, call, k) : none);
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
  while (end < graph.size() && is_result(graph[end])) ++end;
  return {id + 1, end};
}

constexpr int result_number(const NodeRecord& value) { return is_result(value) ? value.index() : 0; }

/// The node whose kernel writes `id`.
constexpr Id maker_of(const Graph& graph, Id id) { return is_result(graph[id]) ? graph[id].in[0] : id; }

/// The number of the operand of its maker that `value` is a changed copy of, or `none`.
constexpr int updated_operand(const Graph& graph, Id value) {
  return is_call(graph[value]) ? none
                               : graph[maker_of(graph, value)].op->updated(result_number(graph[value]));
}

/// Calls `visit(operand, gradient)` for each of the wanted that has one.
constexpr void for_each_gradient(const JointBackward& b, const auto& visit) {
  const OpInfo& op = *b.call.node().op;
  Context& context = *b.call.context;
  Operands all;
  if (op.has_joint_gradients && !b.wanted.empty()) all = op.gradients(b);
  for (const int i : b.wanted) {
    const Ref share = !op.has_joint_gradients ? op.gradient({b.call, context[b.grads[0]], i})
                                              : context[i < all.size() ? all[i] : none];
    if (share.id != none) visit(b.in(i).id, share);
  }
}

}  // namespace tgraph::detail
