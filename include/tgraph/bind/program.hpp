// `bind`, and what it returns: a Program that evaluates a model, or a Trainer that steps an optimizer.
#pragma once

#include <tgraph/bind/results.hpp>
#include <tgraph/record/compiled.hpp>
#include <tgraph/record/stage_table.hpp>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {
namespace detail {

template <auto Model>
using WeightsOf = Weights<typename Signature<Model>::Parameters>;

template <auto Model, bool Trains>
class BoundModel {
 public:
  BoundModel(BoundModel&&) noexcept = default;
  BoundModel& operator=(BoundModel&&) noexcept = default;
  ~BoundModel() = default;

  // Here and below, a program that is about to end returns copies.
  [[nodiscard]] const Plan& plan() const& { return runner().plan(); }
  [[nodiscard]] Plan plan() && { return runner().plan(); }

  /// The loops, their dimensions and chunk sizes, what is made again, the peak before and after, and the
  /// estimated extra work, for people to read. Its nodes are those of `text()`.
  [[nodiscard]] const std::string& explain() const& { return runner().explanation(); }
  [[nodiscard]] std::string explain() && { return runner().explanation(); }

  /// The graph as it runs, with its chunk loops and recomputation.
  [[nodiscard]] std::string text() const { return to_text(runner().graph()); }

  /// Sets the model's state to zeros, and drops that of custom kernels, which the next run makes anew.
  void reset_state() { use()->reset_state(); }

  /// Times each kernel of the runs between these two calls, which then allocate. Both are collective.
  void start_profile() { use()->start_profile(); }
  Profile stop_profile() { return use()->stop_profile(); }

 protected:
  using Source = FrozenModel<Model, Trains>;

  BoundModel(std::shared_ptr<const WeightStore> weights, const Options& options, const Optimizer* optimizer)
      : runner_(bind_graph(graph_of<Source>(), kernels_with_chains<Source>(), std::move(weights), options,
                           optimizer)) {}

  template <class... Views>
  static std::array<RawView, sizeof...(Views)> raw_views(const Views&... inputs) {
    return {raw_view(inputs)...};
  }

  [[nodiscard]] Runner& runner() const { return present(runner_, "program"); }
  [[nodiscard]] Runner::Use use() const { return runner().use(); }

  [[nodiscard]] std::shared_ptr<const void> owner() const { return runner_; }

  template <bool Owns>
  [[nodiscard]] auto last_results() const {
    int number = 0;
    return results_as<Owns, typename Signature<Model>::Result>(runner_, number);
  }

 private:
  friend struct BoundAccess;
  std::shared_ptr<Runner> runner_;  // with the views of its masters
};

struct BoundAccess {
  static Runner& of(auto& program) { return program.runner(); }
  static Runner::Use use(auto& program) { return program.use(); }
};

/// As `last = raw_view(input)`, which would be a fair part of a small model's call.
template <class T, class... Ds>
void show(RawView& last, const TensorView<const T, Ds...>& input) {
  bool is_alike = last.data != nullptr;
  for (int p = 0; const Index size : input.sizes()) is_alike = is_alike && last.sizes[p++] == size;
  if (!is_alike) last = raw_view(input);
  last.data = reinterpret_cast<std::byte*>(const_cast<T*>(input.values().data()));
}

}  // namespace detail

template <auto Model, class Inputs = typename detail::Signature<Model>::Inputs>
class Program;

/// One thread at a time may call it. Programs that share weights may run at once.
template <auto Model, class... Inputs>
class Program<Model, std::tuple<Inputs...>> : public detail::BoundModel<Model, false> {
 public:
  Program(const detail::WeightsOf<Model>& weights, const Options& options)
      : Program::BoundModel(detail::WeightAccess::store(weights), options, nullptr) {}

  explicit Program(const Options& options)
    requires std::same_as<typename detail::Signature<Model>::Parameters, detail::NoParameters>
      : Program::BoundModel(std::make_shared<detail::WeightStore>(), options, nullptr) {}

  /// Returns a TensorView, or a tuple of them, which is valid until the next call. Every rank takes the
  /// whole of the inputs, and gets the whole of the results.
  auto operator()(typename detail::TensorsOf<Inputs>::View... inputs, StopToken stop = {}) & {
    return run<false>(inputs..., stop);
  }

  /// A program that is about to end, as in `bind<model>(weights)(x)`, returns Tensors.
  auto operator()(typename detail::TensorsOf<Inputs>::View... inputs, StopToken stop = {}) && {
    return run<true>(inputs..., stop);
  }

 private:
  template <bool Owns>
  auto run(typename detail::TensorsOf<Inputs>::View... inputs, StopToken stop) {
    const auto use = this->use();
    [[maybe_unused]] auto* next = inputs_.data();
    (detail::show(*next++, inputs), ...);
    use->run(inputs_, stop);
    return this->template last_results<Owns>();
  }

