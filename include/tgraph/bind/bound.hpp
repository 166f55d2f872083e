// A graph bound to sizes, a mesh and a budget: all of a program that does not depend on its types.
#pragma once

#include <tgraph/bind/prepare.hpp>
#include <tgraph/bind/runner.hpp>
#include <tgraph/bind/search.hpp>
#include <tgraph/bind/variation.hpp>
#include <tgraph/run/carried.hpp>
#include <tgraph/run/device_run.hpp>

namespace tgraph::detail {

/// Where a program's random numbers stand.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t runs = 0;
};

class Bound final : public Runner, TrainerSteps {
  [[nodiscard]] auto results() const {
    return [this](int number) -> const RawView& { return result(number); };
  }

 public:
  /// `graph` is as it was recorded. `optimizer` is null for a program that does not train.
  Bound(const Graph& graph, GraphKernels kernels, std::shared_ptr<const WeightStore> weights,
        const Options& options, const Optimizer* optimizer = nullptr, const TileSizes& tiles = {},
        EarlyPart early = {})
      : Runner(options),
        weights_(std::move(weights)),
        ranks_(options.communicator),
        rules_(optimizer == nullptr ? nullptr : std::make_unique<Rules>(*optimizer)),
        executor_(threads_for(options), options.pool),
        engine_(executor_, ranks_, options.accelerator),
        topology_(graph, options.mesh, ranks_of(options)),
        fixed_(fixed_sizes(graph)),
        prepared_(as_stored(graph), target_for(fixed_, topology_, kernels, connect(graph), options),
                  topology_, options, storage_for(options), rules_.get(), tiles, early),
        interpreter_(this->graph(), lowered().footprint(), lowered().ranges(), topology_, engine_,
                     engine_.rank()),
        arena_(make_arena(options)),
        sizes_(this->graph(), fixed_, prepared_.bounds(), options.sizes, topology_, ranks_),
        carried_(this->graph(), prepared_.lowered().ranges(), options.memory),
        resolved_for_(prepared_.bounds()),
        random_{options.seed} {
    run_together(ranks_, [&] {
      check_pieces(rank_of(options));
      if (!weights_->names.empty() && weights_->accelerator != options.accelerator)
        fail(
            "tgraph::bind: the weights are on another device than the options name. Make them with "
            "tgraph::weights_for.");
      if (options.accelerator) on_device_.emplace(lowered().ranges(), engine_, interpreter_);
      if (rules_ == nullptr) return;
      for (int i = 0; const Argument& parameter : this->graph().parameters) {
        const Makeup& makeup = static_cast<const WeightStore&>(weights_->owner(i++)).makeup;
        if (parameter.group != none && !parameter.is_adapter && !makeup.adapters.empty())
          makeup.has_other_changes = true;
      }
      TrainingLayouts layouts(this->graph(), prepared_.bounds(), topology_, rank_of(options),
                              weights_->layout.contents(), *rules_);
      updater_.emplace(this->graph(), *weights_, std::move(layouts), *rules_, options, engine_);
    });
    resolve();
    interpreter_.run.checks_nan = options.check_nan;
  }

  [[nodiscard]] const Plan& plan() const override { return prepared_.plan(); }
  [[nodiscard]] const Lowered& lowered() const { return prepared_.lowered(); }
  [[nodiscard]] const Graph& graph() const override { return lowered().graph(); }
  [[nodiscard]] const std::string& explanation() const override { return prepared_.explanation(); }
  [[nodiscard]] const RawView& result(int number) const override {
    return on_device_ ? on_device_->result(number) : interpreter_.result(number);
  }

  [[nodiscard]] const WeightStore& weights() const { return *weights_; }
  /// Null for one rank.
  [[nodiscard]] Communicator* ranks() const { return ranks_; }
  [[nodiscard]] RandomState& random_state() { return random_; }
  [[nodiscard]] Carried& carried() { return carried_; }

  void reset_state() override {
    states_.clear();
    carried_.reset();
  }

  void start_profile() override { interpreter_.start_profile(); }
  Profile stop_profile() override { return interpreter_.stop_profile(); }

