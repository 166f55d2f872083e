// Dimension traces: where each dimension of a node comes from and goes to, and what computes on it on the
// way.
#pragma once

#include <algorithm>
#include <tgraph/flow/flows.hpp>
#include <tgraph/graph/value.hpp>

namespace tgraph {

/// One dimension of one node.
struct NodeDim {
  int node = -1;
  int position = -1;
  friend constexpr bool operator==(NodeDim, NodeDim) = default;
};

namespace detail {

/// A set of dimensions: for each node, a bit for each position.
class DimSet {
 public:
  constexpr explicit DimSet(const Graph& graph, NodeDim first = {}) : bits_(graph.size()) { add(first); }

  [[nodiscard]] constexpr bool has(NodeDim dim) const {
    return dim.position != none && (bits_[dim.node] & bit(dim)) != 0;
  }

  /// Returns whether it is new.
  constexpr bool add(NodeDim dim) {
    if (dim.position == none || has(dim)) return false;
    bits_[dim.node] |= bit(dim);
    return true;
  }

  [[nodiscard]] constexpr std::vector<NodeDim> at(Id node) const {
    std::vector<NodeDim> dims;
    for (int p = 0; p < max_rank; ++p) {
      if (has({node, p})) dims.push_back({node, p});
    }
    return dims;
  }

 private:
  static constexpr unsigned bit(NodeDim dim) { return 1U << static_cast<unsigned>(dim.position); }

  Table<unsigned> bits_;
};

class Tracer {
  /// Calls `follow(from, to)` for each link between two dimensions, until none returns true. A factor links
  /// an operand to the result, and a scan links a carry's next value back to the carry.
  template <class Follow>
  constexpr void to_fixed_point(const Follow& follow) const {
    std::vector<std::pair<NodeDim, NodeDim>> links;
    for (Id id = 0; id < graph_.size(); ++id) {
      const Rule& rule = flows_.rule(id);
      for (int f = 0; f < rule.factors.size(); ++f) {
        const NodeDim to{id, rule.position_of(f, the_result)};
        for (int i = 0; i < graph_[id].in.size(); ++i)
          links.push_back({{graph_[id].in[i], rule.position_of(f, i)}, to});
        if (nexts_[id] != none) links.push_back({{nexts_[id], to.position}, to});
      }
    }
    for (bool again = true; again; std::ranges::reverse(links)) {
      again = false;
      for (const auto& [from, to] : links) again = follow(from, to) || again;
    }
  }

 public:
  constexpr explicit Tracer(const Graph& graph) : graph_(graph), flows_(graph), nexts_(nexts_of(graph)) {}

  /// `dim`, and all that it comes from.
  [[nodiscard]] constexpr DimSet upstream(NodeDim dim) const {
    DimSet found(graph_, dim);
    to_fixed_point([&](NodeDim from, NodeDim to) { return found.has(to) && found.add(from); });
    return found;
  }

  [[nodiscard]] constexpr DimSet downstream(NodeDim dim) const { return downstream(DimSet(graph_, dim)); }

  /// `found`, and all that comes from it.
  [[nodiscard]] constexpr DimSet downstream(DimSet found) const {
    to_fixed_point([&](NodeDim from, NodeDim to) { return found.has(from) && found.add(to); });
    return found;
  }

  /// The nodes that `last` needs, or is, which reduce one of `dims`, slide along it or need it whole.
  [[nodiscard]] constexpr std::vector<int> computing_on(const DimSet& dims, Id last) const {
    const Marks needed = live_nodes(graph_, Table<Id>(1, last));
    std::vector<int> nodes;
    for (Id id = 0; id < graph_.size(); ++id) {
      bool computes = false;
      for (int i = 0; needed[id] && i < graph_[id].in.size(); ++i) {
        for (const NodeDim dim : dims.at(graph_[id].in[i])) {
          const int factor = flows_.rule(id).factor_at(i, dim.position);
          computes = computes || factor == none || flows_.rule(id).factors[factor].use != Use::pass;
        }
      }
      if (computes) nodes.push_back(id);
    }
    return nodes;
  }

 private:
  const Graph& graph_;
  Flows flows_;
  Table<Id> nexts_;
};

struct Label : Op {
  static constexpr std::string_view name = "label";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

}  // namespace detail

/// The same value, under a name by which `Flow` finds it and `text()` prints it. It costs nothing.
template <detail::Name N, AnyValue V>
constexpr V label(V x, detail::Where where = detail::Where::current()) {
  const detail::Ref ref = detail::ref_of(x);
  const detail::CallSite site(ref, where);
  const int index = ref.context->graph.labels.add(N.view());
  return detail::Access::wrap<V>(detail::emit_from<detail::Label>(ref, ref.shape(), detail::Labelled{index}));
}
}  // namespace tgraph
