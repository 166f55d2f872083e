// The graph of one op, built at run time, and the reading of what propagation decides for it.
#pragma once

#include <deque>
#include <tgraph/ops/all.hpp>
#include <tgraph/shard/dist_attr.hpp>
#include <tgraph/shard/propagate.hpp>

#include "question.hpp"

namespace propagate {

namespace ir = tgraph::detail;
using ir::Id, ir::Ref, ir::Shape, ir::none;
using tgraph::DType, tgraph::Reduction;

class Sketch {
 public:
  explicit Sketch(const Question& question) : question_(question) {
    if (std::ssize(question.mesh) > ir::max_axes) fail("a mesh has at most ", ir::max_axes, " axes.");
    while (mesh_.axes.size() < std::ssize(question.mesh)) mesh_.axes.push_back(new_name());
  }
  // Refs point into it.
  Sketch(const Sketch&) = delete;
  Sketch& operator=(const Sketch&) = delete;

  Id new_dim(Index size) {
    const std::string_view name = new_name();
    return context_.graph.dim({name, ir::key_of(name), name, ir::key_of(name), size});
  }

  Shape new_dims(const Integers& sizes) {
    Shape shape;
    for (const Index size : sizes) shape.push_back(new_dim(size));
    return shape;
  }

  [[nodiscard]] Index size(Id dim) const { return context_.graph.dims[dim].fixed; }

  /// The question's next input, annotated with its dims mapping.
  Ref input(const Shape& shape, DType dtype = DType::f32) {
    ir::Graph& graph = context_.graph;
    const std::size_t number = inputs_.size();
    if (!std::ranges::equal(shape, question_.shapes.at(number), {}, [&](Id dim) { return size(dim); }))
      fail("the shape of input ", number, " does not fit the others.");
    std::vector<int> mapping;
    for (const Index axis : question_.mappings.at(number)) {
      if (axis < -1 || axis >= mesh_.axes.size()) fail("the mesh has no axis ", axis, ".");
      mapping.push_back(static_cast<int>(axis));
    }
    const std::vector<Reduction> no_partials(question_.mesh.size(), Reduction::none);
    ir::InlineVector<tgraph::Placement, ir::max_axes> placements;
    for (const auto placement : tgraph::Distribution::from_dims_mapping(mapping, no_partials).placements())
      placements.push_back({placement.shard});
    const Ref x = context_.emit<ir::Input>(dtype, shape, {}, {.index = graph.inputs.add({dtype, shape})});
    const Ref annotated = ir::annotate<ir::Annotate>(x, ir::dist_in(graph, mesh_, placements));
    inputs_.push_back({annotated.id, shape});
    return annotated;
  }

  /// States that the op proper reads the latest input as `view`, which only has other dimensions.
  Ref read_as(Ref view) {
    inputs_.back().node = view.id;
    return view;
  }

  /// `shape` is Paddle's, with `none` for a dimension of size 1 that the value lacks.
  void output(Ref value, const Shape& shape) {
    // An op that computes nothing still needs a node to read its input.
    if (value.id == inputs_.front().node) value = ir::emit_from<ir::Arrange>(value, value.shape());
    context_.graph.results.add(value.id);
    outputs_.push_back({value.id, shape});
  }
  void output(Ref value) { output(value, value.shape()); }

  Json answer() && {
    ir::Graph& graph = context_.graph;
    ir::fold_annotations(graph);
    const ir::Graph recorded = graph;
    ir::propagate(graph);  // appends its reshards, so that the recorded nodes keep their ids

    Json in = Json::array();
    for (const Tensor& input : inputs_) in.push_back(dims_mapping(input.shape, reads(recorded, input.node)));
    Json out = Json::array();
    for (const Tensor& output : outputs_) out.push_back(dims_mapping(output.shape, {output.node}));
    Json partial = Json::array();
    for (int axis = 0; axis < graph.axes.size(); ++axis) {
      if (graph[outputs_.front().node].partial[axis] != Reduction::none) partial.push_back(axis);
    }
    return {{"in", in}, {"out", out}, {"partial", partial}};
  }

 private:
  struct Tensor {
    Id node;
    Shape shape;
  };

  std::string_view new_name() { return names_.emplace_back(std::to_string(names_.size())); }

  /// The nodes that the users of `value` read in its place, after propagation.
  [[nodiscard]] std::vector<Id> reads(const ir::Graph& recorded, Id value) const {
    std::vector<Id> nodes;
    for (Id user = 0; user < recorded.size(); ++user) {
      for (int i = 0; i < recorded[user].in.size(); ++i) {
        if (recorded[user].in[i] == value) nodes.push_back(context_.graph[user].in[i]);
      }
    }
    return nodes;
  }

  /// For each of `shape`, the axis that cuts it in all of `nodes`: -1 if none does, and a list if several do.
  [[nodiscard]] Json dims_mapping(const Shape& shape, const std::vector<Id>& nodes) const {
    const ir::Graph& graph = context_.graph;
    Json mapping = Json::array();
    for (const Id dim : shape) {
      Json axes = Json::array();
      for (int axis = 0; axis < graph.axes.size() && dim != none; ++axis) {
        // A split or a merge renames a dimension, but keeps its grain.
        const auto cuts = [&](Id node) {
          const int position = ir::dist_of(graph.dims.begin(), graph[node]).sharded[axis];
          return position != none && graph.grain(graph[node].shape[position]) == graph.grain(dim);
        };
        if (std::ranges::all_of(nodes, cuts)) axes.push_back(axis);
      }
      mapping.push_back(axes.empty() ? Json(-1) : axes.size() == 1 ? axes[0] : axes);
    }
    return mapping;
  }

  const Question& question_;
  std::deque<std::string> names_;  // the graph holds views of them
  ir::Context context_;
  ir::MeshSpec mesh_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace propagate
