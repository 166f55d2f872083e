// A place in a run: the sizes and the loops' passes, the views that follow from them, and the nodes that need
// no other rank. Views are worked out as they are needed, so a run at smaller sizes needs no new plan.
#pragma once

#include <tgraph/run/schedule.hpp>
#include <tgraph/run/steady_call.hpp>
#include <tgraph/train/updater.hpp>

namespace tgraph::detail {

/// What one run is given.
struct Run {
  std::span<const RawView> inputs;
  Updater* updater = nullptr;
  std::uint64_t key = 0;  // of its random numbers
  StopToken stop = {};
};

class Cursor {
 public:
  /// With a `lane`, it is one worker's in the tile loops.
  Cursor(const Schedule& schedule, const Ranges& ranges, const Store& weights, const Run& run, Engine& engine,
         int lane = none)
      : schedule_(schedule),
        graph_(schedule.graph),
        storage_(schedule.storage),
        weights_(weights),
        run_(run),
        engine_(engine),
        ranges_(ranges),
        lane_(std::max(lane, 0)),
        is_lane_(lane != none),
        steady_(static_cast<std::size_t>(graph_.size())) {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_steady(id)) steady_[static_cast<std::size_t>(id)] = std::make_unique<SteadyCall>();
    }
  }

  [[nodiscard]] Ranges& ranges() { return ranges_; }
  void reset_state() { states_.clear(); }

  void execute(Id id) {
    const NodeRecord& node = graph_[id];
    if (!schedule_.steps[id].here || discards(id)) return;
    switch (node.op->role) {
      case Role::compute:
        return compute(id);
      case Role::sum:
        if (!storage_[id].hosts) return compute(id);
        if (schedule_.steps[id].addend != none) return;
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
      case Role::norm: {
        const auto [group, shards] = node.attrs.as<InGroup>();
        return run_.updater->square_norm(group, shards, reinterpret_cast<double*>(view_of(id).data));
      }
      default:
        return;  // views, and memory that others fill
    }
  }

  /// Gives a stack or a total this pass's value.
  void leave(Id exit) const {
    if (!discards(exit)) hand_over(exit, 0, adds_into(exit));
  }

  /// Whether the node would write to the gradients, in a run that has to leave them alone.
  [[nodiscard]] bool discards(Id id) const {
    return schedule_.steps[id].is_gradient && run_.updater->discards();
  }

  [[nodiscard]] RawView view_of(Id id) const {
    id = schedule_.steps[id].alike;
    const NodeRecord& node = graph_[id];
    const Home& home = storage_[id];
    if (home.sink != none) return place_in(home.sink, home.operand);
    switch (node.op->role) {
      case Role::input:
        return piece_in(run_.inputs[static_cast<std::size_t>(node.index())], {}, node);
      case Role::parameter:
      case Role::refresh:
        return piece_in(weights_.view(node.index()), weights_.layout.slots()[node.index()].offsets, node);
      case Role::gradient:
        return run_.updater->state().gradients().view(node.index());
      default:
        break;
    }
    if (Storage::borrows(node.op->role))
      return viewed(view_of(node.in[0]), graph_, ranges_, node, schedule_.steps[id].rule);
    return dense_view(schedule_.address(schedule_.blocks[home.buffer], lane_), node.dtype,
                      ranges_.extents(node.shape));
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
    return view_through(schedule_.steps[sink].rule, ranges_, at_window(view_of(sink), graph_, ranges_, node),
                        the_result, operand, graph_[node.in[operand]].shape);
  }

  /// Whether the node's value is to be added to what its memory holds.
  [[nodiscard]] bool adds(Id id) const {
    if (graph_[id].op->role == Role::gradient) return run_.updater->adds();
    const Step& step = schedule_.steps[id];
    return step.adds || (step.decides != none && adds_into(step.decides));
  }

  [[nodiscard]] bool adds_into(Id sink) const {
    return (graph_[sink].op->role == Role::total && ranges_.pass(graph_[sink].at.loop) > 0) || adds(sink);
  }

  /// Copies or adds an operand into the node's memory.
  void hand_over(Id id, int operand, bool accumulate) const {
    const NodeRecord& node = graph_[id];
    const RawView from = view_of(node.in[operand]);
    if (node.op->role == Role::stack) {
      engine_.copy(from, place_in(id, operand), accumulate);
    } else {
      engine_.copy(view_through(schedule_.steps[id].rule, ranges_, from, operand, the_result, node.shape),
                   view_of(id), accumulate);
    }
  }

 private:
  [[nodiscard]] bool is_steady(Id id) const {
    const NodeRecord& node = graph_[id];
    const OpInfo& op = *node.op;
    return has_kernel(op.role) && !op.is_custom && !op.sparse && op.results == 1 &&
           node.in.size() <= max_streams && node.scope != top_scope && graph_.scopes[node.scope].chunk == 0 &&
           ranges_.passes(graph_, node.scope) > 2 * SteadyCall::first_pass &&
           (!is_lane_ || graph_.tile_loop(node.scope) != none);
  }

  void compute(Id id) {
    SteadyCall* const steady = steady_[static_cast<std::size_t>(id)].get();
    if (steady != nullptr && ranges_.pass(graph_[id].scope) >= SteadyCall::first_pass)
      return steady->run_next();
    describe_and_compute(id, steady);
  }

  [[gnu::noinline]] void describe_and_compute(Id id, SteadyCall* steady) {
    const NodeRecord& node = graph_[id];
    const Step& step = schedule_.steps[id];
    Call call;
    call.nest.accumulate = adds(id);
    call.key = run_.key;
    call.executor = &engine_.executor();
    call.queue = engine_.queue();
    const Block& scratch = is_lane_ ? step.lane_scratch : step.scratch;
    call.scratch = schedule_.address(scratch, lane_);
    call.scratch_bytes = scratch.bytes;
    if (node.op->is_custom) return compute_custom(id, call);
    if (is_call(node)) return compute_results(id, call);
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
    const Kernel& kernel = step.kernels.choose(call);
    run_kernel(kernel, call, states_, {id, 0});
    if (steady != nullptr) steady->learn(call, kernel);
  }

  [[gnu::noinline]] void compute_results(Id id, Call& call) {
    const auto view = [this](Id of) { return view_of(of); };
    ResultViews results(graph_, id, view);
    call.results = results.all();
    describe_call(call, graph_, ranges_, graph_[id], schedule_.steps[id].rule, view, {});
    run_kernel(schedule_.steps[id].kernels.choose(call), call, states_, {id, 0});
  }

  [[gnu::noinline]] void compute_custom(Id id, Call& call) {
    const NodeRecord& node = graph_[id];
    NodeCall named(graph_, ranges_, id, [this](Id of) { return view_of(of); });
    named.rank = engine_.rank();
    for (int i = 0; i < node.in.size(); ++i) {
      if ((schedule_.steps[id].weights >> i & 1U) != 0) named.tensors[i].stamp = weights_.stamp();
    }
    Index layer = 0;
    for (Id scan = node.scope; scan != top_scope; scan = graph_.scopes[scan].parent) {
      if (graph_.scopes[scan].chunk == 0) layer = layer * ranges_.passes(graph_, scan) + ranges_.pass(scan);
    }
    call.named = &named;
    // A user's kernel may count on all of its tasks.
    const StopToken stop = engine_.executor().watch({});
    run_kernel(schedule_.steps[id].kernels.choose(call), call, states_, {id, layer});
    engine_.executor().watch(stop);
  }

  void share(Id id) const {
    const auto attrs = graph_[id].attrs.as<Sharing>();
    const bool mine = keeps_share(attrs, ranges_);
    if (!adds(id) && (!mine || graph_[id].at.position != none)) {
      engine_.fill(view_of(id), neutral_of(attrs.reduction));
    }
    if (mine) engine_.copy(view_of(graph_[id].in[0]), place_in(id, 0), adds(id));
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Storage& storage_;
  const Store& weights_;
  const Run& run_;
  Engine& engine_;
  Ranges ranges_;
  int lane_;
  bool is_lane_;
  KernelStates states_;
  std::vector<std::unique_ptr<SteadyCall>> steady_;  // by node
};

}  // namespace tgraph::detail
