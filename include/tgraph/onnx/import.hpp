// Turns a model's nodes into one of our graphs, for the sizes and the mesh of a launch.
#pragma once

#include <list>
#include <tgraph/onnx/survey.hpp>

namespace tgraph {

enum class OnnxLoss : std::uint8_t { cross_entropy, mse };

namespace detail::onnx {

/// A file with what its user has asked of it. It does not depend on the launch.
struct Request {
  std::shared_ptr<const ModelFile> file;
  std::shared_ptr<const Survey>
      whole;  // for all the file's outputs, so that every handle has the same weights
  std::vector<std::string> outputs;
  std::map<std::string, Stored> fixed = {};
  std::optional<OnnxLoss> loss = {};

  /// An exporter also keeps numbers such as attention's scale as initializers.
  [[nodiscard]] bool is_weight(const Initializer& tensor) const {
    const Stored& stored = tensor.stored;
    return tensor.fault.empty() && is_floating(stored.dtype) && !whole->fixed.contains(tensor.name) &&
           !whole->is_buffer(tensor.name) &&
           (stored.count() > 1 ||
            (stored.count() == 1 && (tensor.name.ends_with("weight") || tensor.name.ends_with("bias"))));
  }
};

/// An input or a result, as the user sees it.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  Lengths sizes;
};

struct Imported {
  Graph graph;  // its inputs and results are the ports that have elements, and then come the constants
  std::vector<Port> inputs, results;
  std::vector<Stored> constants;
};

class Import {
 public:
  Import(const Request& request, const Options& options, Kernels kernels)
      : request_(request),
        file_(*request.file),
        survey_(file_, request.outputs),
        options_(options),
        scene_(kernels) {
    scene_.keeps_weights_whole = options.weights != DType::f32 || options.lora.rank > 0;
    scene_.is_from_pytorch = file_.producer == "pytorch";
  }

  Imported run() && {
    add_weights();
    for (const Declared& input : file_.body.inputs) {
      if (!request_.fixed.contains(input.name)) add_input(input);
    }
    // The labels are an input too, but their sizes are not known yet.
    const int labels = request_.loss ? scene_.graph.inputs.add({}) : none;
    for (const auto& [name, stored] : request_.fixed)
      values_.front().emplace(name, constant_array(scene_, stored));
    add_body(file_.body);
    Arrays results;
    for (const std::string& name : request_.outputs) results.push_back(value(name));
    if (request_.loss) results = {loss_of(results[0], labels)};
    for (std::size_t i = 0; i < results.size(); ++i) {
      made_.results.push_back({request_.outputs[i], results[i].dtype, results[i].sizes});
      if (!results[i].is_empty()) scene_.graph.results.add(arrange(results[i].ref, results[i].factors()).id);
    }
    if (scene_.graph.results.empty()) scene_.graph.results.add(constant(scene_, DType::f32, 0).id);
    made_.graph = finish_graph(scene_, request_.loss.has_value());
    name_extents(made_.graph);
    made_.constants = keep_constants_in_use(made_.graph, scene_.constants);
    return std::move(made_);
  }

 private:
  void add_weights() {
    for (const Initializer& tensor : file_.body.initializers) {
      if (!request_.is_weight(tensor)) continue;
      const DType dtype = tensor.stored.dtype;
      const std::size_t rank = tensor.stored.sizes.size();
      AxisList places = axes_from(0, rank);  // of the file's axes
      if (request_.whole->turns(tensor)) {
        std::ranges::rotate(places, places.end() - 2);
        std::swap(places[0], places[1]);
      }
      Lengths sizes(rank);
      for (std::size_t p = 0; p < rank; ++p) sizes[places[p]] = tensor.stored.sizes[p];
      const Array held = dense_array(scene_, dtype, sizes, [&](const Shape& shape) {
        return emit_leaf<Parameter>(
            scene_, dtype, shape,
            Numbered{scene_.graph.parameters.add({dtype, shape, {lasting(tensor.name)}})});
      });
      values_.front().emplace(tensor.name, transpose(held, places));
    }
  }

  void add_input(const Declared& input) {
    Lengths sizes = input.sizes;
    for (std::size_t p = 0; p < sizes.size(); ++p) {
      if (sizes[p] != none) continue;
      sizes[p] = options_.sizes.find(input.symbols[p]);
      if (sizes[p] == 0)
        fail("the size of ", input.symbols[p], " is not known. Give it with tgraph::size(DynDim(\"",
             input.symbols[p], "\"), n).");
    }
    made_.inputs.push_back({input.name, input.dtype, sizes});
    Array x = dense_array(
        scene_, input.dtype, sizes, [&](const Shape& shape) { return scene_.add_input(input.dtype, shape); },
        input.symbols);
    if (!x.is_empty()) x.ref = sharded(x, input);
    values_.front().emplace(input.name, x);
  }

  /// An axis of the mesh cuts the dimension of its name, and `dp` the one that the first input starts with.
  Ref sharded(const Array& x, const Declared& input) {
    PortableDist dist;
    for (const auto& [axis, ranks] : options_.mesh.axes()) {
      const auto is_named = [&, &name = axis](const Declared& any) {
        return std::ranges::count(any.symbols, name) > 0;
      };
      const Port& first = made_.inputs[0];
      if (axis != "dp" && std::ranges::none_of(file_.body.inputs, is_named))
        fail("the mesh has the axis ", axis,
             ", but no input has a dimension of that name. dp stands for the first.");
      Placement placement;
      for (std::size_t p = 0; p < x.rank() && placement.shard == none; ++p) {
        const bool is_cut = axis == "dp" ? p == 0 && !first.sizes.empty() && x.sizes[0] == first.sizes[0]
                                         : input.symbols[p] == axis;
        if (is_cut && !x.axes[p].empty()) placement.shard = x.ref.shape().find(x.axes[p][0]);
      }
      dist.mesh.axes.push_back(lasting(axis));
      dist.placements.push_back(placement);
    }
    return dist.placements.empty() ? x.ref : annotate<Annotate>(x.ref, dist_in(scene_.graph, dist));
  }

