// The optimizer in the graph. Training gives each parameter its own norm and update. Fusion then groups
// them, so that a group has one all-reduce, one norm and one sweep over the coalesced buffers.
#pragma once

#include <tgraph/autodiff/grad.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/ops/random.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

/// It has no factor that may be split.
struct OnWholeTensors : Op {
  static constexpr Rule rule(const Graph& /*graph*/, const NodeRecord& /*node*/) { return {}; }
};

/// It is `Numbered` as its parameter.
struct Gradient : Op {
  static constexpr std::string_view name = "gradient";
  static constexpr Behaviour does{.lies = Lies::in_gradients, .made_by = MadeBy::copy, .hosts = true};
  static constexpr Linear linear = Linear::first;
};

struct LossWeight : Op {
  static constexpr std::string_view name = "loss_weight";
  static constexpr Behaviour does{.made_by = MadeBy::trainer};
};

/// Of the rank's piece of a parameter, and of the update that changed it.
struct Refresh : OnWholeTensors {
  static constexpr std::string_view name = "all_gather";
  static constexpr Behaviour does{
      .lies = Lies::in_weights, .made_by = MadeBy::ranks, .effect = Effect::on_weights};
};

/// The gradients of a group, as one value.
struct Bucket : OnWholeTensors {
  static constexpr std::string_view name = "bucket";
  static constexpr Behaviour does{.lies = Lies::nowhere};
};

struct SquareNorm : OnWholeTensors {
  static constexpr std::string_view name = "square_norm";
  static constexpr Behaviour does{.made_by = MadeBy::trainer};
};

/// Of the gradients, and of the squared norm of them all, which clipping needs.
struct Update : OnWholeTensors {
  static constexpr std::string_view name = "update";
  static constexpr Behaviour does{
      .lies = Lies::nowhere, .made_by = MadeBy::trainer, .effect = Effect::on_weights};
};

