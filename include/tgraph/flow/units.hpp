// A loop inside a region's scope joins the region whole or not at all, so the search works on units: a node
// of the scope itself, a call with its results, or such a loop with its exits. A unit is named by its first
// node.
#pragma once

#include <algorithm>
#include <tgraph/flow/flows.hpp>

namespace tgraph::detail {

class Units {
 public:
  constexpr Units(const Graph& graph, Id scope)
      : scope_(scope), unit_(graph.size(), none), fixed_(graph.size()) {
    Table<Id> first_of(graph.scopes.size(), none);
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      if (!graph.encloses(scope, node.scope)) continue;
      if (begin_ == end_) begin_ = id;
      end_ = id + 1;
      const Id loop = graph.child_toward(scope, leaves_loop(node) ? node.at.loop : node.scope);
      if (loop == none) {
        unit_[id] = maker_of(graph, id);
        fixed_[id] = static_cast<char>(node.op->does.freedom == Freedom::stays);
      } else {
        if (first_of[loop] == none) first_of[loop] = id;
        unit_[id] = first_of[loop];
        if (updates_early(node)) fix_update(graph, id);
        if (graph.is_staged(node.scope)) fixed_[unit_[id]] = true;  // the stages' order is settled
      }
      for (const Id operand : node.in) {
        if (unit_[operand] != none && unit_[operand] != unit_[id]) links_.add({unit_[operand], unit_[id]});
      }
    }
  }

  [[nodiscard]] constexpr Id scope() const { return scope_; }

  /// The scope's nodes are those in [begin, end).
  [[nodiscard]] constexpr Id begin() const { return begin_; }
  [[nodiscard]] constexpr Id end() const { return end_; }

  /// `none` outside the scope.
  constexpr Id operator[](Id id) const { return unit_[id]; }

  /// The units that no region may take.
  [[nodiscard]] constexpr const Marks& fixed() const { return fixed_; }

  /// Fixes the units that have no node in `allowed`.
  constexpr void confine_to(const Marks& allowed) {
    Marks open(unit_.size());
    for (Id id = begin_; id < end_; ++id) {
      if (allowed[id]) open[unit_[id]] = true;
    }
    for (Id id = begin_; id < end_; ++id) fixed_[id] = static_cast<char>(fixed_[id] || !open[id]);
  }

  /// Fixes the unit of a node.
  constexpr void exclude(Id id) { fixed_[unit_[id]] = true; }

  constexpr void mark_descendants(Marks& units) const {
    for (const Link link : links_) units[link.to] = static_cast<char>(units[link.to] | units[link.from]);
  }

  constexpr void mark_ancestors(Marks& units) const {
    for (int i = links_.size() - 1; i >= 0; --i) {
      units[links_[i].from] = static_cast<char>(units[links_[i].from] | units[links_[i].to]);
    }
  }

 private:
  struct Link {
    Id from = none;
    Id to = none;
  };

  /// No loop may repeat a scan that updates weights, or hold back what such an update waits for.
  constexpr void fix_update(const Graph& graph, Id update) {
    const Id unit = unit_[update];
    fixed_[unit] = true;
    const auto link = [&](Id id) {
      if (id < unit && unit_[id] != none) links_.add({unit_[id], unit});
    };
    for (const Id result : graph.results) link(result);
    for (Id id = begin_; id < unit; ++id) {
      for_each_weight_read(graph, id, [&](int parameter, Id /*operand*/) {
        if (parameter == graph[update].index()) link(id);
      });
    }
  }

  Id scope_;
  Id begin_ = 0;
  Id end_ = 0;
  Table<Id> unit_;
  Marks fixed_;
  Table<Link> links_;  // all that lead into a unit come before any that leads out
};

}  // namespace tgraph::detail
