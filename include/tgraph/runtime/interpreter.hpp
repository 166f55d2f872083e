// Runs a planned graph in its arena. Views are worked out as they are needed, from the sizes of this run
// and the loops' passes, so a run at smaller sizes needs no new plan. It allocates nothing.
#pragma once

#include <tgraph/comm/verdict.hpp>
#include <tgraph/plan/estimate.hpp>
#include <tgraph/runtime/launch.hpp>
#include <tgraph/runtime/updater.hpp>

namespace tgraph::detail {

/// All that a run reads and writes outside its arena.
struct Surroundings {
  std::span<const RawView> inputs;
  const WeightStore* weights = nullptr;
  const Updater* updater = nullptr;
  AnyRule rule;
  Communicator* communicator = nullptr;
  Executor* executor = nullptr;
  MeshPosition mesh;
  Index step = 1;
  std::uint64_t seed = 0;
};

inline Group group_along(const MeshPosition& mesh, int axis) {
  Index stride = 1;
  for (int later = axis + 1; later < max_axes; ++later) stride *= mesh.size[later];
  return {static_cast<int>(stride), static_cast<int>(mesh.size[axis])};
}

class Interpreter {
 public:
  explicit Interpreter(const Lowered& plan)
      : graph_(plan.graph()), storage_(plan.storage()), blocks_(plan.blocks()), steps_(graph_.size()) {
    arena_ = Memory(lay_out(blocks_), "the activations");
    for (Id id = 0; id < graph_.size(); ++id) {
      steps_[id].rule = rule_of(graph_, id);
      steps_[id].kernel = plan.kernel(id);
      may_fail_ = may_fail_ || steps_[id].rule.indexed != none;
      const Role role = graph_[id].op->role;
      if ((role == Role::stack || role == Role::total) && !storage_[id].hosts)
        steps_[graph_[id].in[0]].exits.add(id);
    }
    for (Id b = storage_.buffers().size(); b < blocks_.size(); ++b)
      steps_[blocks_[b].first].scratch = blocks_[b];
    ranges_ = plan.ranges();
  }

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Memory& arena() const { return arena_; }

  void run(const GlobalSizes& sizes, const Surroundings& around) {
    around_ = around;
    ranges_.reset(graph_, sizes, around.mesh);
    verdict_.start(may_fail_ ? around.communicator : nullptr);
    run_scope(top_scope);
    verdict_.reach();
  }

  /// Of the last run.
  [[nodiscard]] RawView result(int number) const { return view_of(graph_.results[number]); }

 private:
  struct Step {
    Rule rule;
    const Kernel* kernel = nullptr;
    Block scratch;
    Table<Id> exits;  // the stacks and totals that take a copy of this node in each pass
  };

  void run_scope(Id scope) {
    for (Id id = storage_.spans().first[scope]; id <= storage_.spans().last[scope]; ++id) {
      if (graph_[id].scope == scope) {
        execute(id);
        for (const Id exit : steps_[id].exits) hand_over(exit, 0, adds_into(exit));
        continue;
      }
      const Id loop = graph_.child_toward(scope, graph_[id].scope);
      for (Index pass = 0, passes = ranges_.passes(graph_, loop); pass < passes; ++pass) {
        ranges_.set_pass(graph_, loop, pass);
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
        return around_.inputs[static_cast<std::size_t>(node.attrs.index)];
      case Role::parameter:
        return around_.weights->view(node.attrs.index);
      case Role::gradient:
        return around_.updater->gradient(node.attrs.index);
      default:
        break;
    }
    if (Storage::borrows(node.op->role))
      return viewed(view_of(node.in[0]), graph_, ranges_, node, steps_[id].rule);
    return dense_view(arena_.data() + blocks_[home.buffer].offset, node.dtype, ranges_.extents(node.shape));
  }

  /// The part of the memory of `sink` that an operand of it fills, with that operand's dimensions.
  [[nodiscard]] RawView place_in(Id sink, int operand) const {
    const NodeRecord& node = graph_[sink];
    return view_through(steps_[sink].rule, ranges_, at_window(view_of(sink), graph_, ranges_, node),
                        the_result, operand, graph_[node.in[operand]].shape);
  }

  /// Whether the node's value is to be added to what its memory holds.
  [[nodiscard]] bool adds(Id id) const {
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
      cpu::copy_view(from, place_in(id, operand), accumulate, *around_.executor);
    } else {
      cpu::copy_view(view_through(steps_[id].rule, ranges_, from, operand, the_result, node.shape),
                     view_of(id), accumulate, *around_.executor);
    }
  }

  void execute(Id id) {
    const NodeRecord& node = graph_[id];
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
      case Role::collective:
        return all_reduce(id);
      case Role::norm:
        scalar(id) = around_.updater->square_norm(node.attrs.index, *around_.executor);
        return;
      case Role::update:
        verdict_.reach();
        return around_.updater->update(node.attrs.index, around_.rule, around_.step, scalar(node.in[1]),
                                       *around_.executor);
      default:
        return;  // views, and memory that others fill
    }
  }

  [[nodiscard]] double& scalar(Id id) const { return *reinterpret_cast<double*>(view_of(id).data); }

  void compute(Id id) const {
    const Step& step = steps_[id];
    Call call;
    call.nest.accumulate = adds(id);
    call.key = random_bits(around_.seed, static_cast<std::uint64_t>(around_.step));
    call.executor = around_.executor;
    call.scratch = arena_.data() + step.scratch.offset;
    call.scratch_bytes = step.scratch.bytes;
    launch(
        *step.kernel, call, graph_, ranges_, graph_[id], step.rule, [this](Id of) { return view_of(of); },
        view_of(id));
  }

  void all_reduce(Id id) const {
    const Attributes& attrs = graph_[id].attrs;
    const Group ranks = group_along(around_.mesh, attrs.index);
    const int group = bucket_group(graph_, id);
    if (group != none) return around_.updater->all_reduce(group, *around_.communicator, ranks);
    const RawView view = view_of(id);
    around_.communicator->all_reduce(ranks, view.data, view.count(), view.dtype, attrs.reduction);
  }

  Graph graph_;
  Storage storage_;
  Table<Block> blocks_;
  Table<Step> steps_;
  Memory arena_;
  Ranges ranges_;
  bool may_fail_ = false;  // only a look-up can, on an index out of range
  Verdict verdict_;
  Surroundings around_;
};

}  // namespace tgraph::detail
