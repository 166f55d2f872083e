// An imported model behind the handles of a typed one. It is imported anew for each launch's sizes.
#pragma once

#include <mutex>
#include <tgraph/onnx/import.hpp>
#include <tgraph/shard/mesh_choice.hpp>

namespace tgraph::detail::onnx {

/// Adds the constants to the user's inputs, and gives inputs and results the file's shapes.
class ImportedProgram final : public ErasedProgram {
 public:
  ImportedProgram(std::shared_ptr<const Imported> imported, std::unique_ptr<ErasedProgram> inner)
      : imported_(std::move(imported)), inner_(std::move(inner)) {
    const Graph& graph = imported_->graph;
    const int given = graph.inputs.size() - static_cast<int>(imported_->constants.size());
    for (int i = 0; i < graph.inputs.size(); ++i) {
      const std::byte* data =
          i < given ? nullptr : imported_->constants[static_cast<std::size_t>(i - given)].bytes.data();
      inputs_.push_back(AnyAccess::make<AnyView>(view_of(graph, i, data)));
    }
    results_.reserve(imported_->results.size());
  }

  [[nodiscard]] CheckedProgram& inner() const { return static_cast<CheckedProgram&>(*inner_); }

  [[nodiscard]] const Plan& plan() const override { return inner_->plan(); }
  void reset_state() override { inner_->reset_state(); }
  std::span<const AnyView> run(std::span<const AnyView> inputs, StopToken stop) override {
    return shown(inner_->run(taken(inputs), stop));
  }
  StepResult train(std::span<const AnyView> inputs, double weight, bool is_last, StopToken stop) override {
    return inner_->train(taken(inputs), weight, is_last, stop);
  }
  std::span<const AnyView> results() override { return shown(inner_->results()); }
  std::vector<f32> gradient(std::string_view name) override { return inner_->gradient(name); }
  void scale_rates(double factor) override { inner_->scale_rates(factor); }
  void save_checkpoint(const std::string& folder, const Notes& notes) override {
    inner_->save_checkpoint(folder, notes);
  }
  Notes load_checkpoint(const std::string& folder) override { return inner_->load_checkpoint(folder); }

 private:
  std::span<const AnyView> taken(std::span<const AnyView> given) {
    const std::vector<Port>& ports = imported_->inputs;
    if (given.size() != ports.size())
      fail("tgraph: the model takes ", ports.size(), " inputs, but was given ", given.size(), ".");
    for (int number = 0; const Port& port : ports) {
      const AnyView& input = given[static_cast<std::size_t>(&port - ports.data())];
      if (input.dtype() != port.dtype || !std::ranges::equal(input.sizes(), port.sizes))
        fail("tgraph: the input ", port.name, " is ", name_of(input.dtype()),
             sizes_text({input.sizes().begin(), input.sizes().end()}), ", but the model is bound for ",
             name_of(port.dtype), sizes_text(port.sizes), ".");
      if (count_of(port.sizes) == 0) continue;
      inputs_[static_cast<std::size_t>(number)] =
          AnyAccess::make<AnyView>(view_of(imported_->graph, number, AnyAccess::view(input).data));
      ++number;
    }
    return inputs_;
  }

  std::span<const AnyView> shown(std::span<const AnyView> made) {
    results_.clear();
    for (auto next = made.begin(); const Port& port : imported_->results) {
      Extents sizes;
      for (const Index size : port.sizes) sizes.push_back(size);
      std::byte* const data = count_of(port.sizes) == 0 ? nullptr : AnyAccess::view(*next++).data;
      results_.push_back(AnyAccess::make<AnyView>(dense_view(data, port.dtype, sizes)));
    }
    return results_;
  }

  std::shared_ptr<const Imported> imported_;
  std::unique_ptr<ErasedProgram> inner_;
  std::vector<AnyView> inputs_, results_;
};

class ImportedModel final : public ErasedModel {
 public:
  ImportedModel(Request request, GraphKernels kernels, std::optional<Optimizer> optimizer)
      : request_(std::move(request)), kernels_(kernels), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] std::unique_ptr<ErasedWeights> weights(const Options& options) const override {
    const Launch launch = launch_for(options);
    std::unique_ptr<ErasedWeights> made = launch.model->weights(launch.options);
    for (const Initializer& tensor : request_.file->body.initializers) {
      if (!request_.is_weight(tensor)) continue;
      const Stored& stored = tensor.stored;
      const Index width = size_of(stored.dtype);
      std::vector<std::byte> turned;
      if (request_.whole->turns(tensor)) turned = turned_kernel(stored.bytes, stored.dtype, stored.sizes);
      const Bytes bytes = turned.empty() ? stored.bytes : turned;
      static_cast<const StoredWeights&>(*made)
          .piece(tensor.name)
          .load([&](Index first, std::byte* values, Index count) {
            std::copy_n(bytes.begin() + first * width, count * width, values);
          });
    }
    return made;
  }

  [[nodiscard]] Plan plan(const Options& options) const override {
    const Launch launch = launch_for(options);
    return launch.model->plan(launch.options);
  }

  [[nodiscard]] std::unique_ptr<ErasedProgram> bind(const ErasedWeights& weights,
                                                    const Options& options) const override {
    const Launch launch = launch_for(options);
    return std::make_unique<ImportedProgram>(launch.imported, launch.model->bind(weights, launch.options));
  }

 private:
  struct Launch {
    Options options;
    std::shared_ptr<const Imported> imported = {};
    std::shared_ptr<const RecordedModel> model = {};
  };

  /// The last import serves again, as for `weights` and then `bind`, and for each thread's rank.
  [[nodiscard]] Launch launch_for(const Options& options) const {
    Launch launch{options};
    if (options.mesh.axes().empty() && ranks_of(options) > 1)
      launch.options.mesh = MeshShape(text("dp=", ranks_of(options)));
    std::string key = text(name_of(options.weights), options.lora.rank);
    for (const Size& size : options.sizes) key += text(",", size.name, "=", size.value);
    // The import shards by the axes that name dimensions. Bind adds the others.
    Options named = launch.options;
    std::erase_if(MeshAccess::sizes(named.mesh), [&](const auto& axis) {
      return options.mesh.is_auto() || adds_axis(options.mesh, axis.first);
    });
    for (const auto& [axis, ranks] : named.mesh.axes()) key += text(";", axis);
    const std::scoped_lock lock(mutex_);
    if (key != last_key_) {
      try {
        last_.imported = std::make_shared<Imported>(Import(request_, named, kernels_.ops).run());
      } catch (const Error& error) {
        fail(request_.file->path().string(), ": ", error.what());
      }
      last_.model = std::make_shared<RecordedModel>(last_.imported->graph, kernels_, optimizer_);
      last_key_ = key;
    }
    launch.options.sizes = {};
    return {launch.options, last_.imported, last_.model};
  }

  Request request_;
  GraphKernels kernels_;
  std::optional<Optimizer> optimizer_;
  mutable std::mutex mutex_;
  mutable std::string last_key_;
  mutable Launch last_;
};

}  // namespace tgraph::detail::onnx
