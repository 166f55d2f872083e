// Mixed precision. Every op still computes in f32; this pass chooses the values that are stored in 16 bits:
//
//  - the weights, but for statistics;
//  - what the forward pass keeps for the backward one;
//  - what an elementwise op makes for a matrix product, in either pass.
//
// Sums, shares, carries, gradients of parameters and per-row statistics stay in f32, and so does what a
// trainer makes a statistic of. Only a node that owns memory changes its type: a view shows whatever its
// operand holds.
//
// Where products round their operands to the same 16 bits, as on a GPU, a value that only they read is stored
// so, and one that several read gets one copy. In bf16, which has f32's range, they write 16 bits too.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/logic.hpp>
#include <tgraph/ops/loop.hpp>

namespace tgraph::detail {

class Narrowing {
 public:
  Narrowing(Graph& graph, DType storage, DType product_operands)
      : graph_(graph),
        storage_(storage),
        products_round_(product_operands == storage),
        facts_(graph.size()) {}

  void run() && {
    const Id end = graph_.size();
    for (Id id = 0; id < end; ++id) study(id);
    widen_sources_of_statistics();
    if (products_round_) study_readers();
    for (Id id = 0; id < end; ++id) {
      if (graph_[id].dtype == DType::f32 && narrows(id)) graph_[id].dtype = storage_;
    }
    for (Id id = 0; id < end; ++id) widen_weights_for(id);
    for (Id id = 0; id < end && products_round_; ++id) share_copies_for(id);
    tidy(graph_);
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
    // Where products round:
    bool is_summed = false;      // it becomes, or is added into, a result, a total or a parameter's gradient
    bool is_read_whole = false;  // by something that does not round it
    bool is_padding = false;     // 16-bit values in windows, with zeros around them
    int products = 0;            // that read it
    Id copy = none;              // in 16 bits, for them
  };

  static bool reads_narrow(const NodeRecord& node) {
    return node.op->reads_narrow || !has_kernel(node.op->role);
  }

  [[nodiscard]] bool reduces(Id id) const {
    const NodeRecord& node = graph_[id];
    return node.op->role == Role::compute && node.op->work == Work::stream &&
           rule_of(graph_, id).factors.size() > node.shape.size();
  }

  void study(Id id) {
    const NodeRecord& node = graph_[id];
    const Role role = node.op->role;
    Facts& facts = facts_[id];
    facts.owner = is_view(role) ? facts_[node.in[0]].owner : id;
    facts.products_before = products_;
    if (is_view(role)) return;
    const auto of = [&](Id operand) -> Facts& { return facts_[facts_[operand].owner]; };
    const bool is_parameter = role == Role::parameter || role == Role::refresh;
    facts.is_weight = (is_parameter && !graph_.parameters[node.index()].is_wide) ||
                      (role == Role::exchange && node.attrs.as<Movement>().reduction == Reduction::none &&
                       of(node.in[0]).is_weight);
    facts.is_statistic = node.shape.empty() || (is_parameter && !facts.is_weight) || reduces(id);
    if (!facts.is_statistic && !node.in.empty() && node.op->work == Work::stream && role != Role::result)
      facts.is_statistic = std::ranges::all_of(node.in, [&](Id operand) { return of(operand).is_statistic; });
    for (const Id operand : node.in) {
      Facts& read = of(operand);
      const bool by_backward = node.site.backward && !graph_[read.owner].site.backward;
      read.needs_wide = read.needs_wide || !reads_narrow(node) || role == Role::gradient;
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
      const bool multiplies = graph_[id].op->work == Work::products;
      if (multiplies && parts[id] == sample) continue;
      for (const Id operand : graph_[id].in)
        parts[operand] = std::max(parts[operand], multiplies || reduces(id) ? sample : parts[id]);
    }
  }

  static bool rounds(const NodeRecord& node) { return node.op->work == Work::products; }

  static bool is_pad(const NodeRecord& node) { return node.op->sparse && node.op->work == Work::stream; }

