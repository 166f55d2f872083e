// What only the launch knows, put into the graph: settings, and whether dropout is on.
#pragma once

#include <map>
#include <tgraph/autodiff/recompute.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/graph/tidy.hpp>
#include <tgraph/graph/value.hpp>

namespace tgraph::detail {

using SettingValues = std::map<std::string, double, std::less<>>;

/// A setting that the model lacks is refused, since it is most likely misspelt.
inline void apply_settings(Graph& graph, const SettingValues& given) {
  for (const auto& [name, value] : given) {
    auto* found = std::ranges::find(graph.settings, name, &SettingRecord::name);
    if (name.empty() || found == graph.settings.end())
      fail("tgraph::bind: the model has no setting '", name, "'.");
    found->value = value;
  }
  for (const SettingRecord& setting : graph.settings) {
    if (!setting.is_rate || (setting.value >= 0 && setting.value < 1)) continue;
    fail("tgraph::bind: the dropout rate", setting.name.empty() ? "" : text(" '", setting.name, "'"), " is ",
         setting.value, "; it must be at least 0 and below 1.");
  }
}

inline bool is_all_ones(const Graph& graph, Id id) {
  id = viewed(graph, id);
  const Attributes& attrs = graph[id].attrs;
  return graph[id].op->is_constant && attrs.index == none && attrs.dim == none && attrs.axis == none &&
         attrs.value == 1;
}

/// The operand whose value the node has, or `none`.
inline Id same_value_as(const Graph& graph, const NodeRecord& node, bool training) {
  if (node.op->role == Role::choice)
    return node.in[training && graph.settings[node.attrs.index].value != 0 ? 1 : 0];

  if (node.op->neutral_one && is_all_ones(graph, node.in[0])) return node.in[1];
  if (node.op->neutral_one && is_all_ones(graph, node.in[1])) return node.in[0];
  const bool renames = node.op->role == Role::view && node.attrs.position == none && !ends_region(node);
  return renames && graph[node.in[0]].shape == node.shape ? node.in[0] : none;
}

inline void fold(Graph& graph, bool training) {
  Table<Id> replacement(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    NodeRecord& node = graph[id];
    if (node.op->drops && !training) node.attrs.index = none;
    const Id same = same_value_as(graph, node, training);
    if (same == none) continue;
    if (graph[same].shape == node.shape && graph[same].scope == node.scope) replacement[id] = same;
    node.op = &op_info<Arrange>;
    node.in = {same};
    node.attrs = {};
  }
  redirect(graph, replacement);
  tidy(graph);
}

}  // namespace tgraph::detail
