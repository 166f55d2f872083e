// The optimizer in the graph. Training gives each parameter its own norm and update. Fusion then groups
// them, so that a group has one all-reduce, one norm and one sweep over the coalesced buffers.
#pragma once

#include <tgraph/autodiff/grad.hpp>
#include <tgraph/shard/propagate.hpp>

namespace tgraph::detail {

struct OnWholeTensors : Op {
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return needing_whole(rule_by_name(graph, node));
  }
};

/// `attrs.index` is the parameter.
struct Gradient : OnWholeTensors {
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

struct SquareNorm : OnWholeTensors {
  static constexpr std::string_view name = "square_norm";
  static constexpr Role role = Role::norm;
};

/// Of the gradients, and of the squared norm of them all, which clipping needs.
struct Update : OnWholeTensors {
  static constexpr std::string_view name = "update";
  static constexpr Role role = Role::update;
};

/// The sum of the squared norms of `gradients`, and an update for each.
constexpr Id add_norm_and_updates(Context& context, const Table<Id>& gradients, bool fused) {
  Ref squares;
  for (int i = 0; i < gradients.size(); ++i) {
    const Ref square = context.emit<SquareNorm>(DType::f64, {}, {gradients[i]}, {.index = fused ? i : none});
    squares = i == 0 ? square : squares + square;
  }
  for (int i = 0; i < gradients.size(); ++i) {
    const DType dtype = context.graph[gradients[i]].dtype;
    context.emit<Update>(dtype, {}, {gradients[i], squares.id}, {.index = fused ? i : none});
  }
  return squares.id;
}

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
  graph.results.add(add_norm_and_updates(context, stored, false));
}

/// Groups the per-parameter updates by element type and by the axes over which their gradients are
/// partial. It leaves a graph with none alone. The graph needs a `tidy` afterwards.
constexpr void fuse_updates(Context& context) {
  Graph& graph = context.graph;
  const auto same_group = [&](Id a, Id b) {
    for (int axis = 0; axis < max_axes; ++axis) {
      if (graph[a].partial[axis] != graph[b].partial[axis]) return false;
    }
    return graph[a].dtype == graph[b].dtype;
  };
  context.site = {};
  Table<Id> buckets;
  Id old_norm = none;
  for (Id id = 0, end = graph.size(); id < end; ++id) {
    if (graph[id].op->role != Role::update || graph[id].attrs.index != none) continue;
    old_norm = graph[id].in[1];
    graph[id].op = &op_info<Own>;  // no longer a root, and so dead
    Id gradient = graph[id].in[0];
    while (graph[gradient].op->role != Role::gradient) gradient = graph[gradient].in[0];
    int group = 0;
    while (group < buckets.size() && !same_group(buckets[group], gradient)) ++group;
    graph.parameters[graph[gradient].attrs.index].group = group;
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
      bucket = append_after<AllReduce>(graph, bucket, {.index = axis, .reduction = Reduction::sum});
      graph[bucket].partial[axis] = Reduction::none;
    }
  }
  Table<Id> replacement(graph.size(), none);
  replacement[old_norm] = add_norm_and_updates(context, buckets, true);
  redirect(graph, replacement);
}

/// The group whose gradients the node stands for, or `none`.
constexpr int bucket_group(const Graph& graph, Id id) {
  while (graph[id].op->role == Role::collective) id = graph[id].in[0];
  return graph[id].op->role == Role::bucket ? graph[id].attrs.index : none;
}

}  // namespace tgraph::detail
