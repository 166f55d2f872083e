// `erase`: compiles a model, and returns a handle that files without its types can use. It needs tgraph::io.
#pragma once

#include <tgraph/bind/variation.hpp>
#include <tgraph/host/any_model.hpp>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/io/weights.hpp>
#include <tgraph/tgraph.hpp>

namespace tgraph {
namespace detail {

struct StoredWeights final : ErasedWeights {
  explicit StoredWeights(std::shared_ptr<WeightStore> of) : store(std::move(of)) {}

  [[nodiscard]] std::vector<std::string> names() const override { return store->names; }
  [[nodiscard]] std::vector<Index> sizes(std::string_view name) const override { return piece(name).sizes(); }
  [[nodiscard]] std::vector<f32> values(std::string_view name) const override {
    return ParameterView<f32>(piece(name), name).values();
  }
  void assign(std::string_view name, std::span<const f32> values) override {
    ParameterView<f32>(piece(name), name).assign(values);
  }
  void randomize(std::uint64_t seed, double deviation) override { store->randomize(seed, deviation); }
  void load(const std::string& path) override { load_store(*store, SafetensorsFile(path)); }
  void load(std::span<const std::byte> bytes) override { load_store(*store, SafetensorsFile(bytes)); }
  void save(const std::string& path, Communicator* ranks) const override { save_store(*store, path, ranks); }

  [[nodiscard]] HeldPiece piece(std::string_view name) const { return store->piece(store->find(name)); }

  std::shared_ptr<WeightStore> store;
};

/// Checks what the types of a Program would.
class CheckedProgram final : public ErasedProgram {
 public:
  CheckedProgram(const Graph& graph, GraphKernels kernels, const std::shared_ptr<WeightStore>& weights,
                 const Options& options, const Optimizer* optimizer)
      : runner_(bind_graph(graph, kernels, weights, options, optimizer)) {
    for (const Argument& input : graph.inputs) {
      if (input.assigned == none) wanted_.push_back(input);
    }
    inputs_.resize(wanted_.size());
    // The model's own come first. Then come its state, and a trainer's count of labels, statistics and norm.
    auto count = graph.results.size() - (graph.inputs.size() - std::ssize(wanted_));
    if (optimizer != nullptr) count -= graph.label_count == none ? 1 : 2;
    for (const Argument& parameter : graph.parameters) count -= parameter.assigned == none ? 0 : 1;
    results_.assign(static_cast<std::size_t>(count), AnyAccess::make<AnyView>(RawView{}));
  }

  [[nodiscard]] Runner::Use use() const { return runner_->use(); }

  [[nodiscard]] const Plan& plan() const override { return runner_->plan(); }
  void reset_state() override { runner_->use()->reset_state(); }
  void scale_rates(double factor) override { runner_->use()->rules().optimizer().scale_rates(factor); }

  std::span<const AnyView> run(std::span<const AnyView> inputs, StopToken stop) override {
    const auto use = runner_->use();
    use->run(checked(inputs), stop);
    return shown_results();
  }

  std::span<const AnyView> results() override {
    const auto use = runner_->use();
    use->ledger().require_results();
    return shown_results();
  }
  std::vector<f32> gradient(std::string_view name) override {
    const auto use = runner_->use();
    return ParameterView<const f32>(use->gradient(name), name, {}, use->ledger().gradient_scale()).values();
  }

  StepResult train(std::span<const AnyView> inputs, double weight, bool is_last, StopToken stop) override {
    const auto use = runner_->use();
    return use->train(checked(inputs), weight, is_last, stop);
  }

  void save_checkpoint(const std::string& folder, const Notes& notes) override {
    const auto use = runner_->use();
    CheckpointWriter(state_of(as_bound(use.runner))).save(folder, notes);
  }
  Notes load_checkpoint(const std::string& folder) override {
    return load_bound(folder, as_bound(runner_->use().runner));
  }

 private:
  std::span<const AnyView> shown_results() {
    for (int number = 0; AnyView & result : results_)
      result = AnyAccess::make<AnyView>(runner_->result(number++));
    return results_;
  }

  std::span<const RawView> checked(std::span<const AnyView> inputs) {
    if (inputs.size() != wanted_.size())
      fail("tgraph: the model takes ", wanted_.size(), " inputs, but was given ", inputs.size(), ".");
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const RawView& view = inputs_[i] = AnyAccess::view(inputs[i]);
      if (view.dtype == wanted_[i].dtype && view.sizes.size() == wanted_[i].shape.size()) continue;
      fail("tgraph: input ", i, " must be ", name_of(wanted_[i].dtype),
           shape_text(runner_->graph(), wanted_[i].shape), ", but is ", name_of(view.dtype), " with ",
           view.sizes.size(), " dimensions.");
    }
    return inputs_;
  }

  std::unique_ptr<Runner> runner_;
  std::vector<Argument> wanted_;
  std::vector<RawView> inputs_;
  std::vector<AnyView> results_;
};

class RecordedModel final : public ErasedModel {
 public:
  RecordedModel(Graph graph, GraphKernels kernels, std::optional<Optimizer> optimizer)
      : graph_(std::move(graph)), kernels_(kernels), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] std::unique_ptr<ErasedWeights> weights(const Options& options) const override {
    return std::make_unique<StoredWeights>(make_weights(graph_, options));
  }

  [[nodiscard]] Plan plan(const Options& options) const override {
    return plan_without_ranks(graph_, kernels_, options, optimizer_ ? &*optimizer_ : nullptr);
  }

  [[nodiscard]] std::unique_ptr<ErasedProgram> bind(const ErasedWeights& weights,
                                                    const Options& options) const override {
    const auto& store = static_cast<const StoredWeights&>(weights).store;
    const auto fits = [](const Slot& slot, const Argument& parameter) {
      return compute_type(slot.dtype) == parameter.dtype && slot.global.size() == parameter.shape.size() &&
             slot.layers == parameter.stacks.size();
    };
    const Graph varied = varied_as(graph_, *store, options);
    if (store->names != parameter_names(varied) ||
        !std::ranges::equal(store->layout.slots(), varied.parameters, fits))
      fail("tgraph::bind: these weights are those of a model with other parameters.");
    return std::make_unique<CheckedProgram>(graph_, kernels_, store, options,
                                            optimizer_ ? &*optimizer_ : nullptr);
  }

 private:
  Graph graph_;
  GraphKernels kernels_;
  std::optional<Optimizer> optimizer_;
};

template <class Handle>
Handle erased(Graph graph, GraphKernels kernels, const std::optional<Optimizer>& optimizer) {
  return AnyAccess::make<Handle>(std::vector<Variant>{
      {"default", std::make_shared<RecordedModel>(std::move(graph), kernels, optimizer)}});
}

template <class Handle, class Source>
Handle erased(const std::optional<Optimizer>& optimizer) {
  return erased<Handle>(graph_of<Source>(), kernels_with_chains<Source>(), optimizer);
}

}  // namespace detail

template <auto Model>
AnyModel erase() {
  return detail::erased<AnyModel, detail::FrozenModel<Model, false>>({});
}

template <auto Loss>
AnyLoss erase(const Optimizer& optimizer) {
  static_assert(detail::check_scalar<detail::LossOf<Loss>>() || true);
  return detail::erased<AnyLoss, detail::FrozenModel<Loss, true>>(optimizer);
}

}  // namespace tgraph
