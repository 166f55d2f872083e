// Runs a planned graph in its arena. Views are worked out as they are needed, from the sizes of this run
// and the loops' passes, so a run at smaller sizes needs no new plan. It allocates nothing.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/plan/estimate.hpp>
#include <tgraph/runtime/exchange.hpp>
#include <tgraph/runtime/launch.hpp>
#include <tgraph/runtime/updater.hpp>
#include <tgraph/shard/collectives.hpp>

namespace tgraph::detail {

/// What a program is bound to.
struct Surroundings {
  const Store& weights;
  const Topology& topology;
  Communicator* communicator;
  Executor& executor;
};

/// What one run is given.
struct Run {
  std::span<const RawView> inputs;
  Updater* updater = nullptr;
  std::uint64_t key = 0;  // of its random numbers
};

class Interpreter {
 public:
  Interpreter(const Lowered& plan, const Surroundings& around)
      : graph_(plan.graph()),
        storage_(plan.storage()),
        around_(around),
        rank_(around.communicator == nullptr ? 0 : around.communicator->rank()),
        blocks_(plan.blocks()),
        steps_(graph_.size()),
        ranges_(plan.ranges()),
        fullest_(plan.ranges()),
        exchanger_(graph_, ranges_, around.topology, around.communicator, around.executor) {
    arena_ = Memory(lay_out(blocks_), "the activations");
    for (Id id = 0; id < graph_.size(); ++id) {
      steps_[id].rule = rule_of(graph_, id);
      steps_[id].kernels = plan.kernels(id);
      steps_[id].here = around.topology.holds(graph_[id].mesh, rank_);
      may_fail_ = may_fail_ || may_fail(graph_[id], steps_[id].rule);
      const Role role = graph_[id].op->role;
      if (role == Role::exchange || role == Role::refresh) steps_[id].rounds = plan.staging(id).rounds;
      const bool copies = (role == Role::stack || role == Role::total) && !storage_[id].hosts;
      if (copies && steps_[id].here) steps_[graph_[id].in[0]].exits.add(id);
    }
    for (Id b = storage_.buffers().size(); b < blocks_.size(); ++b)
      steps_[blocks_[b].first].scratch = blocks_[b];
  }

  [[nodiscard]] const Memory& arena() const { return arena_; }

  void run(const GlobalSizes& sizes, const Run& run) {
    run_ = run;
    ranges_.reset(graph_, sizes, around_.topology.position(rank_));
    fullest_.reset(graph_, sizes, around_.topology.fullest());
    verdict_.start(may_fail_ ? around_.communicator : nullptr);
    run_scope(top_scope);
    verdict_.reach();
  }

  void reset_state() { states_.clear(); }

  /// Of the last run.
  [[nodiscard]] RawView result(int number) const { return view_of(graph_.results[number]); }

 private:
  struct Step {
    Rule rule;
    Candidates kernels;
    bool here = true;  // whether this rank is in the node's mesh
    Block scratch;
    Index rounds = 1;  // of an exchange
    Table<Id> exits;   // the stacks and totals that take a copy of this node in each pass
  };

  void run_scope(Id scope) {
    for (Id id = storage_.spans().first[scope]; id <= storage_.spans().last[scope]; ++id) {
      if (graph_[id].scope == scope) {
        execute(id);
        for (const Id exit : steps_[id].exits) hand_over(exit, 0, adds_into(exit));
        continue;
      }
      const Id loop = graph_.child_toward(scope, graph_[id].scope);
      // Every rank makes the fullest one's passes, some of them empty, so that their collectives meet.
      for (Index pass = 0, passes = fullest_.passes(graph_, loop); pass < passes; ++pass) {
        ranges_.set_pass(graph_, loop, pass);
        fullest_.set_pass(graph_, loop, pass);
        run_scope(loop);
      }
      id = storage_.spans().last[loop];
    }
  }

