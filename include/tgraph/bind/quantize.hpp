// Which parameters `Options::weights` quantizes, and which way their blocks run.
#pragma once

#include <tgraph/bind/matrix_uses.hpp>
#include <tgraph/optim/layout.hpp>
#include <tgraph/tensor/options.hpp>

namespace tgraph::detail {

/// The parameters that the options keep from training. Empty if they say nothing on that.
inline Marks frozen_by(const Graph& graph, const Options& options) {
  const bool has_adapters = std::ranges::any_of(graph.parameters, &Argument::is_adapter);
  if (options.frozen.empty() && options.trainable.empty() && !has_adapters) return {};
  const Names names = parameter_names(graph);
  const std::vector<bool> barred = chosen_by(options.frozen, names),
                          allowed = chosen_by(options.trainable, names);
  Marks frozen;
  for (std::size_t i = 0; i < names.size(); ++i)
    frozen.add(static_cast<char>(
        barred[i] || (options.trainable.empty() ? has_adapters && !graph.parameters[frozen.size()].is_adapter
                                                : !allowed[i])));
  return frozen;
}

/// Blocks run along what a product sums over, or else along a table's entry. Where other dimensions break
/// that up, they take the last part. `graph` has no training step yet.
inline void choose_quantized(Graph& graph, const Options& options) {
  if (!is_quantized(options.weights))
    fail("tgraph: Options::weights is ", name_of(options.weights),
         ", but must be int8, int4, or f32 for neither. 16 bits are for Options::dtype.");
  const MatrixUses all(graph);
  const Marks frozen = frozen_by(graph, options);
  for (int i = 0; i < graph.parameters.size(); ++i) {
    Argument& parameter = graph.parameters[i];
    const MatrixUses::Uses& uses = all[i];
    const int layers = parameter.stacks.size();
    if (parameter.dtype != DType::f32 || parameter.is_wide || parameter.is_adapter ||
        (!frozen.empty() && !frozen[i]) || parameter.shape.size() - layers < 2 ||
        (uses.products.empty() && uses.indexed == none))
      continue;
    const auto is_along = [&](int p) {
      return uses.products.empty() ? parameter.shape[p] != uses.indexed
                                   : uses.in.contains(parameter.shape[p]);
    };
    int end = parameter.shape.size();
    while (!is_along(end - 1)) --end;
    int first = end - 1;
    while (first > layers && is_along(first - 1)) --first;
    parameter.quantized = {uses.indexed == none ? options.weights : DType::int8,
                           static_cast<std::int8_t>(first), static_cast<std::int8_t>(end)};
  }
}

}  // namespace tgraph::detail
