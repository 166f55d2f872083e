// `OnnxModel`: an ONNX file as a model to chunk, shard and train. Needs protobuf (the CMake target
// tgraph::onnx).
#pragma once

#include <tgraph/onnx/handles.hpp>
#include <tgraph/onnx/save.hpp>
#include <tgraph/onnx/usual_chains.hpp>

namespace tgraph {

struct OnnxInput {
  std::string name;
  DType dtype = DType::f32;
  /// -1 for one that comes at bind, by the name that `symbols` has in its place.
  std::vector<Index> sizes;
  std::vector<std::string> symbols;
  /// Its values give sizes or axes, so they go in `OnnxOptions::fixed`, and a run does not take it.
  bool is_fixed = false;
};

struct OnnxOptions {
  /// Any of the graph's values. By default, its outputs. A loss takes the first.
  std::vector<std::string> outputs = {};
  /// Inputs that become constants. Their values are copied.
  std::map<std::string, AnyView> fixed = {};
};

/// It maps its file, which must not be changed in place while this or its handles live. Threads may share it.
class OnnxModel {
 public:
  explicit OnnxModel(const std::filesystem::path& path)
      : file_(std::make_shared<detail::onnx::ModelFile>(path)),
        survey_(std::make_shared<detail::onnx::Survey>(*file_, file_->body.outputs)) {}

  /// In the order in which a run takes them.
  [[nodiscard]] std::vector<OnnxInput> inputs() const {
    std::vector<OnnxInput> all;
    for (const auto& input : file_->body.inputs)
      all.push_back(
          {input.name, input.dtype, input.sizes, input.symbols, survey_->fixed.contains(input.name)});
    return all;
  }
  [[nodiscard]] const std::vector<std::string>& outputs() const { return file_->body.outputs; }
  /// The model's own, and those of its external data.
  [[nodiscard]] std::vector<std::filesystem::path> files() const {
    std::vector<std::filesystem::path> all = {file_->path()};
    for (const auto& other : file_->other_files) all.push_back(other.first);
    return all;
  }
  /// The operators and the tensors that keep it from running, whatever the sizes.
  [[nodiscard]] std::vector<std::string> unsupported() const {
    return {survey_->unsupported.begin(), survey_->unsupported.end()};
  }

  // These are templates so that only their users compile the kernels. A handle's weights start as the file's.

  template <class Arch = xsimd::default_arch>
  [[nodiscard]] AnyModel model(const OnnxOptions& options = {}) const {
    return handle<AnyModel>(request_for(options), detail::onnx::usual::kernels<Arch>(false), {});
  }

  /// Its last input is the labels: for `cross_entropy`, the i64 classes along the output's last axis, and for
  /// `mse` a tensor like the output.
  template <class Arch = xsimd::default_arch>
  [[nodiscard]] AnyLoss loss(OnnxLoss kind, const Optimizer& optimizer, OnnxOptions options = {}) const {
    if (options.outputs.empty()) options.outputs = outputs();
    options.outputs.resize(1);
    detail::onnx::Request request = request_for(options);
    request.loss = kind;
    return handle<AnyLoss>(std::move(request), detail::onnx::usual::kernels<Arch>(true), optimizer);
  }

  /// Writes the file with the values that the trainer has reached, and replaces `path` atomically.
  /// Collective.
  void save(const std::filesystem::path& path, AnyTrainer& trainer) const {
    using namespace detail;
    const auto* const program = dynamic_cast<onnx::ImportedProgram*>(&AnyAccess::inside(trainer));
    if (program == nullptr) fail("tgraph::OnnxModel::save: the trainer is not that of an ONNX model.");
    const auto use = program->inner().use();
    Bound& bound = as_bound(use.runner);
    std::map<std::string, const onnx::Stored*> own;
    for (const onnx::Initializer& tensor : file_->body.initializers) own[tensor.name] = &tensor.stored;
    std::map<std::string, HeldPiece> changed;
    for (int i = 0; const std::string& name : bound.weights().names) {
      if (bound.graph().parameters[i++].group == none) continue;
      const HeldPiece& piece = changed.emplace(name, bound.master(name)).first->second;
      if (!own.contains(name) || own[name]->count() != piece.count() || own[name]->dtype != piece.dtype())
        fail("tgraph::OnnxModel::save: ", file_->path().string(), " has no place for ", name, ".");
    }
    onnx::Rewriting(*file_, *survey_, path, changed).save(bound.ranks());
  }

 private:
  [[nodiscard]] detail::onnx::Request request_for(const OnnxOptions& options) const {
    using namespace detail;
    onnx::Request request{file_, survey_, options.outputs.empty() ? outputs() : options.outputs};
    const onnx::Survey survey(*file_, request.outputs);
    std::string list;
    for (const std::string& each : survey.unsupported) list += (list.empty() ? "" : ", ") + each;
    if (!list.empty()) fail(file_->path().string(), " has what tgraph cannot run: ", list, ".");
    for (const onnx::Declared& input : file_->body.inputs) {
      const auto found = options.fixed.find(input.name);
      if (found == options.fixed.end() && survey.fixed.contains(input.name))
        fail("the input ", input.name, " of ", file_->path().string(),
             " gives sizes or axes. Give its values in OnnxOptions::fixed.");
      if (found == options.fixed.end()) continue;
      const RawView& view = AnyAccess::view(found->second);
      const onnx::Lengths sizes(view.sizes.begin(), view.sizes.end());
      if (view.dtype != input.dtype || !std::ranges::equal(sizes, input.sizes, [](Index given, Index own) {
            return own == none || own == given;
          }))
        fail("the input ", input.name, " is ", name_of(view.dtype), onnx::sizes_text(sizes),
             ", but the model takes ", name_of(input.dtype), onnx::sizes_text(input.sizes), ".");
      request.fixed[input.name] = onnx::stored_copy(
          view.dtype, sizes, {view.data, static_cast<std::size_t>(view.count() * size_of(view.dtype))});
    }
    for (const auto& [name, unused] : options.fixed) {
      if (!request.fixed.contains(name)) fail(file_->path().string(), " has no input ", name, " to fix.");
    }
    return request;
  }

  template <class Handle>
  static Handle handle(detail::onnx::Request request, detail::GraphKernels kernels,
                       const std::optional<Optimizer>& optimizer) {
    using namespace detail;
    return AnyAccess::make<Handle>(std::vector<Variant>{
        {"default", std::make_shared<onnx::ImportedModel>(std::move(request), kernels, optimizer)}});
  }

  std::shared_ptr<const detail::onnx::ModelFile> file_;
  std::shared_ptr<const detail::onnx::Survey> survey_;
};

}  // namespace tgraph
