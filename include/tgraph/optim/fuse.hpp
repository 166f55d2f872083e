// The optimizer in the graph. Training gives each parameter its own norm and update. Fusion then groups
// them, so that a group has one all-reduce, one norm and one sweep over the coalesced buffers.
#pragma once

#include <tgraph/autodiff/grad.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

struct OnWholeTensors : Op {
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return needing_whole(rule_by_name(graph, node));
  }
};

/// `attrs.index` is the parameter.
struct Gradient : Op {
  static constexpr std::string_view name = "gradient";
  static constexpr Role role = Role::gradient;
  static constexpr Linear linear = Linear::first;
};

// In these three, `attrs.index` is the group, and `none` before fusion.

/// Joins gradients, or a bucket and gradients.
struct Bucket : OnWholeTensors {
  static constexpr std::string_view name = "bucket";
  static constexpr Role role = Role::bucket;
};

/// `attrs.value` has a bit for each axis that cuts the gradients which it sums.
struct SquareNorm : OnWholeTensors {
  static constexpr std::string_view name = "square_norm";
  static constexpr Role role = Role::norm;
};

/// Of the gradients, and of the squared norm of them all, which clipping needs.
struct Update : OnWholeTensors {
  static constexpr std::string_view name = "update";
  static constexpr Role role = Role::update;
};

/// Makes a training step of a graph whose first result is the loss. The squared gradient norm becomes the
/// last result. As in PyTorch, a parameter that gets no gradient is left alone.
constexpr void add_training(Context& context) {
  Graph& graph = context.graph;
  Table<Id> parameters;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op->role == Role::parameter && is_floating(graph[id].dtype)) parameters.add(id);
  }
  const Table<Id> found = gradients(context[graph.results[0]], parameters);
  Table<Id> stored;
  for (int i = 0; i < found.size(); ++i) {
    if (found[i] == none) continue;
    stored.add(append_after<Gradient>(graph, found[i], {.index = graph[parameters[i]].attrs.index}));
  }
  if (stored.empty()) fail("tgraph: the loss depends on no parameter, so there is nothing to train.");
  context.site = {};
  Ref squares;
  for (const Id gradient : stored) {
    const Ref square = context.emit<SquareNorm>(DType::f64, {}, {gradient});
    squares = squares.id == none ? square : squares + square;
  }
  for (const Id gradient : stored) context.emit<Update>(graph[gradient].dtype, {}, {gradient, squares.id});
  graph.results.add(squares.id);
}

/// The squared norm of all buckets, on every rank. The shards of a gradient add up, and its copies count
/// once.
constexpr Id add_fused_norm(Context& context, const Table<Id>& buckets) {
  Graph& graph = context.graph;
  Ref squares;
  for (int i = 0; i < graph.parameters.size(); ++i) {
    const Argument parameter = graph.parameters[i];
    bool is_new = parameter.group != none;
    for (int j = 0; j < i; ++j) {
      is_new = is_new && (graph.parameters[j].group != parameter.group ||
                          graph.parameters[j].shards != parameter.shards);
    }
    if (!is_new) continue;
    const Id bucket = buckets[parameter.group];
    const Id square =
        append_after<SquareNorm>(graph, bucket, {.index = parameter.group, .value = 1.0 * parameter.shards});
    graph[square].dtype = DType::f64;
    for (int axis = 0; axis < max_axes; ++axis) {
      if ((parameter.shards >> static_cast<unsigned>(axis) & 1U) != 0)
        graph[square].partial[axis] = Reduction::sum;
    }
    const Ref whole = context[resharded(graph, square, {0})];
    squares = squares.id == none ? whole : squares + whole;
  }
  return squares.id;
}

/// Groups the per-parameter updates by element type, by mesh and by the axes over which their gradients are
/// partial. It leaves a graph with none alone. The graph needs a `tidy` afterwards.
constexpr void fuse_updates(Context& context) {
  Graph& graph = context.graph;
  const auto same_group = [&](Id a, Id b) {
    for (int axis = 0; axis < max_axes; ++axis) {
      if (graph[a].partial[axis] != graph[b].partial[axis]) return false;
    }
    return graph[a].dtype == graph[b].dtype && graph[a].mesh == graph[b].mesh;
  };
  context.site = {};
  Table<Id> buckets;
  Id old_norm = none;
  for (Id id = 0, end = graph.size(); id < end; ++id) {
    if (graph[id].op->role != Role::update || graph[id].attrs.index != none) continue;
    old_norm = graph[id].in[1];
    graph[id].op = &op_info<Own>;  // no longer a root, and so dead
    const Id gradient = graph[id].in[0];
    int group = 0;
    while (group < buckets.size() && !same_group(buckets[group], gradient)) ++group;
    Argument& parameter = graph.parameters[graph[gradient].attrs.index];
    parameter.group = group;
    for (int axis = 0; axis < max_axes && parameter.dist != none; ++axis) {
      if (graph.dists[parameter.dist].sharded[axis] != none)
        parameter.shards |= 1U << static_cast<unsigned>(axis);
    }
    if (group < buckets.size() && graph[buckets[group]].in.size() < max_operands) {
      graph[buckets[group]].in.push_back(gradient);
      continue;
    }
    const Id bucket = append_after<Bucket>(graph, gradient, {.index = group});
    graph[bucket].shape = {};
    graph[bucket].site = {};
    if (group == buckets.size()) {
      buckets.add(bucket);
    } else {
      graph[bucket].in.insert(0, std::exchange(buckets[group], bucket));
    }
  }
  if (buckets.empty()) return;
  for (Id& bucket : buckets) {
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (graph[bucket].partial[axis] == Reduction::none) continue;
      bucket = append_after<AllReduce>(graph, bucket, {.axis = axis, .reduction = Reduction::sum});
      graph[bucket].partial[axis] = Reduction::none;
    }
  }
  const Id norm = add_fused_norm(context, buckets);
  for (int group = 0; group < buckets.size(); ++group) {
    graph[append_after<Update>(graph, buckets[group], {.index = group})].in.push_back(norm);
  }
  for (Id& result : graph.results) result = result == old_norm ? norm : result;
}

}  // namespace tgraph::detail
