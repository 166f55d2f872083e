// A region, spelt out for users: each node's part in the loop, and what goes in and comes out.
#pragma once

#include <tgraph/flow/region.hpp>
#include <tgraph/flow/trace.hpp>
#include <tgraph/graph/extents.hpp>

namespace tgraph {

struct ChunkedNode {
  int node = -1;
  /// The position of the dimension that the loop cuts, or -1.
  int position = -1;
  /// Whether each pass gives a share of a sum, rather than a piece.
  bool accumulates = false;
  /// The positions that must stay whole, since the loop reduces them later or needs all of them.
  std::vector<int> fixed = {};
  /// Its sizes in a full pass and in the last one, before any sharding.
  std::vector<Index> sizes = {}, last_sizes = {};
};

/// All lists are in the order of the nodes, and empty if there is an obstacle.
struct ChunkRegion {
  Obstacle obstacle = Obstacle::none;
  int obstacle_at = -1;
  std::vector<ChunkedNode> nodes = {};
  /// The values that the loop reads a piece of in each pass.
  std::vector<NodeDim> sliced = {};
  /// Those that it reads whole, which stay alive throughout.
  std::vector<int> whole = {};
  /// The region's nodes that the loop needs, and that run once before it.
  std::vector<int> hoisted = {};
  /// The loop's nodes that are read after it.
  std::vector<int> outputs = {};

  [[nodiscard]] constexpr bool legal() const { return obstacle == Obstacle::none; }

  /// Throws if the node is not in the loop.
  [[nodiscard]] constexpr const ChunkedNode& operator[](int node) const {
    for (const ChunkedNode& member : nodes) {
      if (member.node == node) return member;
    }
    detail::fail("tgraph::ChunkRegion: node ", node, " is not in the loop.");
  }
};

namespace detail {

class RegionDescription {
 public:
  constexpr RegionDescription(const Graph& graph, Id after, const Table<Id>& outputs, Id dim)
      : graph_(graph), flows_(graph), dim_(dim) {
    Marks allowed(graph.size());
    for (Id id = std::max(after + 1, 0); id < graph.size(); ++id) allowed[id] = true;
    region_ = region_of_outputs(graph, flows_, outputs, dim, allowed);
    out_ = {region_.obstacle, region_.obstacle_at};
    if (!out_.legal()) return;
    describe_nodes();
    describe_edges(allowed);
  }

  constexpr ChunkRegion with_sizes(Index chunk, const Sizes& given) && {
    if (chunk == 0) return std::move(out_);
    GlobalSizes sizes;
    sizes.reset(graph_);
    sizes.set(graph_, given);
    sizes.solve(graph_);
    sizes.require(graph_, dim_);
    sizes.require(graph_, graph_.grain(dim_));
    chunk = sizes.grains_in(graph_, dim_, chunk);
    for (ChunkedNode& member : out_.nodes) {
      for (const Id dim : graph_[member.node].shape) {
        sizes.require(graph_, dim);
        const Index size = sizes.of(graph_, dim);
        const bool cut = std::ssize(member.sizes) == member.position;
        if (cut) sizes.require(graph_, graph_.grain(dim));
        const Index step =
            cut ? std::min(size, checked_product(chunk, size / sizes.of(graph_, graph_.grain(dim)))) : size;
        member.sizes.push_back(step);
        member.last_sizes.push_back((size - 1) % step + 1);
      }
    }
    return std::move(out_);
  }

 private:
  [[nodiscard]] constexpr int position(Id id, int tensor = the_result) const {
    return flows_.rule(id).position_of(region_.split[id], tensor);
  }

  constexpr void describe_nodes() {
    DimSet fixed(graph_);
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      const Rule& rule = flows_.rule(id);
      for (int i = 0; region_.members[id] && i < node.in.size(); ++i) {
        for (int p = 0; p < graph_[node.in[i]].shape.size(); ++p) {
          const int factor = rule.factor_at(i, p);
          const bool stays =
              factor == none || rule.reduces(factor) || fixed.has({id, rule.position_of(factor, the_result)});
          if (stays && p != position(id, i)) fixed.add({node.in[i], p});
        }
      }
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!region_.members[id]) continue;
      out_.nodes.push_back({id, position(id), region_.shares[id] != 0});
      for (const NodeDim dim : fixed.at(id)) out_.nodes.back().fixed.push_back(dim.position);
    }
  }

  constexpr void describe_edges(const Marks& allowed) {
    Table<Id> members;
    for (const ChunkedNode& member : out_.nodes) members.add(member.node);
    const Marks needed = live_nodes(graph_, members);
    for (Id id = 0; id < graph_.size(); ++id) {
      DimSet sliced(graph_);
      bool whole = false;
      bool leaves = false;
      for (const auto [user, operand] : flows_.users(id)) {
        leaves = leaves || !region_.members[user];
        whole = whole || (region_.members[user] && position(user, operand) == none);
        sliced.add({id, position(user, operand)});
      }
      if (region_.members[id]) {
        if (leaves) out_.outputs.push_back(id);
        continue;
      }
      for (const NodeDim dim : sliced.at(id)) out_.sliced.push_back(dim);
      if (whole) out_.whole.push_back(id);
      if (allowed[id] && needed[id] && is_pure(graph_[id])) out_.hoisted.push_back(id);
    }
  }

  const Graph& graph_;
  Flows flows_;
  Id dim_;
  Region region_;
  ChunkRegion out_;
};

}  // namespace detail
}  // namespace tgraph