  void study_readers() {
    for (const Id result : graph_.results) {
      facts_[result].is_summed = facts_[facts_[result].owner].is_read_whole = true;
    }
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      const Role role = node.op->role;
      const bool passes_on = facts_[id].is_summed && (!has_kernel(role) || role == Role::sum || is_pad(node));
      for (const Id operand : node.in) {
        if (passes_on || role == Role::gradient || role == Role::total) facts_[operand].is_summed = true;
        Facts& read = facts_[facts_[operand].owner];
        read.products += is_product(node) ? 1 : 0;
        if (!is_view(role) && !rounds(node) && !(role == Role::stack && saves(id))) read.is_read_whole = true;
      }
    }
  }

  /// The nodes before it are settled.
  bool narrows_for_products(Id id) {
    const NodeRecord& node = graph_[id];
    Facts& facts = facts_[id];
    const auto of = [&](int i) -> const Facts& { return facts_[facts_[node.in[i]].owner]; };
    const auto source = [&](int i) -> const NodeRecord& { return graph_[facts_[node.in[i]].owner]; };
    const bool is_sum = node.op->role == Role::sum;
    const bool is_made_by_products = !is_call(node) && rounds(graph_[maker_of(graph_, id)]);
    // A sum in f32 takes in its operands' memory, which is worth a copy if that serves several products.
    if (!facts.is_read_whole && (is_made_by_products || (is_sum && facts.products < 2))) return true;
    if (storage_ != DType::bf16 || facts.is_summed) return false;
    if (is_made_by_products) return true;
    for (int i = 0; is_sum && i < 2; ++i) {
      if (rounds(source(i)) && is_narrow(source(i).dtype) && of(1 - i).is_weight) return true;  // a bias
    }
    facts.is_padding =
        is_sum ? of(0).is_padding && of(1).is_padding : is_pad(node) && is_narrow(source(0).dtype);
    return facts.is_padding;
  }

  void share_copies_for(Id id) {
    for (int i = 0; is_product(graph_[id]) && i < 2; ++i) {
      const Id operand = graph_[id].in[i];
      Facts& facts = facts_[operand];
      if (facts.products < 2 || graph_[operand].dtype != DType::f32 ||
          graph_[operand].scope != graph_[id].scope)
        continue;
      if (facts.copy == none) graph_[facts.copy = append_after<Copy>(graph_, operand)].dtype = storage_;
      graph_[id].in[i] = facts.copy;
    }
  }

  /// Whether the node is a forward scan's stack that only its backward scan reads.
  [[nodiscard]] bool saves(Id id) const {
    const NodeRecord& node = graph_[id];
    if (node.op->role != Role::stack || facts_[id].needs_wide || facts_[facts_[node.in[0]].owner].needs_wide)
      return false;
    return std::ranges::any_of(graph_.scopes,
                               [&](const Scope& scope) { return scope.forward == node.at.loop; });
  }

  [[nodiscard]] bool narrows(Id id) {
    const NodeRecord& node = graph_[id];
    const Facts& facts = facts_[id];
    if (facts.is_weight) return true;
    if (facts.is_statistic || facts.needs_wide ||
        std::ranges::count(node.partial, Reduction::none) < max_axes)
      return false;
    if (saves(id) || (products_round_ && narrows_for_products(id))) return true;
    if (node.op->role != Role::compute || !node.op->elementwise) return false;
    // A scan keeps a copy in a stack, so the forward pass can go on from the value with all its bits.
    return facts.is_multiplied || (facts.is_kept && node.scope == top_scope);
  }

  void widen_weights_for(Id id) {
    for (int i = 0; !reads_narrow(graph_[id]) && i < graph_[id].in.size(); ++i) {
      const Id operand = graph_[id].in[i];
      if (!is_narrow(graph_[facts_[operand].owner].dtype)) continue;
      const Id copy = append_after<Own>(graph_, operand);
      graph_[copy].dtype = DType::f32;
      graph_[copy].scope = graph_[id].scope;
      graph_[id].in[i] = copy;
    }
  }

  Graph& graph_;
  DType storage_;
  bool products_round_;
  Table<Facts> facts_;
  int products_ = 0;
};

inline void narrow_storage(Graph& graph, DType storage, DType product_operands) {
  if (is_narrow(storage)) Narrowing(graph, storage, product_operands).run();
}

}  // namespace tgraph::detail
