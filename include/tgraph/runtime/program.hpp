// `bind`, and what it returns: a Program that evaluates a model, or a Trainer that steps an optimizer.
#pragma once

#include <tgraph/runtime/bound.hpp>
#include <tgraph/runtime/compiled.hpp>
#include <tgraph/runtime/tensor.hpp>

namespace tgraph {
namespace detail {

template <auto Model>
using WeightsOf = Weights<typename Signature<Model>::Parameters>;

template <auto Model, bool Trains>
class BoundModel {
 public:
  [[nodiscard]] const Plan& plan() const { return bound_->plan(); }

  /// The loops, their dimensions and chunk sizes, what is made again, the peak before and after, and the
  /// estimated extra work, for people to read. Its nodes are those of `text()`.
  [[nodiscard]] const std::string& explain() const { return bound_->explanation(); }

  /// The graph as it runs, with its chunk loops and recomputation.
  [[nodiscard]] std::string text() const { return to_text(bound_->graph()); }

 protected:
  using Source = FrozenModel<Model, Trains>;

  BoundModel(std::shared_ptr<const WeightStore> weights, const Options& options, int slots)
      : bound_(std::make_unique<Bound>(Source::graph.thaw(), KernelTable<Source>::kernels(),
                                       std::move(weights), options, slots)) {}

  template <class... Views>
  void run(AnyRule rule, const Views&... inputs) {
    bound_->run(std::array<RawView, sizeof...(Views)>{raw_view(inputs)...}, rule);
  }

  std::unique_ptr<Bound> bound_;
};

template <class V>
auto results_as(const Bound& bound, std::type_identity<V> /*result*/) {
  return TensorsOf<V>::view(bound.result(0));
}

template <class... Vs>
auto results_as(const Bound& bound, std::type_identity<std::tuple<Vs...>> /*results*/) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return std::tuple{TensorsOf<Vs>::view(bound.result(I))...};
  }(std::make_integer_sequence<int, sizeof...(Vs)>{});
}

}  // namespace detail

template <auto Model, class Inputs = typename detail::Signature<Model>::Inputs>
class Program;

/// One thread at a time may call it. Programs that share weights may run at once.
template <auto Model, class... Inputs>
class Program<Model, std::tuple<Inputs...>> : public detail::BoundModel<Model, false> {
 public:
  Program(const detail::WeightsOf<Model>& weights, const Options& options)
      : Program::BoundModel(detail::WeightAccess::store(weights), options, detail::none) {}

  explicit Program(const Options& options)
    requires std::same_as<typename detail::Signature<Model>::Parameters, detail::NoParameters>
      : Program::BoundModel(std::make_shared<detail::WeightStore>(), options, detail::none) {}

  /// Returns a TensorView, or a tuple of them, which is valid until the next call. Every rank takes the
  /// whole of the inputs, and gets the whole of the results.
  auto operator()(typename detail::TensorsOf<Inputs>::View... inputs) {
    this->run({}, inputs...);
    return results_as(*this->bound_, std::type_identity<typename detail::Signature<Model>::Result>{});
  }
};

struct StepResult {
  double loss = 0;       // before the update
  double grad_norm = 0;  // before clipping
};

template <auto Loss, UpdateRule Rule, class Inputs = typename detail::Signature<Loss>::Inputs>
class Trainer;

template <auto Loss, UpdateRule Rule, class... Inputs>
class Trainer<Loss, Rule, std::tuple<Inputs...>> : public detail::BoundModel<Loss, true> {
  using Result = typename detail::Signature<Loss>::Result;
  // After the error, a scalar stands in, so that `step` adds no other.
  using Scalar = std::conditional_t<detail::check_scalar<Result>(), Result, Value<f32>>;

 public:
  Trainer(detail::WeightsOf<Loss>& weights, const Rule& rule, const Options& options)
      : Trainer::BoundModel((rule.validate(), detail::WeightAccess::store(weights)), options, Rule::slots),
        rule_(rule) {}

  /// Computes the loss and its gradients, and updates the weights. After an Error, they are unchanged.
  StepResult step(typename detail::TensorsOf<Inputs>::View... inputs) {
    rule_.validate();
    this->run({&rule_, &detail::sweep_with<Rule>}, inputs...);
    const detail::Bound& bound = *this->bound_;
    return {detail::TensorsOf<Scalar>::view(bound.result(0))(),
            std::sqrt(detail::TensorsOf<Value<f64>>::view(bound.result(1))())};
  }

  /// Its settings may change between steps, as a schedule changes the rate.
  Rule& optimizer() { return rule_; }

 private:
  Rule rule_;
};

/// Zero weights, of which each rank stores only the pieces that `Model`'s annotations give it on the mesh.
/// It reads the options' sizes, mesh and communicator.
template <auto Model>
detail::WeightsOf<Model> weights_for(const Options& options) {
  using namespace detail;
  const Graph graph = FrozenModel<Model, false>::graph.thaw();
  const Topology topology(graph, options.mesh, ranks_of(options));
  return WeightAccess::make<WeightsOf<Model>>(std::make_shared<WeightStore>(
      graph, sizes_of_launch(graph, topology), options.sizes, topology, rank_of(options)));
}

namespace detail {

template <class Source>
Plan plan_without_ranks(const Options& options, int slots) {
  const Graph graph = Source::graph.thaw();
  Index ranks = 1;
  for (int axis = 0; !graph.axes.empty() && axis < graph.meshes[0].axes.size(); ++axis) {
    const auto size = options.mesh.axes().find(std::string(graph.axes[axis]));
    if (size != options.mesh.axes().end()) ranks *= size->second;
  }
  const Topology topology(graph, options.mesh, static_cast<int>(ranks));
  return Preparation(graph, KernelTable<Source>::kernels(), topology, sizes_of_launch(graph, topology),
                     options, threads_for(options), slots)
      .plan();
}

}  // namespace detail

/// The plan that `bind` would make on the options' mesh, however large, with no weights, memory or ranks.
/// The options' sizes must include those of the parameters.
template <auto Model>
Plan plan_for(const Options& options) {
  return detail::plan_without_ranks<detail::FrozenModel<Model, false>>(options, detail::none);
}

template <auto Loss, UpdateRule Rule>
Plan plan_for(const Rule& /*optimizer*/, const Options& options) {
  return detail::plan_without_ranks<detail::FrozenModel<Loss, true>>(options, Rule::slots);
}

/// Plans a model for the given sizes, mesh and budget, and takes all the memory that it will use.
template <auto Model>
Program<Model> bind(const detail::WeightsOf<Model>& weights, const Options& options = {}) {
  return {weights, options};
}

/// For a model with no parameters.
template <auto Model>
Program<Model> bind(const Options& options = {}) {
  return Program<Model>(options);
}

/// Plans the training of `weights` on a loss function.
template <auto Loss, UpdateRule Rule>
Trainer<Loss, Rule> bind(detail::WeightsOf<Loss>& weights, const Rule& optimizer,
                         const Options& options = {}) {
  return {weights, optimizer, options};
}

}  // namespace tgraph
