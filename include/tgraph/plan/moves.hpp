// What could lower a plan's peak: a loop around what is alive there, or making one of those values again.
#pragma once

#include <optional>
#include <tgraph/autodiff/recompute.hpp>
#include <tgraph/flow/chunk.hpp>
#include <tgraph/plan/estimate.hpp>

namespace tgraph::detail {

/// The buffers that are alive at the peak, largest first, but for those that are tiny beside it.
constexpr std::vector<Id> peak_buffers(const Lowered& plan) {
  const Id peak = plan.peak_node();
  const Index least = std::max(plan.peak_bytes() / 200, alignment);
  std::vector<Id> buffers;
  for (Id b = 0; b < plan.storage().buffers().size(); ++b) {
    const Block& block = plan.blocks()[b];
    if (block.first <= peak && peak <= block.last && block.bytes > least) buffers.push_back(b);
  }
  std::ranges::sort(buffers, {}, [&](Id b) { return std::pair(-plan.blocks()[b].bytes, b); });
  return buffers;
}

/// The values that could be made again, in the largest buffers at the peak.
constexpr std::vector<Id> values_at_peak(const Lowered& plan, const Marks& eligible, std::size_t most) {
  std::vector<Id> values;
  for (const Id buffer : peak_buffers(plan)) {
    for (Id id = 0; id < plan.graph().size() && values.size() < most; ++id) {
      if (eligible[id] && plan.storage()[id].buffer == buffer) values.push_back(id);
    }
  }
  return values;
}

/// Calls `visit(graph)` for each way to hold one value less across the peak.
template <class Visit>
constexpr void for_each_recomputation(const Lowered& plan, const Visit& visit) {
  const Graph& graph = plan.graph();
  const Table<Id> kept = kept_values(graph);
  Marks stacked(graph.size());
  for (const Id value : kept) {
    if (value != none) stacked[value] = static_cast<char>(can_repeat(graph[value]));
  }
  for (const Id value : values_at_peak(plan, stacked, 6)) visit(unkept(graph, kept, value));

  const Id peak = plan.peak_node();
  const Table<Id> last_use = last_uses(graph);
  Marks waiting(graph.size());
  Marks sliced(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const bool holds = is_computed(graph[id]) && plan.storage()[id].sink == none;
    waiting[id] = static_cast<char>(holds && maker_of(graph, id) < peak && last_use[id] > peak &&
                                    !graph[peak].in.contains(id));
    const Id source = source_of_chunk(graph, id);
    if (source != none && is_computed(graph[source])) sliced[source] = true;
  }
  // What is alive then anyway, or is too small to matter.
  const auto at_hand = [&](Id value, Id time) {
    Marks marks(graph.size());
    const Index small = plan.ranges().bytes(graph[value]) / 8;
    for (Id id = 0; id < value; ++id) {
      marks[id] = static_cast<char>(last_use[id] > time || plan.ranges().bytes(graph[id]) <= small);
    }
    return marks;
  };
  for (const Id value : values_at_peak(plan, waiting, 2))
    visit(Remaking(graph, value, at_hand(value, peak)).after(peak));
  for (const Id value : values_at_peak(plan, sliced, 2))
    visit(Remaking(graph, value, at_hand(value, value)).in_pieces());
}

/// How many nodes look for an extremum in another copy of the values that it was taken from. Two copies may
/// round differently, and then none of them equals it.
constexpr int unsure_searches(const Graph& graph) {
  const auto origin = [&](Id id) {
    for (;; id = graph[id].in[0]) {
      const NodeRecord& node = graph[id];
      // Where tiles overlap, the loop's own copy of a border is not the one that it stacks.
      const bool is_stacked = stacks_passes(node) && graph[node.in[0]].at.start.within == none;
      if (!is_view(node) && !is_stacked && !communicates(node)) return id;
    }
  };
  return static_cast<int>(std::ranges::count_if(graph.nodes, [&](const NodeRecord& node) {
    if (!node.op->elementwise || node.in.size() < 2) return false;
    const NodeRecord& sought = graph[origin(node.in[1])];
    return sought.attrs.as<Extremum>().is_sought && origin(sought.in[0]) != origin(node.in[0]);
  }));
}

/// The nodes whose results are at least this large, and views of those.
constexpr Marks larger_than(const Lowered& plan, Index elements) {
  const Graph& graph = plan.graph();
  Marks large(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    large[id] = static_cast<char>(plan.ranges().elements(graph[id].shape) >= elements ||
                                  (is_view(graph[id]) && large[graph[id].in[0]]));
  }
  return large;
}

/// The distinct regions that grow from each dimension of the peak's largest tensors and of its own node, in
/// each scope around them: tight ones that hold only large tensors, and wider ones.
constexpr std::vector<Region> regions_at_peak(const Lowered& plan, const Flows& flows) {
  constexpr std::size_t most_tensors = 4;
  const Graph& graph = plan.graph();
  std::vector<Id> nodes;
  for (const Id buffer : peak_buffers(plan)) {
    if (nodes.size() < most_tensors) nodes.push_back(plan.storage().buffers()[buffer].owner);
  }
  nodes.push_back(plan.peak_node());

  std::vector<Region> regions;
  std::vector<std::optional<Units>> units(static_cast<std::size_t>(graph.scopes.size()));  // by scope
  // What the searches that stop at tensors of one size have in common.
  struct Threshold {
    Index least = 0;
    Marks passable;
    Table<Id> found = {};
  };
  Table<Threshold> thresholds;
  const auto search = [&](Seed seed, Id scope, Index least) {
    Id number = 0;
    while (number < thresholds.size() && thresholds[number].least != least) ++number;
    if (number == thresholds.size()) thresholds.add({least, larger_than(plan, least)});
    Threshold& threshold = thresholds[number];
    // The same flow from another of its members would give much the same region.
    for (const Id found : threshold.found) {
      const Region& known = regions[static_cast<std::size_t>(found)];
      if (known.scope == scope && known.split[seed.node] == seed.factor) return;
    }
    std::optional<Units>& of_scope = units[static_cast<std::size_t>(scope)];
    if (!of_scope) of_scope.emplace(graph, scope);
    Region region = find_region(graph, flows, *of_scope, seed, threshold.passable);
    if (region.members.empty()) return;
    const auto same = std::ranges::find_if(regions, [&](const Region& known) {
      return known.scope == scope && std::ranges::equal(known.split, region.split);
    });
    threshold.found.add(static_cast<Id>(same - regions.begin()));
    if (same == regions.end()) regions.push_back(std::move(region));
  };

  for (const Id id : nodes) {
    const Index size = plan.ranges().elements(graph[values_of(graph, id).first].shape);
    const Rule& rule = flows.rule(id);
    for (int f = 0; f < rule.factors.size(); ++f) {
      const Factor& factor = rule.factors[f];
      if (factor.use == Use::whole || plan.ranges().grains(graph, factor.dim) < 2) continue;
      if (factor.use == Use::reduced && id != plan.peak_node()) continue;
      for (Id scope = graph[id].scope; scope != none; scope = graph.scopes[scope].parent) {
        for (const Index least : {size - size / 4, size / 8, Index{0}}) search({id, f}, scope, least);
      }
    }
  }
  return regions;
}

}  // namespace tgraph::detail
