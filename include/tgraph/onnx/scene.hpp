// The graph that an import is making. All its sizes are known, so what a model computes from sizes is a
// constant, and can be worked out whenever a node needs its value.
#pragma once

#include <map>
#include <tgraph/builder/elementwise.hpp>
#include <tgraph/host/erase.hpp>
#include <tgraph/onnx/stored.hpp>

namespace tgraph::detail::onnx {

/// A constant tensor is one more input of the graph, which the user never sees. Unlike a weight, it may
/// depend on the sizes.
using Constants = std::map<int, Stored>;

/// Drops the inputs that are constants and that no node of the tidy `graph` reads. Returns the others'
/// values.
inline std::vector<Stored> keep_constants_in_use(Graph& graph, const Constants& constants) {
  Table<int> numbers(graph.inputs.size(), none);
  for (const NodeRecord& node : graph.nodes) {
    if (is_input(node)) numbers[node.index()] = 0;
  }
  std::vector<Stored> used;
  const Table<Argument> all = std::exchange(graph.inputs, {});
  for (int i = 0; i < all.size(); ++i) {
    if (constants.contains(i) && numbers[i] == none) continue;
    numbers[i] = graph.inputs.add(all[i]);
    if (constants.contains(i)) used.push_back(constants.at(i));
  }
  for (NodeRecord& node : graph.nodes) {
    if (is_input(node)) node.attrs = Numbered{numbers[node.index()]};
  }
  return used;
}

/// Of an input's memory, which has no dimensions of size 1.
inline RawView view_of(const Graph& graph, int input, const std::byte* data) {
  Extents sizes;
  for (const Id dim : graph.inputs[input].shape) sizes.push_back(graph.dims[dim].fixed);
  return dense_view(const_cast<std::byte*>(data), graph.inputs[input].dtype, sizes);
}

class Scene : public Context {
 public:
  /// Of a constant that is worked out, or made as a table.
  static constexpr Index most_constant = Index{1} << 24;

  explicit Scene(Kernels kernels) : kernels_(kernels) {}

  [[nodiscard]] Index size(Id dim) const { return graph.dims[dim].fixed; }

  /// All dimensions of one size are aliases, so that any can be renamed to any other.
  Id named(std::string_view name, Index size) {
    return graph.dim(DynAccess::spec(DynDim(text("(", size, ")"), size).alias(name)));
  }

  /// One of that size that none of the `taken` shapes has.
  Id fresh(Index size, std::initializer_list<std::span<const Id>> taken) {
    std::vector<Id>& pool = pools_[size];
    for (std::size_t k = 0;; ++k) {
      if (k == pool.size()) pool.push_back(named(text(size, std::string(k, '\'')), size));
      if (std::ranges::none_of(taken, [&](auto dims) { return std::ranges::count(dims, pool[k]) > 0; }))
        return pool[k];
    }
  }

  Ref add_input(DType dtype, const Shape& shape) {
    return emit_leaf<Input>(*this, dtype, shape, Numbered{graph.inputs.add({dtype, shape})});
  }

  Ref add_constant(const Stored& stored, const Shape& shape) {
    if (shape.empty())
      return is_floating(stored.dtype) ? constant(*this, stored.dtype, stored.values<double>()[0])
                                       : constant(*this, stored.dtype, stored.values<i64>()[0]);
    constants[graph.inputs.size()] = stored_copy(stored.dtype, stored.sizes, stored.bytes);
    return add_input(stored.dtype, shape);
  }

  /// Whether it depends on a weight, or on an input that a run is given.
  bool varies(Ref x) {
    for (Id id = varies_.size(); id <= x.id; ++id) {
      const NodeRecord& node = graph[id];
      varies_.add(
          static_cast<char>(is_parameter(node) || node.scope != top_scope ||
                            (is_input(node) && !constants.contains(node.index())) ||
                            std::ranges::any_of(node.in, [&](Id operand) { return varies_[operand] != 0; })));
    }
    return varies_[x.id] != 0;
  }

  /// Runs the nodes that a constant needs, so that no op is written a second time for constants.
  Stored evaluate(Ref x, const Lengths& sizes) {
    if (varies(x)) fail("a size or an axis depends on data");
    if (count_of(sizes) > most_constant) fail("a constant has more than ", most_constant, " elements");
    const Ordering ordering(graph, Table<Id>(1, x.id));
    Graph part;
    part.dims = graph.dims, part.relations = graph.relations, part.slides = graph.slides;
    std::vector<RawView> inputs;
    for (const Id id : ordering.order()) {
      NodeRecord& node = part[part.nodes.add(graph[id])];
      for (Id& operand : node.in) operand = ordering.new_ids()[operand];
      if (!is_input(node)) continue;
      inputs.push_back(view_of(graph, node.index(), constants.at(node.index()).bytes.data()));
      node.attrs = Numbered{part.inputs.add(graph.inputs[node.index()])};
    }
    part.results.add(ordering.new_ids()[x.id]);
    const Options options{.budget = Budget::bytes(32 * most_constant), .threads = 1, .fuse_kernels = false};
    const auto runner = bind_graph(part, kernels_, std::make_shared<WeightStore>(), options, nullptr);
    runner->run(inputs, {});
    const RawView& result = runner->result(0);
    return stored_copy(result.dtype, sizes,
                       {result.data, static_cast<std::size_t>(result.count() * size_of(result.dtype))});
  }

  /// If it is one constant number.
  std::optional<double> scalar(Ref x) {
    if (!x.shape().empty() || varies(x)) return {};
    return is_op<Constant>(x.node()) ? x.node().attrs.as<Literal>().value
                                     : evaluate(x, {}).values<double>()[0];
  }

  /// What a softmax was taken of, and along.
  struct Softmax {
    Ref scores;
    Shape over;
  };

  Constants constants;
  std::map<Id, Softmax> softmaxes;  // by the node of the result
  /// Quantized weights have to reach their products with no view between.
  bool keeps_weights_whole = false;
  bool is_from_pytorch = false;

 private:
  Kernels kernels_;
  std::map<Index, std::vector<Id>> pools_;
  Marks varies_;
};

inline Scene& scene_of(Ref x) { return static_cast<Scene&>(*x.context); }

}  // namespace tgraph::detail::onnx
