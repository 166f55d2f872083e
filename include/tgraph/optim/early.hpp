// Moves updates into the backward pass. Their gradients then are values like any other: they lie in the
// arena, and only for as long as it takes to make and use them.
#pragma once

#include <tgraph/ops/loop.hpp>
#include <tgraph/optim/fuse.hpp>

namespace tgraph::detail {

/// See `updates_early`. Bind adds its squared norm to its group's.
struct EarlyUpdate : OnWholeTensors {
  static constexpr std::string_view name = "early_update";
  static constexpr Behaviour does{.lies = Lies::nowhere, .made_by = MadeBy::trainer};
};

class EarlyUpdates {
 public:
  /// `graph` is distributed, and its updates are fused.
  explicit EarlyUpdates(const Graph& graph) : before_(graph), graph_(graph) {}

  /// Takes each `allowed` parameter, or with `only_layers` those whose gradient a scan makes layer by layer.
  /// Returns how many.
  int take(const Marks& allowed, bool only_layers) {
    int count = 0;
    for (Id id = 0; id < before_.size(); ++id) {
      if (!is_gradient(before_[id]) || !allowed[before_[id].index()]) continue;
      const Id source = by_layers(id);
      if (only_layers && source == before_[id].in[0]) continue;
      add_update(id, source);
      ++count;
    }
    return count;
  }

  Graph finish(Early how) && {
    graph_.early = how;
    for (NodeRecord& node : graph_.nodes) {
      if (!is_op<Bucket>(node)) continue;
      for (const Id gradient : std::exchange(node.in, {})) {
        if (!graph_.parameters[graph_[gradient].index()].is_early) node.in.push_back(gradient);
      }
    }
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  /// The value in the innermost scan that is one layer of a gradient, or else the whole of that.
  [[nodiscard]] Id by_layers(Id gradient) const {
    const NodeRecord& whole = before_[gradient];
    Id id = whole.in[0];
    Shape shape = whole.shape;
    for (int depth = 0; depth < before_.parameters[whole.index()].stacks.size(); ++depth) {
      const NodeRecord& node = before_[id];
      if (!stacks_passes(node) || node.at.start.scan == none || node.shape != shape ||
          before_.dims[shape[0]].parent != none || before_[node.in[0]].mesh != whole.mesh ||
          !is_read_by_layers(whole.index(), node.at.loop, depth))
        break;
      id = node.in[0];
      shape.erase(0);
    }
    return id;
  }

  /// Whether only the passes for a layer read that layer, in this scan and in the one whose gradient it is.
  /// Then no value that the planner makes again can need a layer that has been updated.
  [[nodiscard]] bool is_read_by_layers(int parameter, Id scan, int depth) const {
    const Id forward = before_.scopes[scan].forward;
    bool holds = forward != none && std::ranges::count(before_.scopes, forward, &Scope::forward) == 1;
    for (Id id = 0; id < before_.size(); ++id) {
      for_each_weight_read(before_, id, [&](int read, Id operand) {
        if (read != parameter) return;
        const Id own = scan_at(operand, depth);
        holds = holds && (own == scan || own == forward) && before_.encloses(own, before_[id].scope);
      });
    }
    return holds;
  }

  /// The scan whose index a view of a parameter has along the dimension `depth`, or `none`.
  [[nodiscard]] Id scan_at(Id view, int depth) const {
    Table<Id> path;
    for (; is_view(before_[view]); view = before_[view].in[0]) path.add(view);
    for (int k = path.size() - 1; k >= 0; --k) {
      const NodeRecord& node = before_[path[k]];
      if (is_op<Arrange>(node) && node.shape == before_[node.in[0]].shape) continue;
      if (!enters_loop(node)) break;
      if (depth-- == 0) return node.at.start.scan;
    }
    return none;
  }

  void add_update(Id gradient, Id source) {
    NodeRecord node = before_[gradient];
    const int parameter = node.index();
    graph_.parameters[parameter].is_early = true;
    const Id scope = source == node.in[0] ? top_scope : before_[source].scope;
    while (scope != top_scope && node.shape.size() > before_[source].shape.size()) node.shape.erase(0);
    node.op = &op_info<Own>;
    node.in = {source};
    node.attrs = {};
    node.scope = scope;
    node.site.backward = true;
    Id id = graph_.nodes.add(node);
    for (int axis = 0; axis < graph_.axes.size(); ++axis) {
      if (node.partial[axis] == Reduction::none) continue;
      id = append_after<AllReduce>(graph_, id, Movement{.axis = axis, .reduction = Reduction::sum});
      graph_[id].partial[axis] = Reduction::none;
    }
    graph_[append_after<EarlyUpdate>(graph_, id, Numbered{parameter})].shape = {};
  }

  const Graph& before_;
  Graph graph_;
};

}  // namespace tgraph::detail
