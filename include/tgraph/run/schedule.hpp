// A graph as the list of steps that one rank takes: kernels, copies, loops, collectives and the optimizer's
// passes. Programs, op objects and eager calls all run from one.
#pragma once

#include <tgraph/lower/footprint.hpp>
#include <tgraph/shard/collectives.hpp>
#include <tgraph/shard/topology.hpp>

namespace tgraph::detail {

/// Whether a step adds to what its target holds.
struct Adding {
  bool always = false;
  Id decides = none;  // otherwise the nearest total or gradient, whose earlier passes or batches may have
                      // written there
};

struct Step {
  enum class Action : std::uint8_t {
    kernel,
    copy,     // an operand of the node, into its memory
    start,    // the operand that the node updates, likewise
    fill,     // the node's memory, unless the step would add
    loop,     // the steps that follow, up to `end`
    commit,   // what follows cannot be undone
    ranks,    // a collective or an exchange
    trainer,  // the loss's weight, a norm or an update
    group,    // on a device: the kernels up to the next such step are a chain
    whole,    // the node is a gradient that nothing adds to any more; in a scan, this pass's layer of it
  };
  Action action = Action::kernel;
  Id node = none;
  Id scope = top_scope;  // in each of whose passes it runs; of a loop, that loop
  int operand = 0;
  Adding adds = {};
  bool is_gradient = false;    // whether it writes to a parameter's gradient
  bool serves_results = true;  // other than the norm of a training step
  int end = 0;
  double value = 0;  // of a fill
  int chain = none;  // that the kernel is, or has as its epilogue; or that a group opens
};

class Schedule {
 public:
  /// What holds of a node in all its steps.
  struct Facts {
    Rule rule;
    bool here = true;  // whether this rank is in the node's mesh
    Block scratch;
    Block lane_scratch;  // for when one worker runs it, in a tile loop
    Index rounds = 1;    // of an exchange
    Id addend =
        none;        // of a product: the other operand of the sum that it is made in, if it adds that itself
    int number = 0;  // among the named calls, so that reshards around one do not change whose state it meets
    // Chains of sinks, cut short:
    Id alike = none;  // the last sink in whose memory the node lies just as the sink does, or itself
    Adding adds;
    bool is_gradient = false;
    Table<Id> exits;  // the stacks and totals that take a copy of this node in each pass
    Table<Id> ends;   // the gradients that are whole after this node, if their reduction is overlapped
  };

  /// The first `outputs` results are in memory that the caller gives, and not in the arena. `topology` may be
  /// null for one rank.
  constexpr Schedule(const Graph& of, const Footprint& taken, const Ranges& ranges, const Topology* topology,
                     int rank, int outputs)
      : graph(of),
        footprint(taken),
        storage(taken.storage()),
        blocks(taken.blocks()),
        facts(of.size()),
        output_of(storage.buffers().size(), none),
        output_bytes(outputs) {
    if (topology != nullptr) position_ = topology->position(rank);
    for (int k = 0; k < outputs; ++k) {
      const Id buffer = storage[graph.results[k]].buffer;
      if (buffer == none || output_of[buffer] != none) continue;
      output_of[buffer] = k;
      output_bytes[k] = std::exchange(blocks[buffer].bytes, 0);
    }
    arena_bytes = values_end_ = lay_out(blocks);
    for (Id b = 0; b < blocks.size(); ++b) {
      Block& block = blocks[b];
      if (block.room != none) block.offset += blocks[block.room].offset;
      if (b < storage.buffers().size() || block.lanes > 0) continue;
      Facts& user = facts[block.user == none ? block.first : block.user];
      (block.room == none ? user.scratch : user.lane_scratch) = block;
    }
    for (Id id = 0; id < graph.size(); ++id) study(id, ranges, topology, rank);
    for (Id id = graph.size() - 1; id >= 0; --id) follow_sink(id);
    for (Id id = 0; id < graph.size() && graph.overlapped_axis != none; ++id) {
      if (is_gradient(graph[id])) find_end(id);
    }
    // A device works on a copy of the state.
    commit_ = footprint.machine().device == Device::cpu ? storage.first_write_of_state() : none;
    if (const NodeRecord* update = std::ranges::find_if(graph.nodes, writes_weights);
        update != graph.nodes.end())
      commit_ = static_cast<Id>(update - graph.nodes.begin());
    if (graph.early == Early::at_once) {
      const NodeRecord* first = std::ranges::find_if(graph.nodes, updates_early);
      early_commit_ = start_at_top(graph, static_cast<Id>(first - graph.nodes.begin()));
    }
    add_scope(top_scope);
    if (commit_ != none && writes_weights(graph[commit_]) && !footprint.machine().is_static &&
        footprint.machine().device == Device::cpu)
      find_what_results_need();
  }