  [[nodiscard]] RawView view_of(Id id) const {
    const NodeRecord& node = graph_[id];
    const Home& home = storage_[id];
    if (home.sink != none) return place_in(home.sink, home.operand);
    switch (node.op->role) {
      case Role::input:
        return piece_in(run_.inputs[static_cast<std::size_t>(node.attrs.index)], {}, node);
      case Role::parameter:
      case Role::refresh:
        return piece_in(around_.weights.view(node.attrs.index),
                        around_.weights.layout.slots()[node.attrs.index].offsets, node);
      case Role::gradient:
        return run_.updater->state().gradients().view(node.attrs.index);
      default:
        break;
    }
    if (Storage::borrows(node.op->role))
      return viewed(view_of(node.in[0]), graph_, ranges_, node, steps_[id].rule);
    return dense_view(arena_.data() + blocks_[home.buffer].offset, node.dtype, ranges_.extents(node.shape));
  }

  /// The node's piece of a tensor, of which `stored` has at least that much, from `offsets` on.
  [[nodiscard]] RawView piece_in(RawView stored, const Extents& offsets, const NodeRecord& node) const {
    for (int p = 0; p < node.shape.size(); ++p) {
      stored.advance(p, ranges_[node.shape[p]].offset - (offsets.empty() ? 0 : offsets[p]));
      stored.sizes[p] = ranges_[node.shape[p]].size;
    }
    return stored;
  }

  /// The part of the memory of `sink` that an operand of it fills, with that operand's dimensions.
  [[nodiscard]] RawView place_in(Id sink, int operand) const {
    const NodeRecord& node = graph_[sink];
    return view_through(steps_[sink].rule, ranges_, at_window(view_of(sink), graph_, ranges_, node),
                        the_result, operand, graph_[node.in[operand]].shape);
  }

  /// Whether the node's value is to be added to what its memory holds.
  [[nodiscard]] bool adds(Id id) const {
    if (graph_[id].op->role == Role::gradient) return run_.updater->adds();
    const Home& home = storage_[id];
    return home.sink != none && (home.adds || adds_into(home.sink));
  }

  [[nodiscard]] bool adds_into(Id sink) const {
    return (graph_[sink].op->role == Role::total && ranges_.pass(graph_[sink].attrs.loop) > 0) || adds(sink);
  }

  /// Copies or adds an operand into the node's memory.
  void hand_over(Id id, int operand, bool accumulate) const {
    const NodeRecord& node = graph_[id];
    const RawView from = view_of(node.in[operand]);
    if (node.op->role == Role::stack) {
      cpu::copy_view(from, place_in(id, operand), accumulate, around_.executor);
    } else {
      cpu::copy_view(view_through(steps_[id].rule, ranges_, from, operand, the_result, node.shape),
                     view_of(id), accumulate, around_.executor);
    }
  }

  void execute(Id id) {
    const NodeRecord& node = graph_[id];
    if (node.op->role == Role::collective) return all_reduce(id);
    if (node.op->role == Role::exchange) return exchange(id);
    if (node.op->role == Role::refresh) return run_.updater->has_updated() ? exchange(id) : void();
    if (node.op->role == Role::update) return update(id);
    if (!steps_[id].here) return;
    switch (node.op->role) {
      case Role::compute:
        return verdict_.attempt([&] { compute(id); });
      case Role::sum:
        if (!storage_[id].hosts) return compute(id);
        [[fallthrough]];
      case Role::own:
      case Role::gradient:
        for (int i = 0; i < node.in.size(); ++i) {
          if (!storage_.holds(id, node.in[i])) hand_over(id, i, storage_[id].hosts || adds(id));
        }
        return;
      case Role::carry:
        if (ranges_.pass(node.scope) == 0 && !storage_[id].hosts) hand_over(id, 0, false);
        return;
      case Role::next:
        if (!storage_[id].hosts) hand_over(id, 1, false);
        return;
      case Role::share:
        return share(id);
      case Role::reshape: {
        const RawView from = view_of(node.in[0]);
        return cpu::copy_view(from, dense_view(view_of(id).data, node.dtype, from.sizes), false,
                              around_.executor);
      }
      case Role::seed:
        return cpu::fill_view(view_of(id), run_.updater->seed(), around_.executor);
      case Role::norm:
        scalar(id) = !run_.updater->is_last()
                         ? 0
                         : run_.updater->square_norm(
                               node.attrs.index, static_cast<unsigned>(node.attrs.value), around_.executor);
        return;
      default:
        return;  // views, and memory that others fill
    }
  }

  [[nodiscard]] double& scalar(Id id) const { return *reinterpret_cast<double*>(view_of(id).data); }

  void update(Id id) {
    verdict_.reach();
    run_.updater->update(graph_[id].attrs.index, scalar(graph_[id].in[1]), around_.executor);
  }

