// Which products and look-ups read each parameter, in a graph that has no training step yet.
#pragma once

#include <tgraph/ops/gather.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/shard/annotate.hpp>

namespace tgraph::detail {

class MatrixUses {
 public:
  struct Uses {
    Table<std::pair<Id, int>> products;  // and which operand it is
    Shape batch, in, out;                // its dimensions, by what the first of those does with them
    Id indexed = none;                   // the dimension along which it is looked up
    std::string_view other;              // an op that reads it in another way than those products
  };

  explicit MatrixUses(const Graph& graph)
      : graph_(graph), shown_(graph.size()), uses_(graph.parameters.size()) {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_parameter(graph_[id])) shown_[id].parameter = graph_[id].index();
      for (int i = 0; i < graph_[id].in.size(); ++i) {
        if (shown_[graph_[id].in[i]].parameter != none) study(id, i);
      }
    }
  }

  const Uses& operator[](int parameter) const { return uses_[parameter]; }

 private:
  /// A node that is a parameter, with its first `layers` dimensions taken at one index.
  struct Shown {
    int parameter = none;
    int layers = 0;
  };

  void study(Id id, int operand) {
    const NodeRecord& node = graph_[id];
    const Shown from = shown_[node.in[operand]];
    const Argument& parameter = graph_.parameters[from.parameter];
    const Shape& own = graph_[node.in[operand]].shape;
    const bool is_one_layer = from.layers == parameter.stacks.size();
    if ((is_op<Arrange>(node) || is_op<Annotate>(node)) && node.shape.size() == own.size()) {
      shown_[id] = from;
    } else if ((is_op<Each>(node) || is_op<Slice>(node)) && !is_one_layer && node.shape.size() < own.size() &&
               own[node.at.position] == parameter.shape[from.layers]) {
      shown_[id] = {from.parameter, from.layers + 1};
    } else if (!is_op<Contract>(node) || !is_one_layer || shown_[node.in[1 - operand]].parameter != none) {
      uses_[from.parameter].other = node.op->name;
      if (is_op<Gather>(node) && operand == 0) uses_[from.parameter].indexed = own[node.at.position];
    } else {
      note_product(id, operand, from);
    }
  }

  void note_product(Id id, int operand, Shown from) {
    const NodeRecord& node = graph_[id];
    const Shape& whole = graph_.parameters[from.parameter].shape;
    Uses& uses = uses_[from.parameter];
    Shape batch, in, out;
    for (int p = from.layers; p < whole.size(); ++p) {
      const bool is_shared = graph_[node.in[1 - operand]].shape.contains(whole[p]);
      (!node.shape.contains(whole[p]) ? in : is_shared ? batch : out).push_back(whole[p]);
    }
    if (in.empty() || out.empty()) return void(uses.other = "a product that takes it for a vector");
    if (!uses.products.empty() && (in != uses.in || out != uses.out))
      uses.other = "products over different dimensions";
    if (uses.products.empty()) uses.batch = batch, uses.in = in, uses.out = out;
    uses.products.add({id, operand});
  }

  const Graph& graph_;
  Table<Shown> shown_;
  Table<Uses> uses_;
};

}  // namespace tgraph::detail
