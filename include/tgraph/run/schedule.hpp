// What bind works out for each node of a plan, and the arena that the nodes run in.
#pragma once

#include <tgraph/plan/estimate.hpp>
#include <tgraph/run/launch.hpp>
#include <tgraph/shard/topology.hpp>
#include <tgraph/tensor/engine.hpp>
#include <tgraph/tensor/memory.hpp>

namespace tgraph::detail {

struct Step {
  Rule rule;
  Candidates kernels;
  bool here = true;  // whether this rank is in the node's mesh
  Block scratch;
  Block lane_scratch;    // for when one worker runs it, in a tile loop
  Index rounds = 1;      // of an exchange
  unsigned weights = 0;  // a bit for each operand that shows a parameter
  Id addend = none;  // of a product: the other operand of the sum that it is made in, if it adds that itself
  // Chains of sinks, cut short:
  Id alike = none;    // the last sink in whose memory the node lies just as the sink does, or itself
  bool adds = false;  // whether something has always written there before
  Id decides = none;  // otherwise the nearest total or gradient, whose earlier passes or batches may have
  bool is_gradient = false;  // whether it lies in the memory of a parameter's gradient
  Table<Id> exits;           // the stacks and totals that take a copy of this node in each pass
};

class Schedule {
 public:
  Schedule(const Lowered& plan, const Topology& topology, const Engine& engine,
           std::pmr::memory_resource* memory)
      : graph(plan.graph()), storage(plan.storage()), blocks(plan.blocks()), steps(graph.size()) {
    const Index bytes = lay_out(blocks);
    arena = engine.accelerator()
                ? Memory(engine.accelerator()->allocate(bytes, false, "the activations"), bytes)
                : Memory(bytes, "the activations", memory);
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      Step& step = steps[id];
      step.rule = rule_of(graph, id);
      step.kernels = plan.kernels(id);
      step.here = topology.holds(node.mesh, engine.rank());
      for (int i = 0; i < node.in.size(); ++i) {
        if (graph[owner_of(graph, node.in[i])].op->role == Role::parameter) step.weights |= 1U << i;
      }
      can_fail = can_fail || may_fail(node, step.rule);
      const Role role = node.op->role;
      has_host_kernels =
          has_host_kernels || (has_kernel(role) && !step.kernels.are_from(plan.target().kernels));
      if (role == Role::sum) find_addend(id);
      if (role == Role::exchange || role == Role::refresh) step.rounds = plan.staging(id).rounds;
      const bool copies = (role == Role::stack || role == Role::total) && !storage[id].hosts;
      if (copies && step.here) steps[node.in[0]].exits.add(id);
    }
    for (Id id = graph.size() - 1; id >= 0; --id) follow_sink(id);
    for (Id b = 0; b < blocks.size(); ++b) {
      Block& block = blocks[b];
      if (block.room != none) block.offset += blocks[block.room].offset;
      if (b < storage.buffers().size() || block.lanes > 0) continue;
      (block.room == none ? steps[block.first].scratch : steps[block.first].lane_scratch) = block;
    }
  }

  [[nodiscard]] std::byte* address(const Block& block, int lane = 0) const {
    return arena.data() + block.offset + lane * block.pitch;
  }

  /// Calls `run_node(id)` for each node of `scope` itself, and `run_loop(loop)` for each loop in it.
  void walk(Id scope, const auto& run_node, const auto& run_loop) const {
    for (Id id = storage.spans().first[scope]; id <= storage.spans().last[scope]; ++id) {
      if (graph[id].scope == scope) {
        run_node(id);
      } else {
        const Id loop = graph.child_toward(scope, graph[id].scope);
        run_loop(loop);
        id = storage.spans().last[loop];
      }
    }
  }

  const Graph& graph;
  const Storage& storage;
  Table<Block> blocks;
  Table<Step> steps;
  Memory arena;
  bool can_fail = false;          // on one rank's data
  bool has_host_kernels = false;  // whether any kernel is a custom op's own

 private:
  void follow_sink(Id id) {
    Step& step = steps[id];
    const Home& home = storage[id];
    step.alike = id;
    step.is_gradient =
        graph[id].op->role == Role::gradient || (home.sink != none && steps[home.sink].is_gradient);
    if (home.sink == none) return;
    const Role role = graph[home.sink].op->role;
    const Step& sink = steps[home.sink];
    if ((role == Role::sum || role == Role::own) && graph[home.sink].shape == graph[id].shape)
      step.alike = sink.alike;
    step.adds = home.adds || sink.adds;
    step.decides = role == Role::total || role == Role::gradient ? home.sink : sink.decides;
  }

  /// A weight is at hand whenever the product runs.
  void find_addend(Id sum) {
    for (int i = 0; i < 2; ++i) {
      const Id product = graph[sum].in[i];
      if (storage.holds(sum, product) && steps[product].kernels.takes_addend() &&
          (steps[sum].weights >> (1 - i) & 1U) != 0)
        steps[sum].addend = steps[product].addend = graph[sum].in[1 - i];
    }
  }
};

}  // namespace tgraph::detail