  /// For a kernel whose scratch the footprint left out.
  constexpr void add_scratch(Id id, Index bytes) {
    facts[id].scratch = {.bytes = bytes, .offset = values_end_};
    arena_bytes = std::max(arena_bytes, values_end_ + bytes);
  }

  const Graph& graph;
  const Footprint& footprint;
  const Storage& storage;
  Table<Block> blocks;
  Table<Facts> facts;  // by node
  Table<Step> steps;
  Table<int> output_of;       // by buffer
  Table<Index> output_bytes;  // 0 for one that shows another's memory
  Index arena_bytes = 0;
  int second_pass = none;         // the first of the steps that run again after the commit
  bool can_fail = false;          // on one rank's data
  bool has_host_kernels = false;  // whether any kernel is an op's own

 private:
  using enum Step::Action;

  constexpr void study(Id id, const Ranges& ranges, const Topology* topology, int rank) {
    const NodeRecord& node = graph[id];
    Facts& own = facts[id];
    own.rule = rule_of(graph, id);
    own.here = topology == nullptr || topology->holds(node.mesh, rank);
    if (node.op->is_named) own.number = named_calls_++;
    // Only a look-up, on an index out of range, and a user's kernel can fail.
    can_fail = can_fail || node.op->work == Work::lookup || node.op->is_named;
    if (has_kernel(node) && !footprint.machine().is_static)
      has_host_kernels = has_host_kernels || !footprint.kernels(id).are_from(footprint.machine().kernels);
    if (is_sum(node)) find_addend(id);
    if (exchanges(node))
      own.rounds = staging_for(graph, ranges, node, topology->fullest(), topology->ranks()).rounds;
    if (leaves_loop(node) && !is_view(node) && !storage[id].hosts && own.here)
      facts[node.in[0]].exits.add(id);
  }

  /// A gradient that a scan stacks is whole a layer at a time.
  constexpr void find_end(Id gradient) {
    const Id source = graph[gradient].in[0];
    Id user = gradient, id = source;
    while (storage.holds(user, id) && (is_view(graph[id]) || sums_passes(graph[id])))
      user = std::exchange(id, graph[id].in[0]);
    const NodeRecord& node = graph[id];
    const bool by_layers = storage.holds(user, id) && stacks_passes(node) && node.at.start.scan != none &&
                           node.shape[0] == graph[gradient].shape[0] &&
                           !graph.parameters[graph[gradient].index()].stacks.empty();
    if (by_layers) return static_cast<void>(layer_ends_.add({node.at.loop, gradient}));
    facts[storage.holds(gradient, source) ? storage.chains().time(source) : gradient].ends.add(gradient);
  }

  constexpr void find_what_results_need() {
    Table<Id> roots = graph.results;
    roots.drop_last();
    for (Id id = 0; id < graph.size(); ++id) {
      if (graph[id].op->results == 0) roots.add(id);
    }
    // A loop or a chain runs whole or not at all, and must not read what was passed over.
    const auto unit_of = [&](Id id) {
      const Id loop = graph.child_toward(top_scope, graph[id].scope);
      return loop == none ? storage.chains().time(id) : storage.spans().first[loop];
    };
    Marks runs(graph.size());
    for (int known = 0; known < roots.size();) {
      known = roots.size();
      const Marks needed = live_nodes(graph, roots);
      for (Id id = 0; id < graph.size(); ++id) {
        if (needed[id] != 0) runs[unit_of(id)] = 1;
      }
      for (Id id = 0; id < graph.size(); ++id) {
        if (runs[unit_of(id)] && !needed[id]) roots.add(id);
      }
    }
    for (Step& step : steps)
      step.serves_results =
          runs[unit_of(step.action == loop ? storage.spans().first[step.scope] : step.node)] != 0;
  }

  /// A weight is at hand whenever the product runs.
  constexpr void find_addend(Id sum) {
    for (int i = 0; i < 2; ++i) {
      const Id product = graph[sum].in[i], other = graph[sum].in[1 - i];
      if (storage.holds(sum, product) && has_kernel(graph[product]) &&
          footprint.takes_addend(graph, product) && is_parameter(graph[owner_of(graph, other)]))
        facts[sum].addend = facts[product].addend = other;
    }
  }

  constexpr void follow_sink(Id id) {
    Facts& own = facts[id];
    const Home& home = storage[id];
    own.alike = id;
    own.is_gradient = is_gradient(graph[id]) || (home.sink != none && facts[home.sink].is_gradient);
    if (home.sink == none) return;
    const NodeRecord& sink = graph[home.sink];
    if (sink.op->does.accumulates && !leaves_loop(sink) && sink.shape == graph[id].shape)
      own.alike = facts[home.sink].alike;
    own.adds = adding_into(home.sink);
    own.adds.always = own.adds.always || home.adds;
  }

  /// For an operand of `sink`.
  [[nodiscard]] constexpr Adding adding_into(Id sink) const {
    const Adding outer = facts[sink].adds;
    return {outer.always, sums_passes(graph[sink]) || is_gradient(graph[sink]) ? sink : outer.decides};
  }

