// LoRA as a pass: each product with a chosen matrix gains that with two thin factors.
#pragma once

#include <tgraph/bind/matrix_uses.hpp>
#include <tgraph/ops/arithmetic.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/optim/layout.hpp>

namespace tgraph::detail {

struct LoraRank : Dim<"lora_rank"> {};

/// As peft names it: `q.weight` has `q.lora_A`, and `q` has that too.
inline Path factor_path(Path path, std::string_view factor) {
  if (path.back() == "weight") path.pop_back();
  if (path.size() == 8) fail("tgraph: the parameter ", path_text(path), " nests too deeply for an adapter.");
  path.push_back(factor);
  return path;
}

/// The name that the first factor would have.
inline std::string factor_name(const Path& path) {
  const std::string name = path_text(path);
  return path.back() == "weight" ? name.substr(0, name.size() - 6) + "lora_A" : name + ".lora_A";
}

/// Gives the linear layers of a graph that has no training step yet adapters.
class LinearLayers {
  using Uses = MatrixUses::Uses;

 public:
  explicit LinearLayers(Context& context) : context_(context), graph_(context.graph), uses_(graph_) {}

  /// Why the parameter is no linear layer's matrix; empty if it is one.
  [[nodiscard]] std::string obstacle(int parameter) const {
    const Uses& uses = uses_[parameter];
    if (!uses.other.empty()) return text("the model reads it by ", uses.other);
    return uses.products.empty() ? "no product reads it" : "";
  }

  /// Appends the parameter's two factors to the table. The graph needs a `tidy` afterwards.
  void adapt(int parameter, double scale) {
    const Uses& uses = uses_[parameter];
    const Shape rank{graph_.dim(LoraRank::spec)};
    const Ref a = add_factor(parameter, "lora_A", union_of(union_of(uses.batch, rank), uses.in));
    const Ref b = add_factor(parameter, "lora_B", union_of(union_of(uses.batch, uses.out), rank));
    for (const auto& [id, operand] : uses.products) {
      const NodeRecord plain = graph_[id];
      const InScope scope(context_, plain.scope);
      context_.site = plain.site;
      Shape thin;
      for (const Id dim : plain.shape) {
        if (!uses.out.contains(dim)) thin.push_back(dim);
      }
      const Id matrix = plain.in[operand];
      const Ref low = product(context_[plain.in[1 - operand]], layer_of(a, matrix), union_of(thin, rank));
      const Ref term = product(low * number(low, scale), layer_of(b, matrix), plain.shape);
      // The sum takes the product's place, so its readers need no change.
      const Id sum = (context_[graph_.nodes.add(plain)] + term).id;
      graph_[id] = graph_[sum];
    }
  }

 private:
  /// It is cut wherever it has a dimension along which the matrix is.
  Ref add_factor(int parameter, std::string_view name, const Shape& own) {
    const Argument matrix = graph_.parameters[parameter];
    Argument factor{matrix.dtype, {}, factor_path(matrix.path, name), matrix.stacks};
    factor.is_adapter = true;
    for (int p = 0; p < matrix.stacks.size(); ++p) factor.shape.push_back(matrix.shape[p]);
    factor.shape = union_of(factor.shape, own);
    if (matrix.dist != none) {
      Dist dist = graph_.dists[matrix.dist];
      for (int& position : dist.sharded.of)
        position = position == none ? none : factor.shape.find(matrix.shape[position]);
      factor.dist = graph_.dists.add(dist);
    }
    context_.site = {};
    return emit_leaf<Parameter>(context_, factor.dtype, factor.shape,
                                Numbered{graph_.parameters.add(factor)});
  }

  /// The layer of `factor` that `view` is of its matrix.
  Ref layer_of(Ref factor, Id view) {
    const NodeRecord node = graph_[view];
    if (is_parameter(node)) return factor;
    const Ref outer = layer_of(factor, node.in[0]);
    if (node.at.position == none) return outer;
    if (is_op<Each>(node)) return each(outer, node.scope);
    return slice_at(outer, 0, {}, node.at.start.constant);
  }

  Context& context_;
  Graph& graph_;
  MatrixUses uses_;
};

}  // namespace tgraph::detail
