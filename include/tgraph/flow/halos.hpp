// Overlapping tiles. Where a region's flow passes through windows, a pass makes more than its own piece of
// the values upstream: each of them gets all that its users reach.
#pragma once

#include <tgraph/flow/flows.hpp>

namespace tgraph::detail {

class HaloSearch {
 public:
  /// `split` has the factor of each member that a loop in `scope` splits.
  constexpr HaloSearch(const Graph& graph, const Flows& flows, Id scope, const Marks& members,
                       const Table<int>& split)
      : graph_(graph), flows_(flows), scope_(scope), members_(members), split_(split) {
    for (Id id = 0; id < graph.size(); ++id) {
      if (crosses(id)) last_crossing_ = id;
    }
    if (last_crossing_ == none) return;
    reaches_.assign(graph.size(), {});
    is_needed_.assign(graph.size(), false);
    anchor();
    // A scan's carries lead back to later nodes.
    while (std::exchange(changed_, false) && culprit_ == none) {
      for (Id id = graph.size() - 1; id >= 0 && culprit_ == none; --id) pass_on(id);
    }
  }

  /// The last member whose windows slide over another member; `none` if there are no halos.
  [[nodiscard]] constexpr Id last_crossing() const { return last_crossing_; }
  /// A member that can have no tile, or `none`.
  [[nodiscard]] constexpr Id culprit() const { return culprit_; }
  /// What the loop runs over, or `none` if any member's dimension will do.
  [[nodiscard]] constexpr Id dim() const { return dim_; }
  /// For each member, from a piece of that.
  constexpr Table<Reach> reaches() && { return std::move(reaches_); }

 private:
  [[nodiscard]] constexpr int position(Id id, int tensor = the_result) const {
    return flows_.rule(id).position_of(split_[id], tensor);
  }

  [[nodiscard]] constexpr bool crosses(Id id) const {
    return flows_.rule(id).slides(split_[id]) && position(graph_[id].in[0]) != none;
  }

  // What leaves the loop, or is summed over it, must come in pieces that do not overlap. So all of that has
  // the loop's own dimension.
  constexpr void anchor() {
    Marks leaves(graph_.size());
    for (const Id result : graph_.results) leaves[result] = true;
    for (Id id = graph_.size() - 1; id >= 0 && culprit_ == none; --id) {
      const bool is_viewed_again = is_plain_view(graph_[id]) && leaves[id];
      for (const Id operand : graph_[id].in) {
        if (!members_[id] || is_viewed_again) leaves[operand] = true;
      }
      if (split_[id] == none || is_viewed_again || (!leaves[id] && position(id) != none)) continue;
      const Id own = flows_.rule(id).factors[split_[id]].dim;
      if (dim_ == none) dim_ = own;
      graph_.are_alike(own, dim_) ? need(id, {}) : void(culprit_ = id);
    }
  }

  constexpr void need(Id id, Reach reach) {
    if (is_needed_[id] && !reaches_[id].has_pace_of(reach)) return void(culprit_ = id);
    if (is_needed_[id]) reach = reach.with(reaches_[id]);
    changed_ = changed_ || !is_needed_[id] || reach != reaches_[id];
    is_needed_[id] = true;
    reaches_[id] = reach;
  }

  constexpr void pass_on(Id id) {
    const NodeRecord& node = graph_[id];
    if (split_[id] == none) return;
    // These show a carry's own memory.
    const bool is_carried = stores_carry(node) || ends_carry(node);
    if (is_carried && is_needed_[node.in[0]]) need(id, reaches_[node.in[0]]);
    // A call makes all its results for one tile, and a sum over tiles that overlap would count terms twice.
    if (is_result(node) && is_needed_[node.in[0]]) {
      need(id, reaches_[node.in[0]]);
      if (position(id) == none && reaches_[id] != Reach{}) culprit_ = id;
    }
    if (!is_needed_[id]) return;
    Reach reach = reaches_[id];
    if (crosses(id)) {
      // In a scan, the halo would grow with every pass.
      for (Id loop = node.scope; loop != scope_; loop = graph_.scopes[loop].parent) {
        if (graph_.scopes[loop].chunk == 0) return void(culprit_ = id);
      }
      reach = reach.then(reach_at(graph_, node, position(id)));
    }
    for (const Id operand : node.in) {
      if (position(operand) != none) need(operand, reach);
    }
  }

  const Graph& graph_;
  const Flows& flows_;
  Id scope_;
  const Marks& members_;
  const Table<int>& split_;
  Id last_crossing_ = none, culprit_ = none, dim_ = none;
  Table<Reach> reaches_;
  Marks is_needed_;
  bool changed_ = false;
};

}  // namespace tgraph::detail
