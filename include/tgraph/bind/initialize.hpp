// Starting values for weights. The model's graph tells a matrix from a gain, and its inputs from its outputs.
#pragma once

#include <tgraph/ops/gather.hpp>
#include <tgraph/record/frozen.hpp>
#include <tgraph/tensor/weights.hpp>

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/bind/variation.hpp>
#endif

namespace tgraph {

/// As in `torch.nn.init`. Kaiming's are for a ReLU, and go by the fan-in.
enum class Init : std::uint8_t { xavier_uniform, xavier_normal, kaiming_uniform, kaiming_normal };

struct InitOptions {
  Init scheme = Init::xavier_uniform;
  /// Multiplies the values of the scheme.
  double gain = 1;
  /// The deviation of an embedding's normal values.
  double embedding = 1;
  /// Those that the model splits a parameter's dimension into, if they are not static.
  Sizes sizes = {};
};

namespace detail {

TGRAPH_ENTRY void initialize_store(const Graph& recorded, const WeightStore& weights, std::uint64_t seed,
                                   const InitOptions& options);

#ifdef TGRAPH_DEFINES_ENTRIES

/// What a model does with each parameter.
class ParameterUses {
 public:
  struct Use {
    /// Each overrides those before it.
    enum class Kind : std::uint8_t { other, gain, table, matrix };
    Kind kind = Kind::other;
    double fan_in = 1, fan_out = 1;
  };

  ParameterUses(const Graph& graph, const GlobalSizes& sizes)
      : graph_(graph),
        sizes_(sizes),
        is_tap_(graph.dims.size()),
        is_data_(graph.size()),
        only_reader_(graph.size(), none) {
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      is_data_[id] = static_cast<char>(is_input(node));
      for (const Id operand : node.in) {
        if (is_data_[operand]) is_data_[id] = true;
        only_reader_[operand] = only_reader_[operand] == none ? id : operand;
      }
      if (node.at.slides == none) continue;
      const Slides& slides = graph.slides[node.at.slides];
      for (const Sliding& slide : slides.along) {
        if (slide.tap != none) is_tap_[(slides.folds ? graph[node.in[0]] : node).shape[slide.tap]] = true;
      }
    }
  }

  Use operator[](int parameter) const {
    Use found;
    Table<Form> forms(graph_.size(), Form::absent);
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      if (is_parameter(node) && node.index() == parameter) forms[id] = Form::plain;
      for (int i = 0; i < node.in.size(); ++i) {
        const Form form = forms[node.in[i]];
        if (form == Form::absent) continue;
        forms[id] = std::max(forms[id], std::min(form, passed_on(node, i)));
        const Use use = use_by(id, i);
        // The `w` of `x * (1 + w)` is no gain.
        if (use.kind > found.kind && (use.kind != Use::Kind::gain || form == Form::plain)) found = use;
      }
    }
    return found;
  }

 private:
  /// How much of a parameter a node is. A plain one differs by its layout, its type or one factor. A derived
  /// one is a weight that is computed from it, such as a normalized, masked or joined one.
  enum class Form : std::uint8_t { absent, derived, plain };

  [[nodiscard]] Form passed_on(const NodeRecord& node, int operand) const {
    if (is_view(node) || is_op<Merge>(node) || is_op<Cast>(node) || is_op<Choice>(node) || is_op<Pad>(node))
      return Form::plain;
    const Shape& own = graph_[node.in[operand]].shape;
    const bool keeps_shape = !own.empty() && is_subset(node.shape, own);
    if (is_op<Gather>(node))
      return operand == 0 && (keeps_shape || own.size() > 2) ? Form::derived : Form::absent;
    const auto is_activation = [&](Id other) {
      return other != node.in[operand] && is_data_[other] && graph_[other].shape.size() == own.size();
    };
    if (!keeps_shape || !(node.op->elementwise || is_op<Mul>(node)) ||
        std::ranges::any_of(node.in, is_activation))
      return Form::absent;
    return is_op<Mul>(node) && graph_[node.in[1 - operand]].shape.empty() ? Form::plain : Form::derived;
  }