  // Of a program that trains:
  [[nodiscard]] Rules& rules() override { return *rules_; }
  [[nodiscard]] Updater& updater() { return *updater_; }
  [[nodiscard]] HeldPiece master(std::string_view name) override {
    return updater_->master(weights_->find(name));
  }
  [[nodiscard]] HeldPiece gradient(std::string_view name) const override {
    const int parameter = weights_->find(name);
    if (graph().parameters[parameter].group == none)
      fail("tgraph: the parameter ", name,
           " has no gradient. It is frozen or a statistic, or the loss does not depend on it.");
    if (graph().parameters[parameter].is_early)
      fail("tgraph: to fit total_budget, the gradient of ", name,
           " is used up during the backward pass. Bind with keep_gradients to read it.");
    return updater_->state().gradients().piece(parameter);
  }
  [[nodiscard]] const StepLedger& ledger() const override { return updater_->ledger(); }
  [[nodiscard]] double loss_scale() const override { return updater_->progress().loss_scale; }

  StepResult train(std::span<const RawView> inputs, double weight = 1, bool is_last = true,
                   StopToken stop = {}) override {
    updater_->begin(weight, is_last);
    execute(inputs, stop);
    const BatchOutcome outcome = outcome_of(graph(), results());
    const StepResult step = updater_->end(outcome);
    if (!updater_->ledger().counts(outcome)) {
      --random_.runs;  // it leaves no trace, even in the next batch's dropout
      return step;
    }
    if (step.skipped || !std::isfinite(step.loss)) return step;
    carried_.store_state(results());
    carried_.store_statistics(*weights_, results());
    return step;
  }

  void run(std::span<const RawView> inputs, StopToken stop = {}) override {
    execute(inputs, stop);
    carried_.store_state(results());
  }

 private:
  void execute(std::span<const RawView> given, StopToken stop) {
    for (const RawView& input : given) {
      if (std::less{}(input.data, arena_.data()) || !std::less{}(input.data, arena_.data() + arena_.size()))
        continue;
      fail("tgraph: input ", &input - given.data(),
           " is a result of the same program, which this run overwrites. Copy it to a Tensor.");
    }
    if (sizes_.is_collective() || !carried_.repeat(given)) take_sizes(given);
    const std::span<const RawView> inputs = carried_.inputs();
    interpreter_.run.key = random_bits(random_.seed, random_.runs + 1);
    interpreter_.run.adds = updater_ && updater_->ledger().adds();
    interpreter_.run.discards = updater_ && updater_->ledger().discards();
    if (on_device_) {
      // What is queued cannot be called back.
      run_together(ranks_, [&] {
        if (stop.stop_requested()) cancel();
      });
      on_device_->run(resolved_for_, inputs, updater_ ? &*updater_ : nullptr);
    } else {
      run_on_host(inputs, stop);
    }
    ++random_.runs;
  }

  [[gnu::noinline]] void take_sizes(std::span<const RawView> given) {
    carried_.take(given);
    const GlobalSizes& sizes = sizes_.of(carried_.inputs());
    if (sizes != resolved_for_) {
      resolved_for_.assign(sizes);
      interpreter_.resize(sizes);
    }
    carried_.size_state(sizes);
  }

  void run_on_host(std::span<const RawView> inputs, StopToken stop) {
    std::ranges::transform(inputs, interpreter_.memories.addresses.begin(), &RawView::data);
    interpreter_.start(true, stop);
    try {
      interpreter_.run.discards && !updater_->ledger().is_last() ? interpreter_.execute_for_results()
                                                                 : interpreter_.execute_all();
      interpreter_.finish();
    } catch (...) {
      interpreter_.abandon();
      if (buckets_) buckets_->abandon();
      if (interpreter_.has_committed() && !updater_) carried_.spoil();
      throw;
    }
  }

  [[nodiscard]] Memory make_arena(const Options& options) const {
    const Index bytes = interpreter_.schedule().arena_bytes;
    if (!options.accelerator) return {bytes, "the activations", options.memory};
    return {options.accelerator->allocate(bytes, false, "the activations"), bytes};
  }

  /// Gives the interpreter its memories, and has it work out its calls for the sizes that bind was told.
  void resolve() {
    Memories& memories = interpreter_.memories;
    memories.moving = graph().inputs.size();
    memories.addresses[memories.arena()] = arena_.data();
    for (int i = 0; i < graph().parameters.size(); ++i) {
      memories.set(memories.parameter(i), {weights_->view(i), weights_->slot(i).offsets, &weights_->owner(i),
                                           weights_->blocks[i].get()});
      if (graph().parameters[i].group != none && !graph().parameters[i].is_early)
        memories.set(memories.gradient(i), {updater_->state().gradients().view(i)});
    }
    for (Id id = graph().size() - 1; id >= 0 && !buckets_; --id) {
      if (!is_overlapped(graph(), id)) continue;
      const Block& inbox = interpreter_.schedule().facts[id].scratch;
      buckets_.emplace(graph(), updater_->state().gradients(), *ranks_,
                       group_along(topology_, graph().overlapped_axis),
                       std::span(arena_.data() + inbox.offset, static_cast<std::size_t>(inbox.bytes)));
    }
    interpreter_.run = {.states = &states_, .trainer = updater_ ? this : nullptr};
    resolved_for_.extend(graph());
    interpreter_.resize(resolved_for_);
    interpreter_.cursor().resolve_all();
  }

