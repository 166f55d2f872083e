// All that a graph takes to run: where its values lie, which kernels may make them, and the blocks of its
// arena.
#pragma once

#include <tgraph/lower/arena.hpp>
#include <tgraph/lower/micro_batches.hpp>
#include <tgraph/lower/node_call.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

/// What a graph runs on.
struct Machine {
  MeshPosition mesh;  // of the fullest rank
  Kernels kernels;
  int workers = 1;
  int ranks = 1;
  Device device = Device::cpu;
  /// It has no table. Each step gets a kernel of its own, which needs no scratch, and whose products take
  /// addends.
  bool is_static = false;
  Index alignment = detail::alignment;  // of the buffers
  StageKernels stages = {};
};

class Footprint {
 public:
  /// It has no blocks before `measure`.
  constexpr Footprint(const Graph& graph, const Machine& machine, Reuse reuse = Reuse::all,
                      Chains chains = {})
      : machine_(machine), storage_(graph, reuse, std::move(chains)), kinds_(graph.size(), none) {
    Table<KernelKey> keys;
    for (Id id = 0; id < graph.size(); ++id) {
      if (!has_kernel(graph[id])) continue;
      if (machine.is_static) {
        if (graph[id].op->work == Work::products) heavy_.add({id, rule_of(graph, id)});
        continue;
      }
      // Ops of a user's may share a name, as the instances of a template do.
      const KernelKey key = kernel_key(graph.nodes.begin(), id);
      kinds_[id] = graph[id].op->has_own_kernels ? keys.add({}) : keys.intern(key);
      if (kinds_[id] == kernels_.size()) kernels_.add({machine.kernels, graph, id, machine.device});
      if (kernels(id).needs_scratch() || graph[id].op->work == Work::products)
        heavy_.add({id, rule_of(graph, id)});
    }
  }

  /// Without `all_scratch`, the kernels outside loops get none, and the caller has to ask them.
  constexpr void measure(const Graph& graph, const Ranges& ranges, bool all_scratch = true) {
    blocks_ = buffer_blocks(graph, storage_, ranges, machine_.alignment);
    for (const Heavy& node : heavy_) {
      if (!machine_.is_static && (all_scratch || graph[node.id].scope != top_scope))
        blocks_.add(scratch(graph, ranges, node, machine_.workers));
    }
    for (Id id = 0; id < graph.size(); ++id) {
      if (exchanges(graph[id])) add_staging(graph, ranges, id);
    }
    if (graph.overlapped_axis != none) add_inbox(graph, ranges);
    if (graph.pipeline.loop != none) add_turns(graph, ranges);
    if (std::ranges::any_of(graph.scopes, &Scope::tiles)) add_rooms(graph, ranges);
  }

  [[nodiscard]] constexpr const Machine& machine() const { return machine_; }
  [[nodiscard]] constexpr const Storage& storage() const { return storage_; }
  /// Of a node that has a kernel.
  [[nodiscard]] constexpr const Candidates& kernels(Id id) const { return kernels_[kinds_[id]]; }
  [[nodiscard]] constexpr bool takes_addend(const Graph& graph, Id id) const {
    return machine_.is_static ? is_product(graph[id]) : kernels(id).takes_addend();
  }
  /// The buffers' blocks, then those of the kernels' scratch and the tile loops' rooms.
  [[nodiscard]] constexpr const Table<Block>& blocks() const { return blocks_; }

  /// A node whose memory or time follows its factors.
  struct Heavy {
    Id id = none;
    Rule rule;
  };
  [[nodiscard]] constexpr const Table<Heavy>& heavy() const { return heavy_; }

 private:
  /// Enough for any strides, and for smaller sizes.
  [[nodiscard]] Block scratch(const Graph& graph, const Ranges& ranges, const Heavy& node,
                              int workers) const {
    struct Dense final : NodeCall::Locator {
      Dense(const Graph& of, const Ranges& at) : graph(of), ranges(at) {}
      RawView locate(Id value, void* /*field*/) override {
        return dense_view(nullptr, graph[owner_of(graph, value)].dtype, ranges.extents(graph[value].shape));
      }
      const Graph& graph;
      const Ranges& ranges;
    } dense(graph, ranges);
    if (!kernels(node.id).needs_scratch()) return {node.id, node.id};
    NodeCall described(graph, ranges, node.id);
    described.describe(node.rule, dense);
    return {node.id, storage_.chains().time(node.id),
            kernels(node.id).scratch_bytes(described.call, workers)};
  }

