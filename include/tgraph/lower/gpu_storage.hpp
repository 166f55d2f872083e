// What a GPU's kernels need of the arena to be fast. They are right with any layout.
#pragma once

#include <array>
#include <tgraph/lower/storage.hpp>

namespace tgraph::detail {

/// Whether the node's work, if it has any, may wait to be fused with that of its neighbours.
inline bool streams(const NodeRecord& node) {
  const OpInfo& op = *node.op;
  return op.work != Work::products && !communicates(op.role) && !optimizes(op.role);
}

/// A fused kernel writes some rows before it reads others, and moves small calls out of its way. So what it
/// reads must not be reused until the last of its neighbours. Values that it keeps in registers may be.
inline void hold_through_neighbours(Storage& storage, const Graph& graph) {
  struct Stretch {
    Id first = 0, last = 0;
    int rank = 0;  // of its largest values
  };
  Table<Stretch> stretches;
  Table<Id> stretch_of(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const bool goes_on =
        id > 0 && graph[id].scope == graph[id - 1].scope && streams(graph[id]) && streams(graph[id - 1]);
    if (!goes_on) stretches.add({id});
    Stretch& stretch = stretches[stretch_of[id] = stretches.size() - 1];
    stretch.last = id;
    if (has_kernel(graph[id].op->role)) stretch.rank = std::max(stretch.rank, graph[id].shape.size());
  }
  for (Buffer& buffer : storage.buffers()) {
    if (buffer.owner == none || buffer.last == none || graph[buffer.last].scope != scope_of(graph, buffer))
      continue;
    const Stretch& stretch = stretches[stretch_of[buffer.last]];
    if (buffer.first < stretch.first || graph[buffer.owner].shape.size() < stretch.rank)
      buffer.last = stretch.last;
  }
}

/// Tensor cores take a matrix whose rows start at multiples of 16 bytes, which one as wide as a vocabulary
/// may lack. Padding would keep a last dimension from merging with others, so it must be a matrix's side by
/// itself.
inline void pad_matrices(Storage& storage, const Graph& graph) {
  Table<Buffer>& buffers = storage.buffers();
  Marks stays_dense(buffers.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const NodeRecord& node = graph[id];
    const Role role = node.op->role;
    const bool takes_strides = (has_kernel(role) && !node.op->is_custom) || is_view(role) ||
                               role == Role::stack || role == Role::total || role == Role::own;
    if (storage[id].buffer != none && (!takes_strides || std::ranges::count(graph.results, id) > 0))
      stays_dense[storage[id].buffer] = true;
    if (!is_product(node)) continue;
    const Rule rule = rule_of(graph, id);
    const auto lacks = [](const Factor& factor) {
      return std::array{factor.at[0] == none, factor.at[1] == none, factor.at[the_result] == none};
    };
    for (const Id tensor : {node.in[0], node.in[1], id}) {
      const Id b = storage[tensor].buffer;
      if (b == none) continue;
      const Shape& shape = graph[buffers[b].owner].shape;
      const auto* const last = std::ranges::find_if(rule.factors, [&](const Factor& factor) {
        return shape.size() > 1 && graph.named(factor.dim) == graph.named(shape.back());
      });
      const bool is_side =
          last != rule.factors.end() && std::ranges::count(rule.factors, lacks(*last), lacks) == 1;
      buffers[b].is_padded = true;
      if (!is_side) stays_dense[b] = true;
    }
  }
  for (Id b = 0; b < buffers.size(); ++b) buffers[b].is_padded = buffers[b].is_padded && !stays_dense[b];
}

inline void suit_to_gpu(Storage& storage, const Graph& graph) {
  hold_through_neighbours(storage, graph);
  pad_matrices(storage, graph);
}

}  // namespace tgraph::detail
