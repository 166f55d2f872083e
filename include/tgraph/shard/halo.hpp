// Windows that slide along a sharded dimension reach into the neighbours' shards. An exchange brings each
// rank those indices and no others.
#pragma once

#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

struct HaloExchange : SendReceive {
  static constexpr std::string_view name = "halo_exchange";
};

/// A halo of the dimension that `shard` is a piece of. It keeps the shard's cuts, which say where it comes
/// from.
constexpr Id halo_of(Graph& graph, Id shard, Id serves, const Reach& reach) {
  const DimRecord dim = graph.dims[shard];
  return dim.parent == none ? shard
                            : graph.piece(halo_of(graph, dim.parent, serves, reach), dim.cut, serves, reach);
}

/// Gives a node with windows, which is placed already, all that they reach of its operand.
constexpr void add_halos(Graph& graph, Id user) {
  Id source = graph[user].in[0];
  if (fills_halos(graph[source])) source = graph[source].in[0];
  const Slides slides = graph.slides[graph[user].at.slides];
  const Rule rule = rule_of(graph, source);
  Shape shape = graph[source].shape;
  bool slides_too = true;
  for (const Sliding& slide : slides.along) {
    const int at = slides.in_operand(slide);
    shape[at] =
        halo_of(graph, shape[at], graph[user].shape[slides.in_result(slide)], Reach::of(slide, slides.folds));
    slides_too =
        slides_too && (shape[at] == graph[source].shape[at] || rule.slides(rule.factor_at(the_result, at)));
  }
  if (shape == graph[source].shape) return;
  Id widened = none;
  if (slides_too) {
    // As padding does. It then makes the halo itself, so one exchange serves both.
    widened = graph.nodes.add(NodeRecord(graph[source]));
    graph[widened].shape = shape;
    add_halos(graph, widened);
  } else {
    Dist dist = dist_of(graph.dims.begin(), graph[source]);
    dist.mesh = std::max(dist.mesh, 0);
    int axis = 0;
    while (dist.sharded[axis] == none || shape[dist.sharded[axis]] == graph[source].shape[dist.sharded[axis]])
      ++axis;
    const int placed = graph.dists.intern(dist);
    widened = append_after<HaloExchange>(graph, source, Movement{.axis = axis, .from = placed, .to = placed});
    graph[widened].shape = shape;
    graph[widened].mesh = dist.mesh;
    graph[widened].site = graph[user].site;
  }
  graph[user].in[0] = widened;
}

}  // namespace tgraph::detail