  constexpr void add_staging(const Graph& graph, const Ranges& ranges, Id id) {
    const bool is_ahead = graph.prefetches && can_prefetch(graph, id);
    const ScopeSpans& spans = storage_.spans();
    blocks_.add(
        {.first = is_ahead ? spans.first[graph[id].scope] : id,
         .last = is_ahead ? spans.last[graph[id].scope] : id,
         .bytes = staging_for(graph, ranges, graph[id], machine_.mesh, machine_.ranks, is_ahead).bytes,
         .user = id});
  }

  void add_inbox(const Graph& graph, const Ranges& ranges) {
    Block block;
    for (Id id = 0; id < graph.size(); ++id) {
      if (!is_overlapped(graph, id)) continue;
      block.bytes += bucket_bytes(graph, ranges, bucket_group(graph, id));
      block.user = block.last = id;
    }
    block.bytes = Inbox(block.bytes, machine_.mesh.size[graph.overlapped_axis]).bytes();
    blocks_.add(block);
  }

  /// What one phase of a micro-batch leaves for another, or for another stage to fetch, lies in its lane.
  void add_turns(const Graph& graph, const Ranges& ranges) {
    const MicroPhases phases(graph, storage_.spans());
    const Id loop = graph.pipeline.loop, first = phases.starts[0], last = phases.starts[phase_count] - 1;
    for (Id id = first; id <= last; ++id) {
      if (!is_carry(graph[id]) || !graph.is_staged(graph[id].scope)) continue;
      blocks_[storage_[id].buffer].first = first;
      blocks_[storage_[id].buffer].last = last;
    }
    Table<Id> members;
    for (Id b = 0; b < storage_.buffers().size(); ++b) {
      const Buffer& buffer = storage_.buffers()[b];
      if (buffer.owner == none || !graph.encloses(loop, scope_of(graph, buffer))) continue;
      const Block& block = blocks_[b];
      if (phases.of(block.first) != phases.of(block.last) || (block.first == first && block.last == last))
        members.add(b);
    }
    const auto lanes =
        static_cast<int>(std::min<Index>(graph.pipeline.layers.size(), ranges.passes(graph, loop)));
    fill_room(blocks_, blocks_.add({.first = first, .last = last, .lanes = lanes}), members);
    for (const Id b : members) blocks_[b].turns = lanes;
  }

  void add_rooms(const Graph& graph, const Ranges& ranges) {
    Table<Table<Id>> members(graph.scopes.size());
    for (Id b = 0; b < storage_.buffers().size(); ++b) {
      const Buffer& buffer = storage_.buffers()[b];
      const Id loop = buffer.owner == none ? none : graph.tile_loop(scope_of(graph, buffer));
      if (loop != none) members[loop].add(b);
    }
    for (const Heavy& node : heavy_) {
      const Id loop = graph.tile_loop(graph[node.id].scope);
      if (loop != none) members[loop].add(blocks_.add(scratch(graph, ranges, node, 1)));
    }
    const ScopeSpans& spans = storage_.spans();
    for (Id loop = 0; loop < members.size(); ++loop) {
      if (members[loop].empty()) continue;
      const int lanes = static_cast<int>(std::min<Index>(machine_.workers, ranges.passes(graph, loop)));
      fill_room(blocks_, blocks_.add({.first = spans.first[loop], .last = spans.last[loop], .lanes = lanes}),
                members[loop]);
    }
  }

  Machine machine_;
  Storage storage_;
  Table<int> kinds_;           // by node
  Table<Candidates> kernels_;  // by kind
  Table<Heavy> heavy_;
  Table<Block> blocks_;
};

}  // namespace tgraph::detail
