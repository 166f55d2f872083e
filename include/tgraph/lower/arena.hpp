// Memory at given sizes: how much is alive at each node, and where in one arena each buffer lies.
#pragma once

#include <numeric>
#include <tgraph/lower/kernel.hpp>
#include <tgraph/lower/storage.hpp>

namespace tgraph::detail {

/// A stretch of the arena, taken from node `first` through node `last`.
struct Block {
  Id first = 0;
  Id last = none;
  Index bytes = 0;
  Index offset = 0;
};

inline Index checked_bytes(const Ranges& ranges, const NodeRecord& node) {
  Index count = 1;
  for (const Id dim : node.shape) count = checked_product(count, ranges[dim].size);
  return round_up(count * size_of(node.dtype), alignment);
}

/// One block for each buffer.
inline Table<Block> buffer_blocks(const Graph& graph, const Storage& storage, const Ranges& ranges) {
  Table<Block> blocks;
  blocks.reserve(storage.buffers().size());
  for (const Buffer& buffer : storage.buffers()) {
    blocks.add(buffer.owner == none
                   ? Block{}
                   : Block{buffer.first, buffer.last, checked_bytes(ranges, graph[buffer.owner])});
  }
  return blocks;
}

inline Index scratch_bytes(const Kernel& kernel, const Rule& rule, const Ranges& ranges, int workers) {
  if (kernel.scratch == nullptr) return 0;
  Nest nest;
  for (const Factor& factor : rule.factors) {
    Loop loop{ranges[factor.dim]};
    for (int i = 0; i < max_operands; ++i) loop.in[i] = factor.at[i] == none ? 0 : 1;
    loop.out = factor.at[the_result] == none ? 0 : 1;
    nest.loops.push_back(loop);
  }
  return round_up(kernel.scratch(nest, workers), alignment);
}

/// The bytes that are alive at each of `nodes` nodes.
inline Table<Index> live_bytes(const Table<Block>& blocks, int nodes) {
  Table<Index> live(nodes + 1);
  for (const Block& block : blocks) {
    live[block.first] += block.bytes;
    live[block.last + 1] -= block.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

/// Gives each block the lowest offset at which it meets no other, the largest first. Returns the arena's
/// size.
inline Index lay_out(Table<Block>& blocks) {
  std::vector<Block*> order;
  for (Block& block : blocks) {
    if (block.bytes > 0) order.push_back(&block);
  }
  std::ranges::sort(order, {}, [](const Block* block) { return std::pair(-block->bytes, block); });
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

}  // namespace tgraph::detail