  std::array<detail::RawView, sizeof...(Inputs)> inputs_ = {};
};

template <auto Loss, class Inputs = typename detail::Signature<Loss>::Inputs>
class Trainer;

template <auto Loss, class... Inputs>
class Trainer<Loss, std::tuple<Inputs...>> : public detail::BoundModel<Loss, true> {
  static_assert(detail::check_scalar<detail::LossOf<Loss>>() || true);

 public:
  Trainer(detail::WeightsOf<Loss>& weights, const Optimizer& optimizer, const Options& options)
      : Trainer::BoundModel(detail::WeightAccess::store(weights), options, &optimizer) {}

  /// Computes the loss and its gradients, and updates the weights. After an Error they are unchanged, and
  /// what `accumulate` had gathered is dropped.
  StepResult step(typename detail::TensorsOf<Inputs>::View... inputs, double weight = 1,
                  StopToken stop = {}) {
    return this->use()->train(this->raw_views(inputs...), weight, true, stop);
  }
  StepResult step(typename detail::TensorsOf<Inputs>::View... inputs, StopToken stop) {
    return step(inputs..., 1, stop);
  }

  /// Adds a micro-batch to the next `step`, whose loss and gradient are then the means over all its batches,
  /// by their weights. One of weight 0, or with no labels, counts for nothing. Returns this one's loss.
  double accumulate(typename detail::TensorsOf<Inputs>::View... inputs, double weight = 1,
                    StopToken stop = {}) {
    return this->use()->train(this->raw_views(inputs...), weight, false, stop).loss;
  }

  /// All that the function returned for the last batch, the loss first, as a Program gives it. It is valid
  /// until the next batch.
  [[nodiscard]] auto results() & {
    const auto use = this->use();
    use->ledger().require_results();
    return this->template last_results<false>();
  }

  /// That of the last step, before clipping. It is valid until the next batch.
  template <Element T = f32>
  [[nodiscard]] ParameterView<const T> gradient(std::string_view name) {
    const auto use = this->use();
    return {use->gradient(name), name, this->owner(), use->ledger().gradient_scale()};
  }

  /// The settings of its rules may change between steps, on all ranks alike.
  Optimizer& optimizer() & { return this->use()->rules().optimizer(); }

  /// The values that the optimizer updates: the f32 master of a 16-bit weight, and otherwise the weight. A
  /// master counts for as long as it rounds to its weight, so set the weight first.
  template <Element T = f32>
  [[nodiscard]] ParameterView<T> master(std::string_view name) {
    const auto use = this->use();
    return {use->master(name), name, this->owner()};
  }

  /// What the loss is multiplied by, so that small gradients survive in f16. Otherwise 1.
  [[nodiscard]] double loss_scale() const { return this->use()->loss_scale(); }
};

/// Zero weights, of which each rank stores only the pieces that `Model`'s annotations give it on the mesh.
/// It reads the options' sizes, mesh, communicator, dtype and ZeRO stage.
template <auto Model>
detail::WeightsOf<Model> weights_for(const Options& options) {
  using namespace detail;
  return WeightAccess::make<WeightsOf<Model>>(make_weights(graph_of<FrozenModel<Model, false>>(), options));
}

/// The plan that `bind` would make on the options' mesh, however large, with no weights, memory or ranks.
/// The options' sizes must include those of the parameters. If the mesh is `auto`, it searches for the best
/// one.
template <auto Model>
Plan plan_for(const Options& options) {
  using Source = detail::FrozenModel<Model, false>;
  return plan_without_ranks(detail::graph_of<Source>(), detail::kernels_with_chains<Source>(), options,
                            nullptr);
}

template <auto Loss>
Plan plan_for(const Optimizer& optimizer, const Options& options) {
  using Source = detail::FrozenModel<Loss, true>;
  return plan_without_ranks(detail::graph_of<Source>(), detail::kernels_with_chains<Source>(), options,
                            &optimizer);
}

/// Plans a model for the given sizes, mesh and budget, and takes all the memory that it will use.
template <auto Model>
Program<Model> bind(const std::same_as<detail::WeightsOf<Model>> auto& weights, const Options& options = {}) {
  return {weights, options};
}

/// For a model with no parameters.
template <auto Model>
Program<Model> bind(const Options& options = {}) {
  return Program<Model>(options);
}

/// Plans the training of `weights` on a loss function.
template <auto Loss>
Trainer<Loss> bind(detail::WeightsOf<Loss>& weights, const Optimizer& optimizer,
                   const Options& options = {}) {
  return {weights, optimizer, options};
}

}  // namespace tgraph

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/bind/bound.hpp>
#endif
