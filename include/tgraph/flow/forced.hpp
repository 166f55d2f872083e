// Regions that the model itself marks. The check runs while the program compiles; the loops are made at
// bind, around whatever propagation and gradients have made of the marked nodes.
#pragma once

#include <cmath>
#include <tgraph/flow/chunk.hpp>
#include <tgraph/graph/extents.hpp>
#include <tgraph/graph/print.hpp>

namespace tgraph {
namespace detail {

struct RegionEnd : Op {
  static constexpr std::string_view name = "chunked";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

/// Starts a region inside the context's current one.
constexpr Id open_region(Context& context, Id dim, Setting chunk) {
  const int setting = setting_index(context.graph, chunk);
  return context.site.region = context.graph.regions.add({dim, setting, context.site.region});
}

constexpr Ref end_of_region(Ref x) {
  return emit_from<RegionEnd>(x, x.shape(), RegionExit{x.context->graph.regions[x.context->site.region].dim});
}

constexpr void close_region(Context& context) {
  context.site.region = context.graph.regions[context.site.region].parent;
}

/// The nodes of a forced region, and of those inside it.
constexpr Marks nodes_in(const Graph& graph, Id region) {
  Marks inside(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    Id around = graph[id].site.region;
    while (around != none && around != region) around = graph.regions[around].parent;
    inside[id] = static_cast<char>(around == region);
  }
  return inside;
}

/// It has no members and no obstacle if nothing uses it.
constexpr Region forced_region(const Graph& graph, const Flows& flows, Id region) {
  Table<Id> ends;
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    if (!ends_region(node) || node.site.region != region) continue;
    if (ends.empty() || node.scope == graph[ends[0]].scope) ends.add(id);
  }
  if (ends.empty()) return {};
  return region_of_outputs(graph, flows, ends, graph.regions[region].dim, nodes_in(graph, region));
}

/// Notes the obstacles of a recorded graph's regions in their records.
constexpr void find_obstacles(Graph& recorded) {
  if (recorded.regions.empty()) return;
  Graph graph = recorded;
  tidy(graph);
  const Flows flows(graph);
  for (Id id = 0; id < graph.regions.size(); ++id) {
    ForcedRegion& forced = recorded.regions[id];
    if (forced.is_gradient) continue;
    const Region region = forced_region(graph, flows, id);
    if (region.obstacle == Obstacle::none) continue;
    forced.obstacle = region.obstacle;
    forced.op = graph[region.obstacle_at].op->name;
    forced.line = graph[region.obstacle_at].site.line;
  }
}

template <Obstacle Reason, Name Dimension, Name AtOp, unsigned AtLine>
constexpr bool check_region() {
  static_assert(Reason != Obstacle::absent, "tgraph::chunked: no result has the dimension, or sums over it.");
  static_assert(Reason != Obstacle::needed_whole, "tgraph::chunked: an op needs the whole of the dimension.");
  static_assert(
      Reason != Obstacle::users_disagree,
      "tgraph::chunked: a value is needed both in pieces and whole, as by a softmax or by attention's keys.");
  static_assert(Reason != Obstacle::not_a_sum, "tgraph::chunked: only a sum can reduce the dimension.");
  static_assert(Reason != Obstacle::partial_read,
                "tgraph::chunked: a sum is read before its last piece is in.");
  static_assert(Reason != Obstacle::overlap,
                "tgraph::chunked: windows slide along the dimension inside a scan, or values at two "
                "resolutions leave the region.");
  return true;
}

/// No outputs are marked in a gradient, so its region grows from the node with the most factors.
constexpr Region gradient_region(const Graph& graph, const Flows& flows, Id region) {
  const Marks inside = nodes_in(graph, region);
  Seed seed;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!inside[id] || !is_plain_kernel(graph[id])) continue;
    const Rule& rule = flows.rule(id);
    if (seed.node != none && rule.factors.size() <= flows.rule(seed.node).factors.size()) continue;
    for (int f = 0; f < rule.factors.size(); ++f) {
      const auto [dim, use] = rule.factors[f];
      const bool unchunked = graph.dims[dim].cut.loop == none;
      if (use != Use::whole && unchunked && graph.named(dim) == graph.regions[region].dim) seed = {id, f};
    }
  }
  if (seed.node == none) return {};
  // Outward for as long as the loop around holds nothing else.
  const auto holds_only_region = [&](Id scope) {
    for (Id id = 0; id < graph.size(); ++id) {
      if (graph[id].scope == scope && is_plain_kernel(graph[id]) && !inside[id]) return false;
    }
    return true;
  };
  Id scope = graph[seed.node].scope;
  while (scope != top_scope && graph.scopes[scope].by_hand && holds_only_region(scope))
    scope = graph.scopes[scope].parent;
  Units units(graph, scope);
  units.confine_to(inside);
  return find_region(graph, flows, units, seed, Marks(graph.size(), true));
}

/// Inner regions first. What a reshard has come between stays outside its loop.
constexpr void apply_forced_regions(Graph& graph, const GlobalSizes& sizes) {
  for (Id id = graph.regions.size() - 1; id >= 0; --id) {
    const ForcedRegion forced = graph.regions[id];
    const double chunk = graph.settings[forced.chunk].value;
    if (!(chunk >= 1 && chunk < largest_exact_integer) ||
        chunk != static_cast<double>(static_cast<Index>(chunk))) {
      fail("tgraph::bind: a chunk of ", graph.dims[forced.dim].name, " has the size ", chunk,
           "; it must be a whole number from 1.");
    }
    const Flows flows(graph);
    const Region region = (forced.is_gradient ? gradient_region : forced_region)(graph, flows, id);
    if (region.members.empty()) {
      if (forced.is_gradient || forced.obstacle != Obstacle::none || region.obstacle == Obstacle::none)
        continue;
      fail("tgraph::bind: a region cannot be chunked along ", graph.dims[forced.dim].name, ", because of ",
           node_text(graph, region.obstacle_at),
           ". A reshard, or an inner loop over the same dimension, is in the way.");
    }
    graph = with_loop(graph, flows, region, sizes.grains_in(graph, forced.dim, static_cast<Index>(chunk)));
    graph.scopes[graph.scopes.size() - 1].by_hand = true;
  }
  for (NodeRecord& node : graph.nodes) {
    if (ends_region(node)) node.attrs = {};
  }
}

}  // namespace detail

/// Returns `body()`, a Value or a tuple of them, computed in a loop over pieces of `D`, each of `chunk`
/// indices. A merged dimension breaks only between indices of its first factor, so there it is rounded down
/// to those. A result that lacks `D` is a sum over the pieces. What does not depend on `D` runs once, before
/// the loop, and the backward pass makes the inside again, a piece at a time. A region that cannot be split
/// along `D` is a compile error. `anchor` is any Value of the model.
template <Dimension D, Scalar Chunk, class Body>
  requires detail::is_values<std::invoke_result_t<Body>>
constexpr auto chunked(AnyValue auto anchor, Chunk chunk, const Body& body,
                       detail::Where where = detail::Where::current()) {
  using namespace detail;
  mark_site(ref_of(anchor), where);
  Context& context = *ref_of(anchor).context;
  if (context.eager) return body();
  open_region(context, context.graph.dim(D::spec), as_setting(chunk));
  const auto results = body();
  mark_site(ref_of(anchor), where);
  const auto ends = with_refs(results, [](Ref x, std::size_t /*number*/) { return end_of_region(x); });
  close_region(context);
  return ends;
}

}  // namespace tgraph