/// Makes a training step of a graph whose first result is the loss. The squared gradient norm becomes the
/// last result. As in PyTorch, a parameter that gets no gradient is left alone.
constexpr void add_training(Context& context) {
  Graph& graph = context.graph;
  Table<Id> parameters;
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_parameter(graph[id]) && is_floating(graph[id].dtype) &&
        graph.parameters[graph[id].index()].assigned == none)
      parameters.add(id);
  }
  const Ref loss = context[graph.results[0]];
  const Table<Id> found = gradients(loss * emit_leaf<LossWeight>(context, loss.dtype(), {}), parameters);
  Table<Id> stored;
  for (int i = 0; i < found.size(); ++i) {
    if (found[i] == none) continue;
    stored.add(append_after<Gradient>(graph, found[i], Numbered{graph[parameters[i]].index()}));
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

/// A training step no longer assigns the `frozen` statistics, and reads them as a program does.
constexpr void freeze_statistics(Graph& graph, const Marks& frozen) {
  for (const auto [choice, parameter] : graph.choice_sources) {
    if (!frozen[parameter] || graph.parameters[parameter].assigned == none) continue;
    for (NodeRecord& node : graph.nodes) {
      if (node.attrs.as<Mode>().choice == choice) node.in[1] = node.in[0];
    }
  }
  // Only the gradient's norm comes after the statistics' results.
  int dropped = 0;
  for (int i = 0; i < frozen.size(); ++i) {
    Id& number = graph.parameters[i].assigned;
    if (number == none) continue;
    graph.results[number - dropped] = graph.results[number];
    number = frozen[i] ? none : number - dropped;
    dropped += frozen[i] ? 1 : 0;
  }
  graph.results[graph.results.size() - 1 - dropped] = graph.results[graph.results.size() - 1];
  for (; dropped > 0; --dropped) graph.results.drop_last();
}

/// Takes the `frozen` parameters out of a training step, with all the work that only their gradients need.
constexpr void freeze(Graph& graph, const Marks& frozen) {
  freeze_statistics(graph, frozen);
  for (NodeRecord& node : graph.nodes) {
    if (!optimizes(node) || !frozen[graph[node.in[0]].index()]) continue;
    node.op = &op_info<Constant>;
    node.in = {};
  }
  tidy(graph);
}

/// The squared norm of all buckets, on every rank. The shards of a gradient add up, and its copies count
/// once.
constexpr Id add_fused_norm(Context& context, const Table<Id>& buckets) {
  Graph& graph = context.graph;
  Ref squares;
  Table<std::uint64_t> done(buckets.size());  // a bit for each set of axes
  for (const Argument& parameter : graph.parameters) {
    const std::uint64_t bit = std::uint64_t{1} << parameter.shards;
    if (parameter.group == none || (done[parameter.group] & bit) != 0) continue;
    done[parameter.group] |= bit;
    const Id bucket = buckets[parameter.group];
    const Id square = append_after<SquareNorm>(graph, bucket, InGroup{parameter.group, parameter.shards});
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

/// A rank that has updated only a piece of the weight that it stores gets the rest from its peers.
constexpr void add_refreshes(Graph& graph, const Table<Id>& updates) {
  for (int i = 0; i < graph.parameters.size(); ++i) {
    const Argument& parameter = graph.parameters[i];
    if (parameter.group == none || parameter.state_dist == none || parameter.state_dist == parameter.dist)
      continue;
    const Dist from = graph.dists[parameter.state_dist];
    Dist to = parameter.dist == none ? Dist{} : graph.dists[parameter.dist];
    to.mesh = from.mesh;
    int axis = 0;
    while (from.sharded[axis] == to.sharded[axis]) ++axis;
    const Id piece = graph.nodes.add(
        {&op_info<Parameter>, parameter.dtype, parameter.shape, {}, Numbered{i}, top_scope, {}});
    set_dist(graph, piece, from);
    const Id whole = append_after<Refresh>(
        graph, piece,
        Movement{.axis = axis, .from = parameter.state_dist, .to = graph.dists.add(to), .parameter = i});
    graph[whole].in.push_back(updates[parameter.group]);
    graph[whole].site.backward = true;
    set_dist(graph, whole, to);
  }
}

/// The parameter that an unfused update is for. It must have that one's type and shape, and no other update.
constexpr Argument& updated_parameter(Graph& graph, Id update) {
  const NodeRecord& gradient = graph[graph[update].in[0]];
  const int index = is_gradient(gradient) ? gradient.index() : none;
  if (index < 0 || index >= graph.parameters.size()) fail("tgraph: an update has no parameter's gradient.");
  Argument& parameter = graph.parameters[index];
  Shape shape = gradient.shape;
  for (Id& dim : shape) dim = graph.named(dim);
  if (parameter.group != none)
    fail("tgraph: the parameter ", path_text(parameter.path), " is updated twice.");
  if (shape != parameter.shape || gradient.dtype != parameter.dtype)
    fail("tgraph: the parameter ", path_text(parameter.path), " and its gradient differ in type or shape.");
  return parameter;
}

/// Groups the per-parameter updates by rule, by stored type, by mesh and by the axes over which their
/// gradients are partial. Without `joins`, each stays a group of its own. It leaves a graph with none, or
/// with fused ones, alone. The graph needs a `tidy` afterwards.
constexpr void fuse_updates(Context& context, bool joins = true) {
  Graph& graph = context.graph;
  const auto same_group = [&](Id a, Id b) {
    for (int axis = 0; axis < max_axes; ++axis) {
      if (graph[a].partial[axis] != graph[b].partial[axis]) return false;
    }
    return graph[a].dtype == graph[b].dtype && graph[a].mesh == graph[b].mesh;
  };
  context.site = {};
  Table<Id> buckets;
  // Of each group: its rule, and a bit each for whether its weights stay in f32, and are a stage's layers.
  Table<std::pair<int, int>> kinds;
  Id old_norm = none;
  for (Id id = 0, end = graph.size(); id < end; ++id) {
    if (!is_op<Update>(graph[id]) || graph[id].attrs.as<InGroup>().group != none) continue;
    old_norm = graph[id].in[1];
    graph[id].op = &op_info<Own>;  // no longer a root, and so dead
    const Id gradient = graph[id].in[0];
    Argument& parameter = updated_parameter(graph, id);
    const std::pair kind(parameter.rule,
                         (parameter.is_wide ? 1 : 0) + (parameter.residence == Residence::layers ? 2 : 0));
    int group = joins ? 0 : buckets.size();
    while (group < buckets.size() && !(kinds[group] == kind && same_group(buckets[group], gradient))) ++group;
    parameter.group = group;
    const Dist dist = dist_of(graph.dims.begin(), graph[gradient]);
    for (int axis = 0; axis < max_axes; ++axis) {
      if (dist.sharded[axis] != none) parameter.shards |= 1U << static_cast<unsigned>(axis);
    }
    if (group < buckets.size()) {
      graph[buckets[group]].in.push_back(gradient);
      continue;
    }
    const Id bucket = append_after<Bucket>(graph, gradient, InGroup{group});
    graph[bucket].shape = {};
    graph[bucket].site = {};
    buckets.add(bucket);
    kinds.add(kind);
  }
  if (buckets.empty()) return;
  for (Id& bucket : buckets) {
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (graph[bucket].partial[axis] == Reduction::none) continue;
      bucket = append_after<AllReduce>(graph, bucket, Movement{.axis = axis, .reduction = Reduction::sum});
      graph[bucket].partial[axis] = Reduction::none;
    }
  }
  const Id norm = add_fused_norm(context, buckets);
  Table<Id> updates;
  for (int group = 0; group < buckets.size(); ++group) {
    updates.add(append_after<Update>(graph, buckets[group], InGroup{group}));
    graph[updates[group]].in.push_back(norm);
  }
  add_refreshes(graph, updates);
  for (Id& result : graph.results) result = result == old_norm ? norm : result;
}

}  // namespace tgraph::detail
