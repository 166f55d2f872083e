// The collectives of a distributed graph, and their bytes.
#pragma once

#include <tgraph/autodiff/saver.hpp>
#include <tgraph/core/collective.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

/// The group whose gradients the node stands for, or `none`.
constexpr int bucket_group(const Graph& graph, Id id) {
  while (all_reduces(graph[id])) id = graph[id].in[0];
  return graph[id].op->does.lies == Lies::nowhere ? graph[id].attrs.as<InGroup>().group : none;
}

/// Whether `dim` is the `Along` of `axis`.
constexpr bool is_along(std::string_view dim, std::string_view axis) {
  return dim.starts_with(axis) && dim.substr(axis.size()) == "_ranks";
}

constexpr Index bucket_bytes(const Graph& graph, const Ranges& ranges, int group) {
  Index bytes = 0;
  for (const NodeRecord& node : graph.nodes) {
    if (is_gradient(node) && graph.parameters[node.index()].group == group) bytes += ranges.bytes(node);
  }
  return bytes;
}

constexpr std::vector<Collective> collectives_of(const Graph& graph, const Ranges& ranges) {
  std::vector<Collective> found;
  Marks is_early(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (updates_early(graph[id]) || (is_early[id] && all_reduces(graph[id])))
      is_early[graph[id].in[0]] = true;
  }
  const Id second_pass = second_pass_start(graph);
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (!communicates(node)) continue;
    const int group = bucket_group(graph, id);
    Collective collective{.kind = node.op->name, .node = id, .backward = node.site.backward || group != none};
    if (const int axis = node.attrs.as<Movement>().axis; axis != none) collective.axis = graph.axes[axis];
    collective.of = node.shape.empty() ? "a scalar" : "a tensor";
    if (writes_weights(node) || moves_weights(graph, id)) collective.of = "weights";
    if (group != none || is_early[id]) collective.of = "gradients";
    collective.bytes = group == none ? std::max(ranges.bytes(node), ranges.bytes(graph[node.in[0]]))
                                     : bucket_bytes(graph, ranges, group);
    for (Id loop = node.scope; loop != top_scope; loop = graph.scopes[loop].parent) {
      collective.bytes *= ranges.passes(graph, loop);
      collective.in_repeat = collective.in_repeat || graph.scopes[loop].chunk == 0;
    }
    if (second_pass != none && id >= second_pass && group == none && !has_effect(node)) collective.bytes *= 2;
    found.push_back(collective);
  }
  return found;
}

}  // namespace tgraph::detail