  void compute(Id id) {
    const NodeRecord& node = graph_[id];
    const Step& step = steps_[id];
    Call call;
    call.nest.accumulate = adds(id);
    call.key = run_.key;
    call.executor = &around_.executor;
    call.scratch = arena_.data() + step.scratch.offset;
    call.scratch_bytes = step.scratch.bytes;
    if (node.op->is_custom) return compute_custom(id, call);
    if (node.op->sibling != none) return compute_siblings(id, call);
    const RawView out = view_of(id);
    if (node.op->sparse && !std::exchange(call.nest.accumulate, true))
      cpu::fill_view(out, 0, around_.executor);
    describe_call(
        call, graph_, ranges_, node, step.rule, [this](Id of) { return view_of(of); },
        at_window(out, graph_, ranges_, node));
    run_kernel(step.kernels.choose(call), call, states_, {id, 0});
  }

  [[gnu::noinline]] void compute_siblings(Id first, const Call& common) {
    if (first_sibling(graph_, first) != first) return;
    Call calls[] = {common, common, common};
    for (Id id = first; id < graph_.size() && first_sibling(graph_, id) == first; ++id) {
      Call& call = calls[id - first];
      describe_call(
          call, graph_, ranges_, graph_[id], steps_[id].rule, [this](Id of) { return view_of(of); },
          view_of(id));
      calls[0].siblings[graph_[id].op->sibling] = &call.nest;
    }
    run_kernel(steps_[first].kernels.choose(calls[0]), calls[0], states_, {first, 0});
  }

  [[gnu::noinline]] void compute_custom(Id id, Call& call) {
    const NodeRecord& node = graph_[id];
    NodeCall named(graph_, ranges_, node, [this](Id of) { return view_of(of); }, view_of(id));
    named.rank = rank_;
    for (int i = 0; i < node.in.size(); ++i) {
      Id source = node.in[i];
      while (is_view(graph_[source].op->role)) source = graph_[source].in[0];
      if (graph_[source].op->role == Role::parameter) named.tensors[i].stamp = around_.weights.stamp();
    }
    Index layer = 0;
    for (Id scan = node.scope; scan != top_scope; scan = graph_.scopes[scan].parent) {
      if (graph_.scopes[scan].chunk == 0) layer = layer * ranges_.passes(graph_, scan) + ranges_.pass(scan);
    }
    call.named = &named;
    run_kernel(steps_[id].kernels.choose(call), call, states_, {id, layer});
  }

  void share(Id id) const {
    const Attributes& attrs = graph_[id].attrs;
    const bool mine = keeps_share(attrs, ranges_);
    if (!adds(id) && (!mine || attrs.position != none)) {
      cpu::fill_view(view_of(id), neutral_of(attrs.reduction), around_.executor);
    }
    if (mine) cpu::copy_view(view_of(graph_[id].in[0]), place_in(id, 0), adds(id), around_.executor);
  }

  void all_reduce(Id id) const {
    const NodeRecord& node = graph_[id];
    const bool here = steps_[id].here;
    if (const int group = bucket_group(graph_, id); group != none) {
      if (run_.updater->is_last())
        run_.updater->all_reduce(group, group_along(around_.topology, node.attrs.axis), here);
      return;
    }
    if (here && !storage_[id].hosts) hand_over(id, 0, false);
    const RawView view = view_of(id);
    detail::all_reduce(here ? &view : nullptr, node, around_.topology, *around_.communicator);
  }

  void exchange(Id id) {
    const NodeRecord& node = graph_[id];
    const bool sends = around_.topology.holds(graph_.dists[node.attrs.from].mesh, rank_);
    exchanger_.run(node, sends ? view_of(node.in[0]) : RawView{}, steps_[id].here ? view_of(id) : RawView{},
                   adds(id), arena_.data() + steps_[id].scratch.offset, steps_[id].rounds);
  }

  const Graph& graph_;
  const Storage& storage_;
  Surroundings around_;
  int rank_;
  Table<Block> blocks_;
  Table<Step> steps_;
  Memory arena_;
  Ranges ranges_;
  Ranges fullest_;
  Exchanger exchanger_;
  KernelStates states_;
  bool may_fail_ = false;
  Verdict verdict_;
  Run run_;
};

}  // namespace tgraph::detail
