// The laws that hold of a graph between passes.
#pragma once

#include <tgraph/graph/print.hpp>
#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

[[noreturn]] inline void reject(const Graph& graph, Id id, std::string_view law) {
  fail("tgraph: the graph is not valid: ", node_text(graph, id), " ", law, ".");
}

constexpr void verify_operands(const Graph& graph, Id id) {
  const NodeRecord& node = graph[id];
  for (const Id operand : node.in) {
    if (operand < 0 || operand >= id) reject(graph, id, "comes before its operand");
    const Id from = graph[operand].scope;
    if (is_result(node) != is_call(graph[operand]) ||
        (is_result(node) && (from != node.scope || id >= values_of(graph, operand).end)))
      reject(graph, id, "parts a call from its results");
    if (leaves_loop(node)) {
      if (from != node.at.loop || graph.scopes[from].parent != node.scope) {
        reject(graph, id, "does not stand just outside its operand's loop");
      }
    } else if (!graph.encloses(from, node.scope)) {
      reject(graph, id, "reads a value outside the loop that made it");
    }
  }
}

// Wherever a factor is a whole dimension of two tensors, both hold the same piece of the same extent.
constexpr void verify_rule(const Graph& graph, Id id) {
  const NodeRecord& node = graph[id];
  const Rule rule = rule_of(graph, id);
  for (int f = 0; f < rule.factors.size(); ++f) {
    const Factor factor = rule.factors[f];
    if (factor.use == Use::whole || factor.use == Use::slide) continue;
    const bool keeps = rule.position_of(f, the_result) != none;
    if (keeps == (factor.use == Use::reduced)) reject(graph, id, "has a rule that contradicts its shape");
    if (!keeps && (node.op->elementwise || is_view(node))) reject(graph, id, "drops a dimension");
    for (int tensor = the_result; tensor < node.in.size(); ++tensor) {
      const int at = rule.position_of(f, tensor);
      if (at == none) continue;
      const Id dim = (tensor == the_result ? node : graph[node.in[tensor]]).shape[at];
      if (graph.grain(dim) != graph.grain(factor.dim) || graph.dims[dim].cut != graph.dims[factor.dim].cut) {
        reject(graph, id, "joins dimensions whose extents differ");
      }
    }
  }
}

constexpr void verify_early_updates(const Graph& graph) {
  Marks updated(graph.parameters.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (updates_early(graph[id])) updated[graph[id].index()] = true;
    for_each_weight_read(graph, id, [&](int parameter, Id /*operand*/) {
      if (updated[parameter]) reject(graph, id, "reads weights after their update");
    });
  }
}

constexpr void verify(const Graph& graph) {
  if (graph.early != Early::never) verify_early_updates(graph);
  const Table<Id> nexts = nexts_of(graph);
  Marks closed(graph.scopes.size()), written(graph.scopes.size());
  Id scope = top_scope;
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    for (; !graph.encloses(scope, node.scope); scope = graph.scopes[scope].parent) closed[scope] = true;
    scope = node.scope;
    if (closed[scope]) reject(graph, id, "lies apart from the rest of its loop");
    verify_operands(graph, id);
    verify_rule(graph, id);
    if (written[scope] && !has_effect(node))
      reject(graph, id, "comes after memory that it may read is written over");
    written[scope] = static_cast<char>(has_effect(node));
    // A stack may repeat a name: loops can nest over one dimension, and only positions are read.
    const bool positional = node.at.position != none;
    for (int p = 0; p < node.shape.size() && !positional; ++p) {
      if (node.shape.find(node.shape[p]) != p) reject(graph, id, "has one dimension twice");
    }
    if (is_carry(node)) {
      if (nexts[id] == none) reject(graph, id, "is never stored to");
      const NodeRecord& stored = graph[graph[nexts[id]].in[1]];
      if (stored.shape != node.shape || stored.dtype != node.dtype) reject(graph, id, "changes its type");
    }
  }
  for (const Id result : graph.results) {
    if (graph[result].scope != top_scope) reject(graph, result, "is a result inside a loop");
  }
}

}  // namespace tgraph::detail
