// What only the launch knows, put into the graph: settings, and whether dropout is on.
#pragma once

#include <map>
#include <tgraph/autodiff/recompute.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/graph/tidy.hpp>
#include <tgraph/graph/value.hpp>
#include <tgraph/lower/registry.hpp>
#include <tgraph/ops/random.hpp>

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

constexpr bool is_all(const Graph& graph, Id id, double value) {
  id = viewed(graph, id);
  const auto literal = graph[id].attrs.as<Literal>();
  return graph[id].attrs.are<Literal>() && literal.setting == none && literal.size_of_dim == none &&
         literal.size_of_axis == none && literal.value == value;
}

/// The operand whose value the node has, or `none`.
constexpr Id same_value_as(const Graph& graph, const NodeRecord& node, bool training) {
  if (is_op<Choice>(node)) {
    const auto mode = node.attrs.as<Mode>();
    const bool is_set = mode.setting == none || graph.settings[mode.setting].value != 0;
    return node.in[(training || mode.is_switch) && is_set ? 1 : 0];
  }
  if (node.op->neutral_one && is_all(graph, node.in[0], 1)) return node.in[1];
  if (node.op->neutral_one && is_all(graph, node.in[1], 1)) return node.in[0];
  // The gradient of what a choice has left out is zero, and so is all that is linear in it.
  for (int i = 0; node.site.backward && has_kernel(node) && i < node.in.size(); ++i) {
    if (graph[node.in[i]].dtype != node.dtype || !is_all(graph, node.in[i], 0)) continue;
    if (is_sum(node)) return node.in[1 - i];
    if (passes_shares(node, {i})) return viewed(graph, node.in[i]);
  }
  const bool renames = is_plain_view(node) && node.at.position == none && !ends_region(node);
  return renames && graph[node.in[0]].shape == node.shape ? node.in[0] : none;
}

/// `same_value(node)` is the operand whose value a node has, or `none`.
constexpr void fold_by(Graph& graph, const auto& same_value) {
  Table<Id> replacement(graph.size(), none);
  for (Id id = 0; id < graph.size(); ++id) {
    NodeRecord& node = graph[id];
    const Id same = same_value(node);
    if (same == none) continue;
    if (graph[same].shape == node.shape && graph[same].scope == node.scope) replacement[id] = same;
    node.op = &op_info<Arrange>;
    node.in = {same};
    node.attrs = {};
    node.at = {};
  }
  redirect(graph, replacement);
  tidy(graph);
}

constexpr void fold(Graph& graph, bool training) {
  fold_by(graph, [&](NodeRecord& node) {
    if (node.attrs.are<Dropping>() && !training)
      node.attrs = Dropping{none, node.attrs.as<Dropping>().addend};
    return same_value_as(graph, node, training);
  });
}

}  // namespace tgraph::detail