  void run_node(Id id, const RawView& value) override {
    const NodeRecord& node = graph()[id];
    const auto [group, shards] = node.attrs.as<InGroup>();
    if (is_overlapped(graph(), id)) {
      if (buckets() != nullptr) buckets()->complete(bucket_group(graph(), id));
    } else if (communicates(node)) {
      updater_->all_reduce(bucket_group(graph(), id), group_along(topology_, node.attrs.as<Movement>().axis),
                           interpreter_.schedule().facts[id].here);
    } else if (is_op<Update>(node)) {
      updater_->update(group, outcome_so_far());
    } else if (updates_early(node)) {
      updater_->update_early(node.index(), pass_number(node.scope), value, outcome_so_far());
    } else if (is_op<SquareNorm>(node)) {
      updater_->square_norm(group, shards, reinterpret_cast<double*>(value.data));
    } else if (engine_.queue() != nullptr) {
      engine_.queue()->fill(cpu::nest_over(value, false), node.dtype, std::nullopt);
    } else {
      engine_.fill(value, updater_->ledger().seed());
    }
  }

  [[nodiscard]] BatchOutcome outcome_so_far() const {
    return outcome_of(graph(), [this](int number) { return interpreter_.result(number); });
  }

  /// The current indices of nested scans, as one row-major number.
  [[nodiscard]] Index pass_number(Id scan) {
    if (scan == top_scope) return 0;
    const Ranges& ranges = interpreter_.cursor().ranges();
    return pass_number(graph().scopes[scan].parent) * ranges.passes(graph(), scan) +
           ranges.start(graph(), {.scan = scan});
  }

  [[nodiscard]] Buckets* buckets() override {
    return buckets_ && updater_->ledger().is_last() ? &*buckets_ : nullptr;
  }
  bool begin_second_pass() override { return updater_->begin_second_pass(outcome_so_far()); }
  [[nodiscard]] bool may_have_updated() const override { return updater_->may_have_updated(); }

  /// Returns the number of threads to plan for. Scratch depends on it, and ranks whose plans differed
  /// could wait for each other forever.
  [[nodiscard]] int connect(const Graph& graph) const {
    int workers = executor_.workers();
    if (ranks_ == nullptr) return workers;
    prepare_axes(*ranks_, graph, topology_);
    ranks_->all_reduce({1, ranks_->size()}, &workers, 1, DType::i32, Reduction::max);
    return workers;
  }

  [[nodiscard]] DType storage_for(const Options& options) const {
    if (weights_->names.empty()) return options.dtype;
    const DType stored = weights_->layout.contents().storage;
    if (options.dtype != DType::f32 && options.dtype != stored) {
      fail("tgraph::bind: dtype is ", name_of(options.dtype), ", but the weights are stored as ",
           name_of(stored), ". Make them with tgraph::weights_for.");
    }
    return stored;
  }

  /// The weights may have been made for another model, which has other statistics.
  [[nodiscard]] Graph as_stored(Graph graph) const {
    const DType storage = weights_->layout.contents().storage;
    for (int i = 0; i < graph.parameters.size(); ++i) {
      Argument& parameter = graph.parameters[i];
      const DType stored = weights_->slot(i).dtype;
      parameter.is_wide = is_narrow(storage) && stored == DType::f32;
      parameter.quantized = weights_->slot(i).quantized;
      if (parameter.assigned == none || !is_encoded(stored)) continue;
      fail("tgraph::bind: ", path_text(parameter.path),
           " is a statistic, which needs f32, but it is stored as ", name_of(stored),
           ". Make the weights with tgraph::weights_for, for this loss.");
    }
    return graph;
  }

  [[nodiscard]] GlobalSizes fixed_sizes(const Graph& graph) const {
    GlobalSizes sizes = sizes_of_launch(graph, topology_);
    weights_->tell_sizes(graph, sizes);
    return sizes;
  }

