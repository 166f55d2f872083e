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
  Engine& engine;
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
        engine_(around.engine),
        rank_(engine_.rank()),
        blocks_(plan.blocks()),
        steps_(graph_.size()),
        ranges_(plan.ranges()),
        fullest_(plan.ranges()),
        exchanger_(graph_, ranges_, around.topology, engine_) {
    const Index bytes = lay_out(blocks_);
    arena_ = engine_.accelerator()
                 ? Memory(engine_.accelerator()->allocate(bytes, false, "the activations"), bytes)
                 : Memory(bytes, "the activations");
    for (Id id = 0; id < graph_.size(); ++id) {
      steps_[id].rule = rule_of(graph_, id);
      steps_[id].kernels = plan.kernels(id);
      steps_[id].here = around.topology.holds(graph_[id].mesh, rank_);
      may_fail_ = may_fail_ || may_fail(graph_[id], steps_[id].rule);
      const Role role = graph_[id].op->role;
      has_host_kernels_ =
          has_host_kernels_ || (has_kernel(role) && !steps_[id].kernels.are_from(plan.target().kernels));
      if (role == Role::sum) find_addend(id);
      if (role == Role::exchange || role == Role::refresh) steps_[id].rounds = plan.staging(id).rounds;
      const bool copies = (role == Role::stack || role == Role::total) && !storage_[id].hosts;
      if (copies && steps_[id].here) steps_[graph_[id].in[0]].exits.add(id);
    }
    for (Id b = storage_.buffers().size(); b < blocks_.size(); ++b)
      steps_[blocks_[b].first].scratch = blocks_[b];
  }

  [[nodiscard]] const Memory& arena() const { return arena_; }

  /// Whether any kernel is a custom op's own.
  [[nodiscard]] bool has_host_kernels() const { return has_host_kernels_; }

  // A run is these three.

  void start(const GlobalSizes& sizes, const Run& run) {
    run_ = run;
    ranges_.reset(graph_, sizes, around_.topology.position(rank_));
    fullest_.reset(graph_, sizes, around_.topology.fullest());
    verdict_.start(may_fail_ ? engine_.ranks() : nullptr);
    faults_are_shared_ = false;
  }

  void execute_all() { run_scope(top_scope); }

  void finish(const std::optional<Fault>& fault = {}) {
    // A custom kernel's error on the host may have used up the verdict, and the device's faults need one too.
    if (engine_.queue() != nullptr && has_host_kernels_) {
      verdict_.reach();
      verdict_.start(engine_.ranks());
    }
    if (fault) {
      verdict_.attempt([&] {
        fail("tgraph::gather: the index ", fault->index, " is out of range for a dimension of size ",
             fault->size, ".");
      });
    }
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
    Id addend =
        none;         // of a product: the other operand of the sum that it is made in, if it adds that itself
    Table<Id> exits;  // the stacks and totals that take a copy of this node in each pass
  };

  /// A weight is at hand whenever the product runs.
  void find_addend(Id sum) {
    for (int i = 0; i < 2; ++i) {
      const Id product = graph_[sum].in[i], other = graph_[sum].in[1 - i];
      Id owner = other;
      while (is_view(graph_[owner].op->role)) owner = graph_[owner].in[0];
      if (storage_.holds(sum, product) && steps_[product].kernels.takes_addend() &&
          graph_[owner].op->role == Role::parameter)
        steps_[sum].addend = steps_[product].addend = other;
    }
  }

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
      engine_.copy(from, place_in(id, operand), accumulate);
    } else {
      engine_.copy(view_through(steps_[id].rule, ranges_, from, operand, the_result, node.shape), view_of(id),
                   accumulate);
    }
  }

  void execute(Id id) {
    const NodeRecord& node = graph_[id];
    if (node.op->role == Role::collective) return all_reduce(id);
    if (node.op->role == Role::exchange) return exchange(id);
    if (node.op->role == Role::refresh) return run_.updater->may_have_updated() ? exchange(id) : void();
    if (node.op->role == Role::update) return update(id);
    if (!steps_[id].here) return;
    switch (node.op->role) {
      case Role::compute:
        return verdict_.attempt([&] { compute(id); });
      case Role::sum:
        if (!storage_[id].hosts) return compute(id);
        if (steps_[id].addend != none) return;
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
        return engine_.copy(from, dense_view(view_of(id).data, node.dtype, from.sizes), false);
      }
      case Role::seed:
        if (engine_.queue() != nullptr)
          return engine_.queue()->fill(cpu::nest_over(view_of(id), false), node.dtype, std::nullopt);
        return engine_.fill(view_of(id), run_.updater->seed());
      case Role::norm:
        return run_.updater->square_norm(node.attrs.index, static_cast<unsigned>(node.attrs.value),
                                         scalar(id));
      default:
        return;  // views, and memory that others fill
    }
  }

  [[nodiscard]] double* scalar(Id id) const { return reinterpret_cast<double*>(view_of(id).data); }

  void update(Id id) {
    Queue* const queue = engine_.queue();
    if (queue == nullptr || has_host_kernels_) verdict_.reach();
    if (queue != nullptr && verdict_.has_failed())
      engine_.fill(dense_view(queue->fault_flag(), DType::i64, {}), 1);
    if (queue != nullptr && may_fail_ && engine_.has_peers() && !std::exchange(faults_are_shared_, true))
      engine_.all_reduce({1, engine_.ranks()->size()}, queue->fault_flag(), 1, DType::i64, Reduction::max);
    run_.updater->update(graph_[id].attrs.index, scalar(graph_[id].in[1]));
  }

  void compute(Id id) {
    const NodeRecord& node = graph_[id];
    const Step& step = steps_[id];
    Call call;
    call.nest.accumulate = adds(id);
    call.key = run_.key;
    call.executor = &engine_.executor();
    call.queue = engine_.queue();
    call.scratch = arena_.data() + step.scratch.offset;
    call.scratch_bytes = step.scratch.bytes;
    if (node.op->is_custom) return compute_custom(id, call);
    if (node.op->sibling != none) return compute_siblings(id, call);
    const RawView out = view_of(id);
    if (node.op->sparse && !std::exchange(call.nest.accumulate, true)) engine_.fill(out, 0);
    describe_call(
        call, graph_, ranges_, node, step.rule, [this](Id of) { return view_of(of); },
        at_window(out, graph_, ranges_, node));
    if (node.op->role == Role::compute && step.addend != none) {
      const RawView addend = view_of(step.addend);
      call.nest.in[2] = addend.data;
      call.nest.stored[2] = addend.dtype;
      for (int f = 0; f < step.rule.factors.size(); ++f) {
        const int position =
            step.rule.reduces(f) ? none : graph_[step.addend].shape.find(step.rule.factors[f].dim);
        if (position != none) call.nest.loops[f].in[2] = addend.strides[position];
      }
    }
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
      engine_.fill(view_of(id), neutral_of(attrs.reduction));
    }
    if (mine) engine_.copy(view_of(graph_[id].in[0]), place_in(id, 0), adds(id));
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
    detail::all_reduce(here ? &view : nullptr, node, around_.topology, engine_);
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
  Engine& engine_;
  int rank_;
  Table<Block> blocks_;
  Table<Step> steps_;
  Memory arena_;
  Ranges ranges_;
  Ranges fullest_;
  Exchanger exchanger_;
  KernelStates states_;
  bool may_fail_ = false;
  bool has_host_kernels_ = false;
  bool faults_are_shared_ = false;
  Verdict verdict_;
  Run run_;
};

}  // namespace tgraph::detail
