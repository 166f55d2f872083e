// Which stages of a pipeline run each node. Every stage runs its own layers of the scans over them. What
// follows from such a scan's last carry is on the stage where that ends, what only leads to its first carry
// is on the stage where it begins, and the rest is on all.
#pragma once

#include <optional>
#include <tgraph/flow/flows.hpp>
#include <tgraph/optim/fuse.hpp>

namespace tgraph::detail {

struct Presence {
  Residence where = Residence::all;
  int position = none;  // of the layers
  friend bool operator==(Presence, Presence) = default;
};

inline bool is_one_stage(Residence where) { return where == Residence::first || where == Residence::last; }

/// The values that are only terms of parameters' gradients.
inline Marks gradient_terms(const Graph& graph, const Flows& flows) {
  Marks terms(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    terms[id] = static_cast<char>(
        !flows.users(id).empty() && std::ranges::all_of(flows.users(id), [&](Flows::Edge edge) {
          const NodeRecord& user = graph[edge.user];
          const bool only_adds =
              is_sum(user) || (user.in.size() == 1 && !has_kernel(user) && passes_shares(user, {0}));
          return is_gradient(user) || (terms[edge.user] && only_adds);
        }));
  }
  return terms;
}

class Residences {
 public:
  /// `graph` is tidy, and its layers are not cut yet. Unless `places_parameters`, those stay where their
  /// records say.
  Residences(const Graph& graph, bool places_parameters)
      : graph_(graph),
        flows_(graph),
        places_parameters_(places_parameters),
        terms_(gradient_terms(graph, flows_)),
        homes_(graph.size()),
        of_loops_(graph.scopes.size(), Residence::all) {
    for (Id id = 0; id < graph.size(); ++id) homes_[id] = follow_operands(id);
    follow_users();
  }

  Presence operator[](Id id) const { return homes_[id]; }

  /// Whether the stages share out the passes of a loop.
  [[nodiscard]] bool is_cut(Id loop) const {
    if (loop == none || loop == top_scope) return false;
    const Scope& scope = graph_.scopes[loop];
    return scope.chunk == 0 && scope.dim == graph_.pipeline.dim &&
           (scope.parent == top_scope || scope.parent == graph_.pipeline.loop);
  }

  /// The outermost loop that holds the node or that it leaves, but for that of the micro-batches; or `none`.
  [[nodiscard]] Id loop_of(Id id) const {
    const Id scope = leaves_loop(graph_[id]) ? graph_[id].at.loop : graph_[id].scope;
    const Id outer = graph_.child_toward(top_scope, scope);
    return outer != none && outer == graph_.pipeline.loop ? graph_.child_toward(outer, scope) : outer;
  }

  /// Where a node needs its operand `i`. Nothing if it takes that as it is.
  [[nodiscard]] std::optional<Presence> wanted(Id id, int i) const {
    const NodeRecord& node = graph_[id];
    const Id loop = loop_of(id), operand = node.in[i];
    if (optimizes(node) || is_result(node) || (loop != none && graph_.encloses(loop, graph_[operand].scope)))
      return {};
    if (is_cut(loop)) {
      if (node.scope == loop && enters_loop(node)) return Presence{Residence::layers, 0};
      return Presence{node.scope == loop && is_carry(node) ? end_of(loop, false) : Residence::all};
    }
    const Presence home = homes_[id];
    if (home.where == Residence::layers) {
      const Rule& rule = flows_.rule(id);
      const int position = rule.position_of(rule.factor_at(the_result, home.position), i);
      return position == none ? Presence{} : Presence{Residence::layers, position};
    }
    return home;
  }

 private:
  [[nodiscard]] Residence end_of(Id scan, bool is_last) const {
    return graph_.scopes[scan].reverse == is_last ? Residence::first : Residence::last;
  }

  /// The stage of the latest operand that only one has.
  [[nodiscard]] Residence stage_of_operands(Id first, Id end) const {
    Id latest = none;
    for (Id id = first; id < end; ++id) {
      for (const Id operand : graph_[id].in) {
        if (operand < first && is_one_stage(homes_[operand].where)) latest = std::max(latest, operand);
      }
    }
    return latest == none ? Residence::all : homes_[latest].where;
  }

