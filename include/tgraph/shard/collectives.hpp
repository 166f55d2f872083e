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

/// Whether the node needs the ranks of several stages of a pipeline.
constexpr bool crosses_stages(const Graph& graph, const NodeRecord& node) {
  const int axis = graph.pipeline.axis;
  const auto movement = node.attrs.as<Movement>();
  if (axis == none || !exchanges(node)) return axis != none && communicates(node) && movement.axis == axis;
  const Dist &from = graph.dists[movement.from], &to = graph.dists[movement.to];
  return from.mesh != to.mesh || from.sharded[axis] != to.sharded[axis] ||
         from.partial[axis] != to.partial[axis];
}

/// Whether the node is the first all-reduce of a bucket.
constexpr bool reduces_bucket(const Graph& graph, Id id) {
  return all_reduces(graph[id]) && graph[graph[id].in[0]].op->does.lies == Lies::nowhere;
}

/// Whether it is one that has begun during the backward pass.
constexpr bool is_overlapped(const Graph& graph, Id id) {
  return reduces_bucket(graph, id) && graph[id].attrs.as<Movement>().axis == graph.overlapped_axis;
}

/// The axis, other than a pipeline's, along which most bytes of gradients are reduced first; or `none`.
constexpr int main_gradient_axis(const Graph& graph, const Ranges& ranges) {
  Index bytes[max_axes] = {};
  for (Id id = 0; id < graph.size(); ++id) {
    const int axis = graph[id].attrs.as<Movement>().axis;
    if (reduces_bucket(graph, id) && axis != graph.pipeline.axis)
      bytes[axis] += bucket_bytes(graph, ranges, bucket_group(graph, id));
  }
  const Index* const most = std::max_element(bytes, bytes + max_axes);
  return *most == 0 ? none : static_cast<int>(most - bytes);
}

/// Whether the node gathers weights in a scan, so that it can begin during the pass before.
constexpr bool can_prefetch(const Graph& graph, Id id) {
  const NodeRecord& node = graph[id];
  return node.scope != top_scope && graph.scopes[node.scope].chunk == 0 && moves_weights(graph, id) &&
         node.attrs.as<Movement>().reduction == Reduction::none;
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
    if (is_carry(node) && graph.is_staged(node.scope)) {
      const Id batches = graph.pipeline.loop;
      found.push_back({SendReceive::name, graph.axes[graph.pipeline.axis], "a tensor",
                       ranges.bytes(node) * (batches == none ? 1 : ranges.passes(graph, batches)), id,
                       node.site.backward});
    }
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
