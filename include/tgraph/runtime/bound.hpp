// A graph bound to sizes, a mesh and a budget: all of a program that does not depend on its types.
#pragma once

#include <tgraph/flow/forced.hpp>
#include <tgraph/graph/verify.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/runtime/interpreter.hpp>
#include <tgraph/runtime/options.hpp>
#include <tgraph/runtime/report.hpp>

namespace tgraph::detail {

class Bound {
 public:
  /// `slots` is the optimizer's, or `none` for a program that does not train.
  Bound(Graph graph, Kernels kernels, std::shared_ptr<const WeightStore> weights, const Options& options,
        int slots = none)
      : weights_(std::move(weights)), executor_(threads_for(options)) {
    Communicator* ranks = options.communicator;
    around_ = {
        .inputs = {},
        .weights = weights_.get(),
        .rule = {},
        .communicator = ranks,
        .executor = &executor_,
        .mesh = position_in_mesh(graph, options.mesh, ranks ? ranks->rank() : 0, ranks ? ranks->size() : 1),
        .seed = options.seed};
    apply_settings(graph, options.settings);
    fold(graph, around_.mesh, slots != none);

    Target target{bounds_of(graph, options.sizes), around_.mesh, kernels, executor_.workers()};
    std::ranges::fill(target.mesh.coordinate, 0);
    if (ranks != nullptr) {
      for (int axis = 0; axis < graph.axes.size(); ++axis) ranks->prepare(group_along(around_.mesh, axis));
      // Scratch depends on the threads, and ranks whose plans differed could wait for each other forever.
      ranks->all_reduce({1, ranks->size()}, &target.workers, 1, DType::i32, Reduction::max);
    }
    const Lowered plain(graph, target);
    plan_.unchunked_activation_bytes = unchunked_bytes(plain);
    if (!graph.regions.empty()) {
      apply_forced_regions(graph, target.sizes);
      fold(graph, around_.mesh, slots != none);
    }
    const Lowered by_hand(std::move(graph), target);
    const Lowered chosen = Planner(by_hand).within(options.budget.limit(plan_.unchunked_activation_bytes));
    verify(chosen.graph());

    if (slots != none)
      around_.updater = &updater_.emplace(plain.graph(), *weights_, slots, options.clip, options.no_decay);
    interpreter_.emplace(chosen);
    bounds_ = target.sizes;
    bounds_.extend(this->graph());
    sizes_ = bounds_;
    for (const Size& size : options.sizes) {
      const Table<DimRecord>& dims = this->graph().dims;
      const auto* found = std::ranges::find(dims, size.name, &DimRecord::name);
      if (found != dims.end()) given_.add(static_cast<Id>(found - dims.begin()));
    }
    plan_.activation_bytes = interpreter_->arena().size();
    plan_.state_bytes = weights_->bytes() + (updater_ ? updater_->bytes() : 0);
    plan_.collectives = collectives_of(chosen, around_.updater);
    plan_.extra_work = plain.seconds() > 0 ? std::max(chosen.seconds() / plain.seconds() - 1, 0.0) : 0;
    plan_.summary = summary_of(plan_, chosen);
    explanation_ = explanation_of(plan_, plain, chosen);
  }

  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;
  ~Bound() = default;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Graph& graph() const { return interpreter_->graph(); }
  [[nodiscard]] const std::string& explanation() const { return explanation_; }
  [[nodiscard]] RawView result(int number) const { return interpreter_->result(number); }

  void run(std::span<const RawView> inputs, AnyRule rule = {}) {
    take_sizes(inputs);
    around_.inputs = inputs;
    around_.rule = rule;
    interpreter_->run(sizes_, around_);
    ++around_.step;
  }

 private:
  static int threads_for(const Options& options) {
    if (options.threads < 0) fail("tgraph::bind: threads is ", options.threads, "; it must not be negative.");
    if (options.threads > 0) return options.threads;
    return available_threads() / (options.communicator ? options.communicator->ranks_in_process() : 1);
  }

  static void set_shape(GlobalSizes& sizes, const Graph& graph, const Shape& shape, const Extents& extents) {
    for (int p = 0; p < shape.size(); ++p) sizes.set(graph, shape[p], extents[p]);
  }

  void set_from_weights(GlobalSizes& sizes, const Graph& graph) const {
    for (int i = 0; i < graph.parameters.size(); ++i) {
      set_shape(sizes, graph, graph.parameters[i].shape, weights_->layout.slots()[i].sizes);
    }
  }

  [[nodiscard]] GlobalSizes bounds_of(const Graph& graph, const Sizes& given) const {
    GlobalSizes sizes;
    sizes.reset(graph);
    sizes.set(graph, given);
    set_from_weights(sizes, graph);
    sizes.solve(graph);
    for (Id dim = 0; dim < graph.dims.size(); ++dim) sizes.require(graph, dim);
    return sizes;
  }

  // What the inputs and the weights leave open is as bind was told, and the rest follows from that.
  void take_sizes(std::span<const RawView> inputs) {
    const Graph& graph = this->graph();
    const Memory& arena = interpreter_->arena();
    sizes_.reset(graph);
    set_from_weights(sizes_, graph);
    for (int i = 0; i < graph.inputs.size(); ++i) {
      const RawView& input = inputs[static_cast<std::size_t>(i)];
      set_shape(sizes_, graph, graph.inputs[i].shape, input.sizes);
      if (std::greater_equal{}(input.data, arena.data()) &&
          std::less{}(input.data, arena.data() + arena.size())) {
        fail("tgraph: input ", i,
             " is a result of the same program, which this run overwrites. Copy it to a Tensor.");
      }
    }
    sizes_.solve(graph);
    for (const Id dim : given_) {
      if (sizes_.of(graph, dim) != 0) continue;
      sizes_.set(graph, dim, bounds_.of(graph, dim));
      sizes_.solve(graph);
    }
    for (Id dim = 0; dim < graph.dims.size(); ++dim) {
      if (sizes_.of(graph, dim) <= bounds_.of(graph, dim)) continue;
      fail("tgraph: ", graph.dims[dim].name, " has the size ", sizes_.of(graph, dim),
           ", but the program was bound for at most ", bounds_.of(graph, dim), ".");
    }
  }

  std::shared_ptr<const WeightStore> weights_;
  TeamExecutor executor_;
  Surroundings around_;
  std::optional<Updater> updater_;
  std::optional<Interpreter> interpreter_;
  GlobalSizes bounds_;
  Table<Id> given_;    // the dimensions that the options gave sizes, in their order
  GlobalSizes sizes_;  // of the current run
  Plan plan_;
  std::string explanation_;
};

}  // namespace tgraph::detail