  Presence follow_operands(Id id) {
    const NodeRecord& node = graph_[id];
    const Id loop = loop_of(id);
    if (is_cut(loop)) {
      if (node.at.loop != loop) return {};
      if (stacks_passes(node)) return {Residence::layers, 0};
      return {ends_carry(node) ? end_of(loop, true) : Residence::shares};
    }
    if (loop != none) {
      Id end = id;
      const bool begins =
          graph_.encloses(loop, node.scope) && (id == 0 || !graph_.encloses(loop, graph_[id - 1].scope));
      while (begins && end < graph_.size() && graph_.encloses(loop, graph_[end].scope)) ++end;
      if (begins) of_loops_[loop] = stage_of_operands(id, end);
      return {of_loops_[loop]};
    }
    if (optimizes(node)) return {};
    if (is_result(node)) return homes_[node.in[0]];
    if (is_parameter(node) || is_gradient(node)) {
      const Residence stored = graph_.parameters[node.index()].residence;
      const Residence given = is_gradient(node) ? homes_[node.in[0]].where : Residence::all;
      if (stored == Residence::all && (is_one_stage(given) || given == Residence::shares))
        return {Residence::shares};
      return {stored, stored == Residence::layers ? 0 : none};
    }
    if (const int position = passed_layers(id); position != none) return {Residence::layers, position};
    return {adds_shares(id) ? Residence::shares : stage_of_operands(id, id + 1)};
  }

  /// The position in its result at which a node passes an operand's layers on one by one, or `none`.
  [[nodiscard]] int passed_layers(Id id) const {
    const NodeRecord& node = graph_[id];
    const Rule& rule = flows_.rule(id);
    if (is_call(node) || node.at.slides != none || node.op->updates || node.op->is_named || fills_halos(node))
      return none;
    for (int i = 0; i < node.in.size(); ++i) {
      const Presence has = homes_[node.in[i]];
      const int factor = has.where == Residence::layers ? rule.factor_at(i, has.position) : none;
      const int position = rule.position_of(factor, the_result);
      bool passes = position != none && rule.factor_at(the_result, position) == factor &&
                    node.shape[position] == graph_.pipeline.dim;
      for (int k = 0; passes && k < node.in.size(); ++k) {
        const int at = rule.position_of(factor, k);
        passes = at == none || graph_[node.in[k]].shape[at] == graph_.pipeline.dim;
      }
      if (passes) return position;
    }
    return none;
  }

  /// The stages' terms of a gradient, as those of a tied weight, are added up once, after all micro-batches.
  [[nodiscard]] bool adds_shares(Id id) const {
    const NodeRecord& node = graph_[id];
    const auto has = [&](Residence where) {
      return std::ranges::any_of(node.in, [&](Id operand) { return homes_[operand].where == where; });
    };
    if (leaves_loop(node)) return has(Residence::shares);
    if (!terms_[id]) return false;
    if (is_sum(node)) return has(Residence::shares) || (has(Residence::first) && has(Residence::last));
    return node.in.size() == 1 && has(Residence::shares) && passes_shares(node, {0});
  }

  /// What all stages could make is made only by the one that needs it. Results are sent to all anyway.
  void follow_users() {
    using Need = std::optional<Residence>;
    Table<Need> needs(graph_.size()), of_loops(graph_.scopes.size());
    const auto join = [](Need& need, Need more) {
      if (more) need = is_one_stage(*more) && need.value_or(*more) == *more ? *more : Residence::all;
    };
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      const NodeRecord& node = graph_[id];
      const Id loop = loop_of(id);
      if (is_result(node)) join(needs[node.in[0]], needs[id]);
      if (loop != none && node.at.loop == loop) join(of_loops[loop], needs[id]);
      const bool is_free = !is_cut(loop) && !is_gradient(node) && !optimizes(node) && !is_input(node) &&
                           (places_parameters_ || !is_parameter(node));
      if (is_free && homes_[id].where == Residence::all)
        homes_[id].where = (loop == none ? needs[id] : of_loops[loop]).value_or(Residence::all);
      if (loop != none && !is_cut(loop)) of_loops_[loop] = homes_[id].where;
      for (int i = 0; i < node.in.size(); ++i) {
        if (const std::optional<Presence> want = wanted(id, i)) join(needs[node.in[i]], want->where);
      }
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (const Id loop = loop_of(id); loop != none && !is_cut(loop)) homes_[id].where = of_loops_[loop];
      if (is_result(graph_[id])) homes_[id] = homes_[graph_[id].in[0]];
    }
  }

  const Graph& graph_;
  Flows flows_;
  bool places_parameters_;
  Marks terms_;
  Table<Presence> homes_;
  Table<Residence> of_loops_;  // that are not cut
};

}  // namespace tgraph::detail