  [[nodiscard]] Use use_by(Id id, int operand) const {
    using enum Use::Kind;
    const NodeRecord& node = graph_[id];
    const Shape& own = graph_[node.in[operand]].shape;
    if (node.op->work == Work::lookup || node.op->is_composite)
      return {operand == 0 || (node.op->is_composite && operand < 3) ? table : other};
    const bool multiplies = is_op<Mul>(node) || is_op<Contract>(node) || is_op<Dot>(node);
    if (!multiplies && !(node.op->is_named && own.size() >= 2)) return {};
    const Shape beside = multiplies ? graph_[node.in[1 - operand]].shape : Shape{};
    Shape result = node.shape;
    if (is_op<Mul>(node)) {
      // `sum<D>(x * w)` is a product too.
      const Id reader = only_reader_[id];
      if (is_data_[id] && reader != none && is_op<SumOver>(graph_[reader]) && !graph_[reader].shape.empty())
        result = graph_[reader].shape;
      if (node.in[0] == node.in[1]) return {};
      if (is_subset(own, result) && is_subset(own, beside)) return {gain};
      if (is_subset(own, result) && passed_on(node, operand) != Form::absent) return {};
    }
    Use use{matrix};
    for (const Id dim : own) {
      const bool is_in = is_tap_[dim] || !result.contains(dim);
      const bool is_out = is_tap_[dim] || (result.contains(dim) && !beside.contains(dim));
      if (!is_in && !is_out) continue;
      sizes_.require(graph_, dim);
      const auto size = static_cast<double>(sizes_.of(graph_, dim));
      if (is_in) use.fan_in *= size;
      if (is_out) use.fan_out *= size;
    }
    return use;
  }

  const Graph& graph_;
  const GlobalSizes& sizes_;
  Marks is_tap_;
  Marks is_data_;          // it depends on an input
  Table<Id> only_reader_;  // the node itself if it has several
};

template <class T>
void initialize_parameter(const ParameterView<T>& view, const Argument& parameter,
                          const ParameterUses::Use& use, std::uint64_t seed, const InitOptions& options) {
  using enum ParameterUses::Use::Kind;
  if (parameter.is_wide) return view.fill(parameter.path.back() == "running_var" ? 1 : 0);
  if (use.kind == table) return view.randomize(seed, options.embedding);
  if (use.kind != matrix) return view.fill(use.kind == gain ? 1 : 0);
  const bool is_xavier = options.scheme == Init::xavier_uniform || options.scheme == Init::xavier_normal;
  const double deviation = options.gain * std::sqrt(2 / (use.fan_in + (is_xavier ? use.fan_out : 0)));
  if (options.scheme == Init::xavier_normal || options.scheme == Init::kaiming_normal)
    return view.randomize(seed, deviation);
  view.randomize_uniform(seed, std::numbers::sqrt3 * deviation);
}

// NOLINTNEXTLINE(misc-definitions-in-headers)
TGRAPH_ENTRY void initialize_store(const Graph& recorded, const WeightStore& weights, std::uint64_t seed,
                                   const InitOptions& options) {
  const Graph graph = varied_as(recorded, weights, {});
  if (!(options.gain >= 0 && options.embedding >= 0 && std::isfinite(options.gain + options.embedding)))
    fail("tgraph::initialize: gain is ", options.gain, " and embedding is ", options.embedding,
         "; both must be finite and at least 0.");
  GlobalSizes sizes;
  sizes.reset(graph);
  weights.tell_sizes(graph, sizes);
  sizes.set(graph, options.sizes);
  sizes.solve(graph);
  const ParameterUses uses(graph, sizes);
  for (int i = 0; i < graph.parameters.size(); ++i) {
    const Argument& parameter = graph.parameters[i];
    if (parameter.is_adapter) continue;
    const std::string& name = weights.names[static_cast<std::size_t>(i)];
    if (parameter.dtype == DType::f32)
      initialize_parameter(ParameterView<f32>(weights.piece(i), name), parameter, uses[i], seed, options);
    if (parameter.dtype == DType::f64)
      initialize_parameter(ParameterView<f64>(weights.piece(i), name), parameter, uses[i], seed, options);
  }
}

#endif

}  // namespace detail

/// Gives each floating parameter a starting value, by what `Model` does with it. The scheme is for the
/// operands of products and convolutions. A table that is only looked up gets normal values, a gain and a
/// batch norm's running variance ones, and all others zeros.
template <auto Model>
void initialize(Weights<typename detail::Signature<Model>::Parameters>& weights, std::uint64_t seed,
                const InitOptions& options = {}) {
  using namespace detail;
  initialize_store(graph_of<FrozenModel<Model, false>>(), *WeightAccess::store(weights), seed, options);
}

}  // namespace tgraph