  /// A plan names a loop by its extent, which all dimensions of one size share. So an extent gets the symbols
  /// of that size, and keeps its number too if the model has another axis that is as long.
  void name_extents(Graph& graph) const {
    std::set<Index> others;
    std::map<Index, std::set<std::string>> symbols;
    for (const Declared& input : file_.body.inputs) {
      others.insert(input.sizes.begin(), input.sizes.end());
      for (std::size_t p = 0; p < input.sizes.size(); ++p) {
        if (input.sizes[p] == none) symbols[options_.sizes.find(input.symbols[p])].insert(input.symbols[p]);
      }
    }
    for (const NodeRecord& node : graph.nodes) {
      const bool makes_axes = !node.site.backward && (is_op<Split>(node) || node.at.slides != none);
      for (const Id dim : node.shape) {
        if (is_parameter(node) || (makes_axes && !graph[node.in[0]].shape.contains(dim)))
          others.insert(graph.dims[dim].fixed);
      }
    }
    for (Id id = 0; id < graph.dims.size(); ++id) {
      DimRecord& dim = graph.dims[id];
      if (dim.extent != id || dim.parent != none || dim.fixed == 0 || !symbols.contains(dim.fixed)) continue;
      std::string name;
      for (const std::string& symbol : symbols[dim.fixed]) name += (name.empty() ? "" : " or ") + symbol;
      dim.name = lasting(others.contains(dim.fixed) ? text(name, " or ", dim.name) : name);
    }
  }

  const Array& value(const std::string& name) const {
    for (const auto& scope : values_) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    fail("no node makes '", name, "'");
  }

  void add_body(const Body& body) {
    for (const Initializer& tensor : body.initializers) {
      if (survey_.needed.contains(tensor.name) && (&body != &file_.body || !request_.is_weight(tensor)))
        values_.front().insert_or_assign(tensor.name, constant_array(scene_, stored_in(tensor)));
    }
    for (const Node& node : body.nodes) {
      if (!survey_.needs(node)) continue;
      try {
        add_node(node, &node - body.nodes.data());
      } catch (const Error& error) {
        const std::string_view cause = error.what();
        fail(node.type, node.name.empty() ? "" : " '" + node.name + "'", ": ", cause,
             cause.ends_with('.') ? "" : ".");
      }
    }
  }

  void add_node(const Node& node, Index number) {
    std::vector<const Array*> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? nullptr : &value(name));
    NodeView view(scene_, file_.opset, node, std::move(inputs));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole std::string
    scene_.site = {lasting(node.type).data(), static_cast<unsigned>(number + 1)};
    const Operator* const op = operator_of(node);
    // The survey goes by names, which branches may share.
    if (op == nullptr) fail("it is not supported");
    const Arrays results = op->make != nullptr ? op->make(view) : branch_of(view);
    view.require_all_read();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!survey_.needed.contains(node.outputs[i])) continue;
      if (i >= results.size()) fail("its output ", i, " is not supported");
      values_.front().insert_or_assign(node.outputs[i], results[i]);
    }
  }

  Arrays branch_of(NodeView& view) {
    view.pass_over({"then_branch", "else_branch"});
    const auto& body = view.attribute(view.value(0) != 0 ? "then_branch" : "else_branch").body;
    if (body == nullptr) fail("it lacks a branch");
    values_.emplace_front();
    add_body(*body);
    Arrays results;
    for (const std::string& name : body->outputs) results.push_back(value(name));
    values_.pop_front();
    return results;
  }

  Array loss_of(const Array& x, int input) {
    const bool classifies = request_.loss == OnnxLoss::cross_entropy;
    if (!is_floating(x.dtype) || x.is_empty() || (classifies && x.rank() == 0))
      fail("the output ", request_.outputs[0], " is ", name_of(x.dtype), sizes_text(x.sizes),
           ", which this loss does not take.");
    const Port& port =
        made_.inputs.emplace_back(Port{"labels", classifies ? DType::i64 : x.dtype,
                                       Lengths(x.sizes.begin(), x.sizes.end() - (classifies ? 1 : 0))});
    const Array labels = dense_array(scene_, port.dtype, port.sizes, [&](const Shape& shape) {
      scene_.graph.inputs[input] = {port.dtype, shape};
      return emit_leaf<Input>(scene_, port.dtype, shape, Numbered{input});
    });
    const AxisList every = axes_from(0, x.rank()), last = {x.rank() - 1};
    if (!classifies) return reshape(average(squares_of(x - labels), every), {});
    const Array classes = regroup(labels, labels.rank(), labels.rank(), {1}),
                counts = differs(classes, static_cast<double>(ignored_label));
    const Array shifted = below_top(x, last),
                picked = taken_along(shifted, last[0], either(counts, classes, 0));
    const Array sum = total(either(counts, apply<Log>(total(apply<Exp>(shifted), last)) - picked, 0), every);
    return array_of(mean_over_labels(sum.ref, as(x.dtype, total(as(DType::i64, counts), every)).ref), {});
  }

  const Request& request_;
  const ModelFile& file_;
  Survey survey_;
  const Options& options_;
  Scene scene_;
  std::list<std::map<std::string, Array>> values_{1};  // of each graph, from the innermost branch outwards
  Imported made_;
};

}  // namespace detail::onnx
}  // namespace tgraph
