// A graph bound to sizes, a mesh and a budget: all of a program that does not depend on its types.
#pragma once

#include <tgraph/runtime/interpreter.hpp>
#include <tgraph/runtime/prepare.hpp>

namespace tgraph::detail {

inline int rank_of(const Options& options) { return options.communicator ? options.communicator->rank() : 0; }
inline int ranks_of(const Options& options) {
  return options.communicator ? options.communicator->size() : 1;
}

inline int threads_for(const Options& options) {
  if (options.threads < 0) fail("tgraph::bind: threads is ", options.threads, "; it must not be negative.");
  if (options.threads > 0) return options.threads;
  return std::max(
      1, available_threads() / (options.communicator ? options.communicator->ranks_in_process() : 1));
}

class Bound {
 public:
  /// `graph` is as it was recorded. `slots` is the optimizer's, or `none` for a program that does not train.
  Bound(const Graph& graph, Kernels kernels, std::shared_ptr<const WeightStore> weights,
        const Options& options, int slots = none)
      : weights_(std::move(weights)),
        executor_(threads_for(options)),
        topology_(graph, options.mesh, ranks_of(options)),
        prepared_(graph, kernels, topology_, fixed_sizes(graph), options,
                  connect(graph, options.communicator), slots),
        interpreter_(prepared_.lowered(),
                     {*weights_, topology_, options.communicator, executor_, options.seed}),
        sizes_(this->graph(), fixed_sizes(graph), prepared_.bounds(), options.sizes, topology_,
               options.communicator) {
    Verdict verdict;
    verdict.start(options.communicator);
    verdict.attempt([&] {
      check_pieces(graph, rank_of(options), slots != none);
      if (slots != none) updater_.emplace(this->graph(), *weights_, slots, options.clip, options.no_decay);
    });
    verdict.reach();
  }

  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;
  ~Bound() = default;

  [[nodiscard]] const Plan& plan() const { return prepared_.plan(); }
  [[nodiscard]] const Graph& graph() const { return prepared_.lowered().graph(); }
  [[nodiscard]] const std::string& explanation() const { return prepared_.explanation(); }
  [[nodiscard]] RawView result(int number) const { return interpreter_.result(number); }

  void run(std::span<const RawView> inputs, AnyRule rule = {}) {
    const Memory& arena = interpreter_.arena();
    for (const RawView& input : inputs) {
      if (std::less{}(input.data, arena.data()) || !std::less{}(input.data, arena.data() + arena.size()))
        continue;
      fail("tgraph: input ", &input - inputs.data(),
           " is a result of the same program, which this run overwrites. Copy it to a Tensor.");
    }
    interpreter_.run(sizes_.of(inputs), {inputs, updater_ ? &*updater_ : nullptr, rule, step_});
    ++step_;
  }

 private:
  /// Returns the number of threads to plan for. Scratch depends on it, and ranks whose plans differed
  /// could wait for each other forever.
  int connect(const Graph& graph, Communicator* ranks) const {
    int workers = executor_.workers();
    if (ranks == nullptr) return workers;
    for (int axis = 0; axis < graph.axes.size(); ++axis) ranks->prepare(group_along(topology_, axis));
    ranks->all_reduce({1, ranks->size()}, &workers, 1, DType::i32, Reduction::max);
    return workers;
  }

  [[nodiscard]] GlobalSizes fixed_sizes(const Graph& graph) const {
    GlobalSizes sizes = sizes_of_launch(graph, topology_);
    for (int i = 0; i < graph.parameters.size(); ++i) {
      const Shape& shape = graph.parameters[i].shape;
      for (int p = 0; p < shape.size(); ++p)
        sizes.set(graph, shape[p], weights_->layout.slots()[i].global[p]);
    }
    return sizes;
  }

  // A program can read its piece of whole weights, but a trainer would leave the rest of them stale.
  void check_pieces(const Graph& graph, int rank, bool trains) const {
    const ParameterLayout needed(graph, prepared_.bounds(), topology_, rank);
    for (int i = 0; i < graph.parameters.size(); ++i) {
      const Slot& wanted = needed.slots()[i];
      const Slot& stored = weights_->layout.slots()[i];
      if (stored.sizes == wanted.sizes && stored.offsets == wanted.offsets) continue;
      if (!trains && stored.sizes == stored.global) continue;
      fail("tgraph::bind: the weights do not hold the piece of ", path_text(graph.parameters[i].path),
           " that rank ", rank, " has in this model and mesh. Make them with tgraph::weights_for.");
    }
  }

  std::shared_ptr<const WeightStore> weights_;
  TeamExecutor executor_;
  Topology topology_;
  Preparation prepared_;
  Interpreter interpreter_;
  InputSizes sizes_;
  std::optional<Updater> updater_;
  Index step_ = 1;
};

}  // namespace tgraph::detail
