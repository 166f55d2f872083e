// Memory at given sizes: how much is alive at each node, and where in one arena each buffer lies.
#pragma once

#include <numeric>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/lower/storage.hpp>
#include <tuple>

namespace tgraph::detail {

/// A stretch of the arena, taken from node `first` through node `last`.
struct Block {
  Id first = 0;
  Id last = none;
  Index bytes = 0;
  Index offset = 0;
  // A tile loop has one block, its room, with a lane for each worker. What a pass makes lies in every lane.
  int lanes = 0;    // of a room
  Id room = none;   // the block in whose lanes this one lies, and from whose start its offset counts
  Index pitch = 0;  // from one of those lanes to the next
  // So has a pipeline's loop, with a lane for each micro-batch that is under way.
  int turns = 0;   // of a block in that room: its lanes, which the passes take in turn
  Id user = none;  // of scratch that is taken before its node runs
};

constexpr Index checked_bytes(const Ranges& ranges, const NodeRecord& node, Index unit = alignment) {
  Index count = 1;
  for (const Id dim : node.shape) count = checked_product(count, ranges[dim].size);
  return round_up(count * size_of(node.dtype), unit);
}

/// One block for each buffer.
constexpr Table<Block> buffer_blocks(const Graph& graph, const Storage& storage, const Ranges& ranges,
                                     Index unit = alignment) {
  Table<Block> blocks;
  blocks.reserve(storage.buffers().size());
  for (const Buffer& buffer : storage.buffers()) {
    blocks.add(buffer.owner == none
                   ? Block{}
                   : Block{buffer.first, buffer.last, checked_bytes(ranges, graph[buffer.owner], unit)});
  }
  return blocks;
}

/// An exchange packs its operand, and receives its result once for each share of it. It moves them in as many
/// rounds as keep that small and in cache.
struct Staging {
  Index rounds = 1;
  Index bytes = 0;
};

/// The same on every rank.
constexpr Staging staging_for(const Graph& graph, const Ranges& ranges, const NodeRecord& node,
                              const MeshPosition& fullest, int ranks, bool at_once = false) {
  constexpr Index most_staged = Index{4} << 20;
  const auto bytes = [&](const Shape& shape) {
    Index count = 1;
    for (const Id dim : shape)
      count = checked_product(count, ranges.at(graph, dim, fullest, Halos::largest).size);
    return round_up(count * size_of(node.dtype), alignment);
  };
  Index shares = 1;
  for (int axis = 0; axis < max_axes; ++axis) {
    if (graph.dists[node.attrs.as<Movement>().from].partial[axis] !=
        graph.dists[node.attrs.as<Movement>().to].partial[axis])
      shares *= fullest.size[axis];
  }
  // Halos overlap, so an element may go into a parcel for each of the other ranks.
  const Index parcels = fills_halos(node) ? ranks - 1 : 1;
  const Index whole = parcels * bytes(graph[node.in[0]].shape) + shares * bytes(node.shape);
  const Index rounds = at_once ? 1 : std::max<Index>(1, ceil_div(whole, most_staged));
  // In rounds, each block to or from a rank may take one element more than its share.
  const Index spare = rounds == 1 ? 0 : 2 * ranks * size_of(node.dtype);
  return {rounds, round_up(ceil_div(whole, rounds) + spare, alignment)};
}

/// Gradients that are reduced during the backward pass go a piece at a time. Each piece that is under way has
/// room for one slice from every rank.
struct Inbox {
  static constexpr int pieces = 8;
  Index piece = 0;

  /// For `bytes` of gradients in all.
  constexpr Inbox(Index bytes, Index ranks) {
    constexpr Index usual = Index{1} << 20, least_slice = Index{16} << 10;
    const Index wanted = std::min(std::max(usual, ranks * least_slice), ceil_div(bytes, pieces));
    piece = round_up(std::max<Index>(wanted, 1), ranks * alignment);
  }
  [[nodiscard]] constexpr Index bytes() const { return pieces * piece; }
};

/// The bytes that are alive at each of `nodes` nodes.
constexpr Table<Index> live_bytes(const Table<Block>& blocks, int nodes) {
  Table<Index> live(nodes + 1);
  for (const Block& block : blocks) {
    if (block.room != none) continue;
    live[block.first] += block.bytes;
    live[block.last + 1] -= block.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

/// Gives each block in turn the lowest offset at which it meets no other. Returns the bytes that they take.
constexpr Index place_in_order(const std::vector<Block*>& order) {
  std::vector<const Block*> placed;  // by offset
  Index size = 0;
  for (Block* block : order) {
    block->offset = 0;
    for (const Block* other : placed) {
      if (other->last < block->first || block->last < other->first) continue;
      if (block->offset + block->bytes <= other->offset) break;
      block->offset = std::max(block->offset, other->offset + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), block);
    size = std::max(size, block->offset + block->bytes);
  }
  return size;
}

/// Places the blocks that are in no room, the largest first. If that leaves gaps, it also tries packing those
/// of the peak before all others, the longest-lived lowest. Returns the bytes that they take.
constexpr Index lay_out(Table<Block>& blocks) {
  std::vector<Block*> order;
  Id nodes = 0;
  for (Block& block : blocks) {
    if (block.bytes > 0 && block.room == none) order.push_back(&block);
    nodes = std::max(nodes, block.last + 1);
  }
  const auto place = [&](Id node) {
    std::ranges::sort(order, {}, [node](const Block* block) {
      const bool is_alive = block->first <= node && node <= block->last;
      return std::tuple(is_alive ? block->first - block->last : 1, -block->bytes, block);
    });
    return place_in_order(order);
  };
  const Table<Index> live = live_bytes(blocks, nodes);
  const Index* const peak = std::max_element(live.begin(), live.end());
  const Index by_size = place(none);
  if (by_size == *peak) return by_size;
  const Index around_peak = place(static_cast<Id>(peak - live.begin()));
  return around_peak < by_size ? around_peak : place(none);
}

/// Moves `members` into the lanes of the block `room`, and gives that its size.
constexpr void fill_room(Table<Block>& blocks, Id room, const Table<Id>& members) {
  const Id start = blocks[room].first;
  Table<Block> lane;
  for (const Id b : members) lane.add({blocks[b].first - start, blocks[b].last - start, blocks[b].bytes});
  const Index pitch = lay_out(lane);
  blocks[room].bytes = checked_product(pitch, blocks[room].lanes);
  for (int i = 0; i < members.size(); ++i) {
    Block& block = blocks[members[i]];
    block.offset = lane[i].offset;
    block.room = room;
    block.pitch = pitch;
  }
}

}  // namespace tgraph::detail
