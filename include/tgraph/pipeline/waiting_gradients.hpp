// The stage before waits for the gradient of a stage's input, and for no gradient of a weight. So the
// products that make those go into a scan of their own, which runs when the stage would be idle. What they
// read of the backward scan is kept for it.
#pragma once

#include <tgraph/lower/micro_batches.hpp>
#include <tgraph/pipeline/residence.hpp>

namespace tgraph::detail {

class WaitingGradients {
 public:
  /// Its pipeline has a loop.
  explicit WaitingGradients(const Graph& graph)
      : before_(graph),
        graph_(graph),
        flows_(graph),
        backward_(MicroPhases(graph, ScopeSpans(graph)).backward),
        mirrors_(graph.size(), none) {}

  /// Nothing if no product can wait.
  std::optional<Graph> run() && {
    if (backward_ == none) return {};
    Scope scope = before_.scopes[backward_];
    scope.forward = none;
    scope.can_wait = true;
    scan_ = graph_.scopes.add(scope);
    const Marks terms = gradient_terms(before_, flows_);
    bool has_any = false;
    for (Id exit = 0; exit < before_.size(); ++exit) {
      const bool is_layers =
          stacks_passes(before_[exit]) && before_[exit].at.loop == backward_ && terms[exit];
      const Id product = is_layers ? product_behind(exit) : none;
      if (product == none) continue;
      graph_[exit].at.loop = graph_[exit].at.start.scan = scan_;
      for (Id id = exit; id != product;) graph_[id = before_[id].in[0]].scope = scan_;
      for (int i = 0; i < before_[product].in.size(); ++i) {
        const Id operand = mirror(before_[product].in[i]);
        graph_[product].in[i] = operand;
      }
      has_any = true;
    }
    if (!has_any) return {};
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  /// The product whose value only the stack gets, perhaps from other ranks; or `none`.
  [[nodiscard]] Id product_behind(Id exit) const {
    const auto has_room = [this](Id operand) {
      return before_[owner_of(before_, operand)].shape.size() < max_rank;
    };
    for (Id id = before_[exit].in[0]; before_[id].scope == backward_ && flows_.users(id).size() == 1;
         id = before_[id].in[0]) {
      const NodeRecord& node = before_[id];
      if (is_product(node)) return !node.op->is_named && std::ranges::all_of(node.in, has_room) ? id : none;
      if (!is_plain_view(node) && !communicates(node)) break;
    }
    return none;
  }

  /// A value of the backward scan, in the new one.
  Id mirror(Id id) {
    if (before_[id].scope != backward_) return id;
    if (mirrors_[id] != none) return mirrors_[id];
    NodeRecord node = before_[id];
    node.repeats = false;
    if (is_view(node) && !leaves_loop(node)) {
      node.in[0] = mirror(node.in[0]);
      if (node.at.start.scan == backward_) node.at.start.scan = scan_;
    } else {
      NodeRecord kept = node;
      kept.op = &op_info<Stack>;
      kept.shape.insert(0, before_.scopes[backward_].dim);
      kept.in = {id};
      kept.attrs = {};
      kept.scope = before_.scopes[backward_].parent;
      kept.at = {.position = 0, .start = {.scan = backward_}, .loop = backward_};
      node.op = &op_info<Each>;
      node.dtype = compute_type(node.dtype);
      node.in = {graph_.nodes.add(kept)};
      node.attrs = {};
      node.at = {.position = 0, .start = {.scan = scan_}};
    }
    node.scope = scan_;
    return mirrors_[id] = graph_.nodes.add(node);
  }

  const Graph& before_;
  Graph graph_;
  Flows flows_;
  Id backward_, scan_ = none;
  Table<Id> mirrors_;
};

}  // namespace tgraph::detail