  constexpr Step& add(Step::Action action, Id id, int operand = 0) {
    return steps[steps.add({action, id, scope_, operand, adding_into(id), facts[id].is_gradient})];
  }

  constexpr void add_scope(Id scope) {
    const ScopeSpans& spans = storage.spans();
    for (Id id = spans.first[scope]; id <= spans.last[scope]; ++id) {
      scope_ = scope;
      if (id == storage.second_pass() && scope == top_scope) second_pass = steps.size();
      if ((id == commit_ || id == early_commit_) && scope == top_scope) steps.add({commit, id});
      if (graph[id].scope == scope) {
        storage.chains().of(id) != none ? add_chain(id) : add_node(id);
        for (Id made = storage.chains().first(id); made <= id; ++made) {
          if (storage.chains().time(made) != id) continue;
          for (const Id exit : facts[made].exits) add(copy, exit);
        }
        for (const Id gradient : facts[id].ends) steps.add({whole, gradient});
        continue;
      }
      const Id inner = graph.child_toward(scope, graph[id].scope);
      for (; id <= spans.last[inner]; ++id) {
        const bool begins = is_carry(graph[id]) && graph[id].scope == inner && facts[id].here;
        // In a pipeline, the other stages receive it.
        const bool has_it = begins && (!graph.is_staged(inner) || facts[graph[id].in[0]].here);
        if (has_it && !storage[id].hosts && storage[id].over == none) add(copy, id);
      }
      --id;
      const int head = steps.add({loop, none, inner});
      add_scope(inner);
      for (const auto [scan, gradient] : layer_ends_) {
        if (scan == inner) steps.add({whole, gradient, scan});
      }
      steps[head].end = steps.size();
    }
  }

  /// At its last member.
  constexpr void add_chain(Id id) {
    const Chains& chains = storage.chains();
    if (chains.time(id) != id || !facts[id].here) return;
    const Chain& chain = chains.all()[chains.of(id)];
    if (chain.product != none) {
      const int head = steps.size();
      add_node(chain.product);
      if (chain.result != chain.product) add_node(chain.result);
      // Unless the bias has turned out to need a step of its own.
      if (steps.size() == head + 1) return static_cast<void>(steps[head].chain = chains.of(id));
    }
    const bool on_cpu = footprint.machine().device == Device::cpu;
    steps.add({.action = on_cpu ? kernel : group, .node = id, .scope = scope_, .chain = chains.of(id)});
    if (on_cpu) return;
    for (const Stage& stage : chain.stages) add_node(stage.members[0]);
    steps.add({group, id, scope_});
  }

  constexpr void add_node(Id id) {
    const NodeRecord& node = graph[id];
    const Behaviour does = node.op->does;
    if (facts[id].here && does.edge == Edge::none) {
      for (auto [value, end] = values_of(graph, id); value < end && does.made_by != MadeBy::call; ++value) {
        const int operand = updated_operand(graph, value);
        if (operand != none && storage[value].over == none) add(start, value, operand);
      }
      if (has_kernel(node) && !storage[id].hosts) {
        if (node.op->sparse && !node.op->updates) add(fill, id);
        add(kernel, id).adds.always |= node.op->sparse;
      } else if (does.made_by == MadeBy::copy ||
                 (does.hosts && facts[id].addend == none && bucket_group(graph, id) == none)) {
        add_copies(id);
      }
    }
    // Every rank has a part in these, whether or not it is in their mesh.
    if (communicates(node)) add(ranks, id);
    if (does.made_by == MadeBy::trainer && (facts[id].here || has_effect(node) || updates_early(node)))
      add(trainer, id);
  }

  constexpr void add_copies(Id id) {
    const NodeRecord& node = graph[id];
    const bool updates = node.op->updates;
    if (storage[stores_carry(node) ? node.in[1] : id].over != none && !updates) return;
    if (node.attrs.are<Sharing>()) {
      const auto [reduction, axis, coordinate] = node.attrs.as<Sharing>();
      const bool is_mine = axis == none || position_.coordinate[axis] == coordinate;
      if (!is_mine || node.at.position != none) add(fill, id).value = reduction == Reduction::product ? 1 : 0;
      if (!is_mine) return;
    }
    bool adds = storage[id].hosts || updates;
    for (int i = stores_carry(node) ? 1 : 0; i < node.in.size(); ++i) {
      if (!storage.holds(id, node.in[i]) && i != node.op->updated(0))
        add(copy, id, i).adds.always |= std::exchange(adds, true);
    }
  }

  struct LayerEnd {
    Id scan = none, gradient = none;
  };

  MeshPosition position_;
  Table<LayerEnd> layer_ends_;
  Index values_end_ = 0;
  Id scope_ = top_scope;
  Id commit_ = none, early_commit_ = none;
  int named_calls_ = 0;
};

}  // namespace tgraph::detail
