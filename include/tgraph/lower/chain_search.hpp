// Finds a graph's chains, with no look at sizes. It runs while compiling, to say which stages need code, and
// again at bind, on the graph that will run.
#pragma once

#include <tgraph/lower/chains.hpp>
#include <tgraph/lower/registry.hpp>
#include <tgraph/ops/reduce.hpp>

namespace tgraph::detail {

class ChainSearch {
 public:
  /// The nodes that are `excluded` stay out. With `most` at 1, each member is a stage, and is stored.
  constexpr ChainSearch(const Graph& graph, const Marks& excluded, int most = StageCode::most)
      : graph_(graph), excluded_(excluded), most_(most), facts_(graph.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      const NodeRecord& node = graph[id];
      facts_[id].owner = is_view(node) ? facts_[node.in[0]].owner : id;
      facts_[id].source = keeps_names(id) ? facts_[node.in[0]].source : id;
      for (const Id operand : node.in) ++facts_[operand].users;
    }
    for (const Id result : graph.results) facts_[result].users += 2;
  }

  /// Those with two members or more, and epilogues.
  constexpr Table<Chain> run() && {
    for (Id id = 0; id < graph_.size(); ++id) visit(id);
    for (const Id result : graph_.results) facts_[facts_[result].owner].is_stored = true;
    Table<Chain> found;
    for (Chain& chain : chains_) {
      if (most_ > 1 && !chain.reduces) find_product(chain);
      if (chain.start() == chain.last) continue;
      for (Stage& stage : chain.stages) describe(stage, chain.shape.back());
      found.add(chain);
    }
    return found;
  }

 private:
  enum class Part : std::uint8_t { none, map, reduction };

  struct Facts {
    Id owner = none;   // of the memory that it shows
    Id source = none;  // itself, or what it only broadcasts or permutes
    int users = 0;
    Part part = Part::none;
    int chain = none, stage = none;
    bool is_stored = false;
  };