  // A program can read its piece of whole weights, but a trainer would leave the rest of them stale.
  void check_pieces(int rank) const {
    const ParameterLayout needed(graph(), prepared_.bounds(), topology_, rank, weights_->layout.contents());
    for (int i = 0; i < graph().parameters.size(); ++i) {
      const Slot& wanted = needed.slots()[i];
      const Slot& stored = weights_->layout.slots()[i];
      if (stored.sizes == wanted.sizes && stored.offsets == wanted.offsets) continue;
      if (rules_ == nullptr && stored.sizes == stored.global) continue;
      fail("tgraph::bind: the weights do not hold the piece of ", path_text(graph().parameters[i].path),
           " that rank ", rank,
           " has in this model, mesh and ZeRO stage. Make them with tgraph::weights_for.");
    }
  }

  std::shared_ptr<const WeightStore> weights_;
  Communicator* ranks_;
  std::unique_ptr<Rules> rules_;
  TeamExecutor executor_;
  Engine engine_;
  Topology topology_;
  GlobalSizes fixed_;
  Preparation prepared_;
  Interpreter interpreter_;
  Memory arena_;
  KernelStates states_;
  InputSizes sizes_;
  Carried carried_;
  GlobalSizes resolved_for_;
  std::optional<Updater> updater_;
  std::optional<Buckets> buckets_;
  std::optional<DeviceRun> on_device_;
  RandomState random_;
};

/// Every Runner is one.
inline Bound& as_bound(Runner& runner) { return static_cast<Bound&>(runner); }

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)

TGRAPH_ENTRY std::unique_ptr<Runner> bind_graph(const Graph& graph, GraphKernels kernels,
                                                std::shared_ptr<const WeightStore> weights,
                                                const Options& options, const Optimizer* optimizer) {
  Options settled = options;
  const Graph varied = arranged(varied_as(graph, *weights, options), settled, weights.get());
  return std::make_unique<Bound>(varied, kernels, std::move(weights), settled, optimizer);
}

TGRAPH_ENTRY std::shared_ptr<WeightStore> make_weights(Graph graph, const Options& given) {
  Makeup makeup;
  Options options = given;
  graph = arranged(varied_by(std::move(graph), given, makeup), options, nullptr, true);
  makeup.stages.assign(graph.pipeline.layers.begin(), graph.pipeline.layers.end());
  for (const Argument& parameter : graph.parameters) makeup.residences.add(parameter.residence);
  const Topology topology(graph, options.mesh, ranks_of(options));
  GlobalSizes sizes = sizes_of_launch(graph, topology);
  place_for_launch(graph, sizes, topology, options);
  place_parameters_on_stages(graph);
  // The rest of a total depends on what is bound to them.
  if (const Index total = options.total_budget.limit(Budget().limit(0));
      total > 0 && options.total_budget.is_set()) {
    const Index bytes =
        ParameterLayout(graph, sizes, topology, rank_of(options), weight_contents(graph, options.dtype))
            .bytes();
    run_together(options.communicator, [&] {
      if (bytes > total)
        fail("tgraph::weights_for: the weights alone take ", bytes_text(bytes), ", and total_budget is ",
             bytes_text(total), ". tgraph::plan_for tells the least that would do.");
    });
  }
  auto weights = std::make_shared<WeightStore>(graph, sizes, topology, rank_of(options), options.dtype,
                                               options.accelerator, options.memory);
  weights->makeup = std::move(makeup);
  for (const auto& blocks : weights->blocks) {
    if (blocks) blocks->run = cpu::run_alone<>;
  }
  start_adapters(graph, *weights, options.seed);
  return weights;
}

TGRAPH_ENTRY Plan plan_without_ranks(const Graph& recorded, GraphKernels kernels, const Options& given,
                                     const Optimizer* optimizer) {
  Makeup makeup;
  Options options = given;
  Graph graph = varied_by(recorded, options, makeup);
  std::optional<Rules> rules;
  if (optimizer != nullptr) rules.emplace(*optimizer);
  if (given.mesh.is_auto() && !has_axis(graph, "auto")) {
    const Index ranks = given.mesh.axes().at("auto");
    options.mesh = MeshSearch(graph, kernels, given, rules ? &*rules : nullptr)
                       .run(ranks == 0 ? ranks_of(given) : ranks);
  }
  graph = arranged(std::move(graph), options);
  const Topology topology = topology_alone(graph, options.mesh);
  const Target target =
      target_for(sizes_of_launch(graph, topology), topology, kernels, threads_for(options), options);
  return Preparation(graph, target, topology, options, options.dtype, rules ? &*rules : nullptr).plan();
}

// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
