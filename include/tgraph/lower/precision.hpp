// Mixed precision. Every op sums in f32, and products may round their operands to the storage type. This pass
// chooses the values that are stored in 16 bits:
//
//  - the weights, but for statistics;
//  - what the forward pass keeps for the backward one;
//  - what an elementwise op makes for a matrix product, in either pass.
//
// Sums, shares, carries, gradients of parameters and per-row statistics stay in f32, and so does what a
// trainer makes a statistic of. Only a node that owns memory changes its type: a view shows whatever its
// operand holds.
#pragma once

#include <tgraph/graph/print.hpp>
#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/gather.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/ops/product.hpp>

namespace tgraph::detail {

inline bool reads_narrow(const NodeRecord& node) { return node.op->reads_narrow || !has_kernel(node); }

class Narrowing {
 public:
  Narrowing(Graph& graph, DType storage) : graph_(graph), storage_(storage), facts_(graph.size()) {}

  void run() && {
    const Id end = graph_.size();
    for (Id id = 0; id < end; ++id) study(id);
    for (NodeRecord& node : graph_.nodes) node.precision = storage_;
    widen_sources_of_statistics();
    for (Id id = 0; id < end; ++id) {
      if (graph_[id].dtype == DType::f32 && narrows(id)) graph_[id].dtype = storage_;
    }
  }

 private:
  struct Facts {
    Id owner = none;            // of the memory that it shows
    bool is_weight = false;     // a parameter, or one that ranks have moved
    bool is_statistic = false;  // made of nothing but reductions, scalars and wide parameters
    bool needs_wide = false;
    bool is_multiplied = false;
    bool is_kept = false;
    int products_before = 0;  // its latest reader so far
  };

  [[nodiscard]] bool reduces(Id id) const {
    const NodeRecord& node = graph_[id];
    return is_plain_kernel(node) && node.op->work == Work::stream &&
           rule_of(graph_, id).factors.size() > node.shape.size();
  }

  void study(Id id) {
    const NodeRecord& node = graph_[id];
    Facts& facts = facts_[id];
    facts.owner = is_view(node) ? facts_[node.in[0]].owner : id;
    facts.products_before = products_;
    if (is_view(node)) return;
    const auto of = [&](Id operand) -> Facts& { return facts_[facts_[operand].owner]; };
    const bool is_stored = node.op->does.lies == Lies::in_weights;
    facts.is_weight = (is_stored && !graph_.parameters[node.index()].is_wide) ||
                      (!is_stored && exchanges(node) &&
                       node.attrs.as<Movement>().reduction == Reduction::none && of(node.in[0]).is_weight);
    facts.is_statistic = node.shape.empty() || (is_stored && !facts.is_weight) || reduces(id);
    if (!facts.is_statistic && !node.in.empty() && node.op->work == Work::stream && !is_result(node))
      facts.is_statistic = std::ranges::all_of(node.in, [&](Id operand) { return of(operand).is_statistic; });
    for (const Id operand : node.in) {
      Facts& read = of(operand);
      const bool by_backward = node.site.backward && !graph_[read.owner].site.backward;
      read.needs_wide = read.needs_wide || !reads_narrow(node) || is_gradient(node);
      read.is_multiplied = read.is_multiplied || is_product(node);
      read.is_kept = read.is_kept || (by_backward && products_ > read.products_before);
      read.products_before = products_ + (is_product(node) ? 1 : 0);
    }
    if (is_product(node)) ++products_;
  }

  /// From each assigned statistic back to the samples that it sums up, and from those to the products that
  /// made them. A mean of 300 and a variance of 1 do not survive samples in bf16.
  void widen_sources_of_statistics() {
    enum Part : std::uint8_t { unrelated, sample, summary };
    Table<Part> parts(graph_.size(), unrelated);
    for (const Argument& parameter : graph_.parameters) {
      if (parameter.assigned != none) parts[graph_.results[parameter.assigned]] = summary;
    }
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (parts[id] == unrelated) continue;
      facts_[id].needs_wide = true;
      graph_[id].precision = DType::f32;
      const bool multiplies = graph_[id].op->work == Work::products;
      if (multiplies && parts[id] == sample) continue;
      for (const Id operand : graph_[id].in)
        parts[operand] = std::max(parts[operand], multiplies || reduces(id) ? sample : parts[id]);
    }
  }

  /// Whether the node is a forward scan's stack that only its backward scan reads.
  [[nodiscard]] bool saves(Id id) const {
    const NodeRecord& node = graph_[id];
    if (!stacks_passes(node) || facts_[id].needs_wide || facts_[facts_[node.in[0]].owner].needs_wide)
      return false;
    return std::ranges::any_of(graph_.scopes,
                               [&](const Scope& scope) { return scope.forward == node.at.loop; });
  }

  [[nodiscard]] bool narrows(Id id) const {
    const NodeRecord& node = graph_[id];
    const Facts& facts = facts_[id];
    if (facts.is_weight) return true;
    if (facts.is_statistic || facts.needs_wide ||
        std::ranges::count(node.partial, Reduction::none) < max_axes)
      return false;
    if (saves(id)) return true;
    if (!is_plain_kernel(node) || !node.op->elementwise) return false;
    // A scan keeps a copy in a stack, so the forward pass can go on from the value with all its bits.
    return facts.is_multiplied || (facts.is_kept && node.scope == top_scope);
  }

  Graph& graph_;
  DType storage_;
  Table<Facts> facts_;
  int products_ = 0;
};

/// Whether the node can read that operand as it is stored.
inline bool reads_stored(const Graph& graph, const NodeRecord& node, int operand) {
  const auto stored = [&](int i) { return graph[owner_of(graph, node.in[i])].dtype; };
  if (!is_quantized(stored(operand))) return !is_narrow(stored(operand)) || reads_narrow(node);
  if (is_op<Contract>(node)) return operand == 0 || !is_quantized(stored(0));
  return is_view(node) || is_op<Own>(node) || (is_op<Gather>(node) && operand == 0);
}

/// Gives each value the type that it is stored in, and an f32 copy for the readers that need one.
inline void apply_precision(Graph& graph, DType storage) {
  bool has_blocks = false;
  for (NodeRecord& node : graph.nodes) {
    if (!is_parameter(node)) continue;
    const Argument& parameter = graph.parameters[node.index()];
    if (!is_quantized(parameter.quantized.format)) continue;
    node.dtype = parameter.quantized.format;
    has_blocks = true;
    if (parameter.group != none)
      fail("tgraph::bind: ", path_text(parameter.path), " is held in ", name_of(node.dtype),
           ", and cannot be trained. Freeze it, or train LoRA adapters.");
  }
  if (is_narrow(storage)) Narrowing(graph, storage).run();
  if (!is_narrow(storage) && !has_blocks) return;
  const auto widened = [&](Id value, Id scope) {
    const Id copy = append_after<Own>(graph, value);
    graph[copy].dtype = DType::f32;
    graph[copy].scope = scope;
    return copy;
  };
  for (Id id = 0, end = graph.size(); id < end; ++id) {
    for (int i = 0; i < graph[id].in.size(); ++i) {
      if (reads_stored(graph, graph[id], i)) continue;
      const Id operand = graph[id].in[i],
               copy = widened(operand, graph[has_kernel(graph[id]) ? id : operand].scope);
      graph[id].in[i] = copy;
    }
  }
  for (Id& result : graph.results) {
    if (is_quantized(graph[owner_of(graph, result)].dtype)) result = widened(result, top_scope);
  }
  tidy(graph);
}

}  // namespace tgraph::detail