  [[nodiscard]] constexpr bool keeps_names(Id id) const {
    const NodeRecord& node = graph_[id];
    if (!is_plain_view(node) || node.at.position != none || node.at.slides != none) return false;
    const Shape& from = graph_[node.in[0]].shape;
    if (!is_subset(from, node.shape)) return false;
    const Rule rule = rule_of(graph_, id);
    for (int p = 0; p < from.size(); ++p) {
      if (rule.position_of(rule.factor_at(0, p), the_result) != node.shape.find(from[p])) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr const Shape& source_shape(Id id) const { return graph_[facts_[id].source].shape; }

  /// The type that a node computes in: of its value, or of what it compares.
  [[nodiscard]] constexpr DType type_of(const NodeRecord& node) const {
    return compute_type(graph_[node.in[node.in.size() - 1]].dtype);
  }

  /// Whether a sum does better as a sink, which a product or a scatter adds straight into.
  [[nodiscard]] constexpr bool collects(const NodeRecord& sum) const {
    int sums = 0;
    for (Id operand : sum.in) {
      while (facts_[operand].users == 1 && is_plain_view(graph_[operand])) operand = graph_[operand].in[0];
      const NodeRecord& term = graph_[operand];
      if (facts_[operand].users != 1 || facts_[operand].part != Part::none || !term.op->does.accumulates ||
          term.op->elementwise != is_sum(term) || term.in.empty() || term.scope != sum.scope ||
          term.shape.size() < sum.shape.size())
        continue;
      if (!is_sum(term) || ++sums == 2) return true;
    }
    return false;
  }

  [[nodiscard]] constexpr bool is_map(const NodeRecord& node) const {
    if (!node.op->elementwise && !is_pointwise(*node.op)) return false;
    if (node.op->elementwise && node.op->has_own_kernels) return false;
    const DType type = type_of(node);
    // Besides that one type, there may be a comparison's result or a choice's condition.
    if (compute_type(node.dtype) != type && (node.dtype != DType::boolean || node.in.size() != 2))
      return false;
    for (const Id operand : node.in) {
      const bool chooses = node.op->elementwise && node.in.size() == 3 && operand == node.in[0];
      if (compute_type(graph_[operand].dtype) != (chooses ? DType::boolean : type)) return false;
      // A kernel of its own transposes in squares, which a few rows cannot fill.
      const Shape& shape = source_shape(operand);
      const int along = node.shape.empty() ? none : shape.find(node.shape.back());
      if (along != none && along != shape.size() - 1) return false;
    }
    return !is_sum(node) || !collects(node);
  }

  [[nodiscard]] constexpr bool is_row_reduction(const NodeRecord& node) const {
    // A sought extremum must have the very bits of an element in memory.
    if (node.op->work != Work::stream || node.op->has_own_kernels || node.at != Indexing{} ||
        node.attrs.as<Extremum>().is_sought)
      return false;
    const Shape& whole = graph_[node.in[0]].shape;
    if (!is_rows_of(node.shape, whole)) return false;
    for (const Id operand : node.in) {
      if (source_shape(operand) != whole || graph_[facts_[operand].owner].dtype != node.dtype) return false;
    }
    return true;
  }

  static constexpr bool is_rows_of(const Shape& rows, const Shape& whole) {
    return rows.size() + 1 == whole.size() && std::equal(rows.begin(), rows.end(), whole.begin());
  }

  [[nodiscard]] constexpr Part part_of(const NodeRecord& node) const {
    if (!has_kernel(node) || is_call(node) || node.op->updates || node.in.empty() ||
        !is_floating(type_of(node)))
      return Part::none;
    return is_map(node) ? Part::map : is_row_reduction(node) ? Part::reduction : Part::none;
  }

  /// Whether members that stand before the node may run after it, at no great cost in memory or cache.
  static constexpr bool may_overtake(const NodeRecord& node) {
    if (!has_kernel(node)) return node.op->does.made_by == MadeBy::nothing && !has_effect(node);
    return node.op->work != Work::products && !is_call(node) && !node.op->updates &&
           (!node.op->is_named || is_pointwise(*node.op));
  }

  /// A node joins a chain that it reads from, or that it follows at once.
  [[nodiscard]] constexpr bool may_join(int c, Id id) const {
    const NodeRecord& node = graph_[id];
    const Chain& chain = chains_[c];
    const bool fits =
        facts_[id].part == Part::reduction
            ? graph_[node.in[0]].shape == chain.shape
            : node.shape == chain.shape || (chain.reduces && is_rows_of(node.shape, chain.shape));
    if (!fits || node.mesh != graph_[chain.first].mesh || type_of(node) != type_of(graph_[chain.first]))
      return false;
    bool reads = false;
    for (const Id operand : node.in) {
      const Facts& read = facts_[operand];
      if (facts_[read.owner].chain != c) continue;
      // Another view may mix the rows, and a value in 16 bits is not what the registers held.
      if (read.source != read.owner || is_narrow(graph_[read.owner].dtype)) return false;
      reads = true;
    }
    return reads || chain.last == latest_;
  }

  constexpr void visit(Id id) {
    const NodeRecord& node = graph_[id];
    if (id > 0 && node.scope != graph_[id - 1].scope) open_ = {};
    if (is_view(node)) return;
    Facts& facts = facts_[id];
    facts.part = part_of(node);
    if (facts.part == Part::none && !may_overtake(node)) open_ = {};
    if (facts.part != Part::none && !excluded_[id]) join(id);
    for (const Id operand : node.in) {
      Facts& read = facts_[facts_[operand].owner];
      if (read.chain != facts.chain || read.stage != facts.stage) read.is_stored = true;
      if (read.chain != facts.chain && open_.contains(read.chain)) open_.erase(open_.find(read.chain));
    }
    if (!node.in.empty()) latest_ = id;
  }

  constexpr void join(Id id) {
    const NodeRecord& node = graph_[id];
    Facts& facts = facts_[id];
    const bool reduces = facts.part == Part::reduction;
    for (const int c : open_) facts.chain = may_join(c, id) ? c : facts.chain;
    if (facts.chain == none) {
      if (!reduces && node.shape.empty()) return;
      if (open_.size() == most_open) open_.erase(0);
      open_.push_back(facts.chain = chains_.add({reduces ? graph_[node.in[0]].shape : node.shape, id}));
    }
    Chain& chain = chains_[facts.chain];
    chain.last = id;
    chain.reduces = chain.reduces || reduces;
    using enum Stage::Kind;
    const Stage::Kind kind = reduces ? reduction : node.shape == chain.shape ? maps : statistics;
    const auto has_room = [&](const Stage& stage) {
      return stage.kind == kind && stage.members.size() < most_ &&
             stage.inputs.size() + node.in.size() <= StageCode::most;
    };
    if (reduces || chain.stages.empty() || !has_room(chain.stages[chain.stages.size() - 1]))
      chain.stages.add({kind});
    Stage& stage = chain.stages[facts.stage = chain.stages.size() - 1];
    for (const Id operand : node.in) {
      const Id source = facts_[operand].source;
      if (reduces || !(stage.members.contains(source) || stage.inputs.contains(source)))
        stage.inputs.push_back(source);
    }
    stage.members.push_back(id);
  }

  /// The product just before the chain, if it may wait for the chain's turn.
  constexpr void find_product(Chain& chain) const {
    Id product = chain.first;
    const NodeRecord& first = graph_[chain.first];
    const auto is_passed = [&](const NodeRecord& node) { return is_view(node) || may_overtake(node); };
    while (product > 0 && graph_[product].scope == first.scope && is_passed(graph_[product])) --product;
    const NodeRecord& node = graph_[product];
    if (!is_product(node) || node.scope != first.scope || node.mesh != first.mesh ||
        node.shape != chain.shape)
      return;
    Id result = product;
    bool is_read = false;
    for (Id id = product + 1; id <= chain.last; ++id) {
      const NodeRecord& user = graph_[id];
      for (int i = 0; i < user.in.size() && !is_view(user); ++i) {
        if (facts_[user.in[i]].owner != result) continue;
        if (facts_[id].chain == facts_[chain.first].chain && facts_[user.in[i]].source == result) {
          is_read = true;
        } else if (is_sum(user) && user.in[i] == product && facts_[product].users == 1 &&
                   user.shape == node.shape && id < chain.first &&
                   is_parameter(graph_[facts_[user.in[1 - i]].owner])) {
          result = id;
        } else {
          return;
        }
      }
    }
    if (!is_read) return;
    chain.product = product;
    chain.result = result;
  }

  constexpr void describe(Stage& stage, Id column) const {
    StageCode& code = stage.code;
    code.dtype = type_of(graph_[stage.members[0]]);
    code.inputs = stage.inputs.size();
    code.count = stage.members.size();
    for (int k = 0; k < code.inputs; ++k) {
      // A stage of statistics sees all its elements as one row.
      const NodeRecord& input = graph_[stage.inputs[k]];
      if (stage.kind == Stage::Kind::statistics ? input.shape.empty() : !input.shape.contains(column))
        code.steady |= 1U << k;
      if (input.dtype == DType::boolean) code.truths |= 1U << k;
    }
    for (int m = 0; m < code.count; ++m) {
      const NodeRecord& node = graph_[stage.members[m]];
      if (facts_[stage.members[m]].is_stored) code.stored |= 1U << (StageCode::most + m);
      if (node.dtype == DType::boolean) code.truths |= 1U << (StageCode::most + m);
      code.members[m].op = node.op;
      for (const Id operand : node.in) {
        const Id source = facts_[operand].source;
        const int member = stage.members.find(source);
        code.members[m].in[code.members[m].arity++] =
            member == none ? stage.inputs.find(source) : StageCode::most + member;
      }
    }
  }

  static constexpr int most_open = 4;

  const Graph& graph_;
  const Marks& excluded_;
  int most_;
  Table<Facts> facts_;
  Table<Chain> chains_;
  InlineVector<int, most_open> open_;  // the chains that nothing else has read from yet
  Id latest_ = none;                   // that has computed anything
};

}  // namespace tgraph::detail
