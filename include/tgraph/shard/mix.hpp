// Mix-to-dist: what the annotations of a recorded graph say of its inputs, its parameters and the mesh of
// each node.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

/// Folds each `shard_tensor` on an input or a parameter, or on a layer of one, into its record. If there
/// are several, the first counts, and the others are reshards.
constexpr void fold_annotations(Graph& graph) {
  // An input with a local dimension exists only on the ranks that have a shard.
  for (Argument& input : graph.inputs) {
    for (const Id dim : input.shape) {
      if (graph.dims[dim].local_of != none) input.dist = graph.dists.add({graph.dims[dim].mesh});
    }
  }
  for (Id id = 0; id < graph.size(); ++id) {
    if (!is_op<Annotate>(graph[id]) || graph[id].attrs.as<Placing>().setting != none) continue;
    Dist dist = graph.dists[graph[id].attrs.as<Placing>().to];
    Id source = graph[id].in[0];
    for (; enters_loop(graph[source]); source = graph[source].in[0]) {
      for (int& position : dist.sharded.of) position += position == none ? 0 : 1;
    }
    if (!is_parameter(graph[source]) && (!is_input(graph[source]) || dist.mesh != 0)) continue;
    Argument& argument = (is_input(graph[source]) ? graph.inputs : graph.parameters)[graph[source].index()];
    if (argument.dist == none) argument.dist = graph.dists.add(without_partials(dist));
  }
}

/// The Dist that a node has whatever its operands' are, or `none`.
constexpr int fixed_dist(const Graph& graph, const NodeRecord& node) {
  if (is_input(node)) return graph.inputs[node.index()].dist;
  if (is_annotation(node)) return node.attrs.as<Placing>().to;
  if (!is_parameter(node) && !is_gradient(node)) return none;
  const Argument& parameter = graph.parameters[node.index()];
  return is_gradient(node) && parameter.gradient_dist != none ? parameter.gradient_dist : parameter.dist;
}

/// For each annotation's Dist, the value that it annotates; `none` if that annotation is gone.
constexpr Table<Id> annotated_values(const Graph& graph) {
  Table<Id> values(graph.dists.size(), none);
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const NodeRecord& node = graph[id];
    if (is_annotation(node) && node.attrs.as<Placing>().from == none)
      values[node.attrs.as<Placing>().to] = node.in[0];
  }
  return values;
}

/// Sets the mesh of each node of a tidy graph: the one that its operands are on. Returns the first forward
/// node whose operands are on two, or `none`. Such a node goes on mesh 0, to which anything can be sent.
constexpr Id assign_meshes(Graph& graph) {
  const Table<Id> nexts = nexts_of(graph);
  const Table<Id> annotated = annotated_values(graph);
  Marks mixed(graph.size());
  for (bool again = true; again;) {
    again = false;
    for (Id id = 0; id < graph.size(); ++id) {
      NodeRecord& node = graph[id];
      const int dist = fixed_dist(graph, node);
      int mesh = dist == none ? none : graph.dists[dist].mesh;
      const auto join = [&](Id operand) {
        const int other = graph[operand].mesh;
        if (mesh != none && other != none && other != mesh) mixed[id] = true;
        if (mesh == none) mesh = other;
      };
      const Id mirrored = is_op<Mirror>(node) ? annotated[node.attrs.as<Placing>().from] : none;
      if (is_gradient(node)) {
        mesh = std::max(mesh, 0);
      } else if (mirrored != none && graph[mirrored].mesh != none) {
        mesh = graph[mirrored].mesh;
      } else if (stores_carry(node)) {
        mesh = graph[node.in[0]].mesh;
      } else if (dist == none || is_op<Annotate>(node)) {
        for (const Id operand : node.in) join(operand);
        if (nexts[id] != none) join(graph[nexts[id]].in[1]);
        if (mixed[id] && dist == none) mesh = 0;
      }
      again = again || mesh != node.mesh;
      node.mesh = mesh;
    }
  }
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (mixed[id] && !node.site.backward && node.site.line != 0 && !optimizes(node)) return id;
  }
  return none;
}

/// The values that differ from rank to rank, and are no piece or share of a global one.
constexpr Marks local_values(const Graph& graph) {
  Marks local(graph.size());
  for (bool again = true; again;) {
    again = false;
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      bool varies = local[id] || node.attrs.as<Placing>().varies;
      for (const Id dim : node.shape) varies = varies || graph.dims[dim].local_of != none;
      for (const Id operand : node.in) varies = varies || local[operand];
      local[id] = static_cast<char>(varies && !is_op<FromLocal>(node));
      if (!local[id] || !stores_carry(node) || local[node.in[0]]) continue;
      local[node.in[0]] = true;
      again = true;
    }
  }
  return local;
}

}  // namespace tgraph::detail
