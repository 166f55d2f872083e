// The cost model's prices for the nodes of a recorded graph, at any shares of their factors. A search can
// then compare ways to split them without building a graph for each.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/plan/rates.hpp>

namespace tgraph::detail {

class Workload {
 public:
  /// The part of each factor of a node that a rank has.
  using Shares = InlineVector<double, max_factors>;

  /// A size that is not known counts as 1.
  Workload(const Graph& graph, GlobalSizes sizes, const MeshPosition& mesh, const Machines& machines)
      : graph_(graph), rates_(machines, graph, mesh), rules_(rules_of(graph)) {
    sizes.extend(graph);
    ranges_.reset(graph, sizes, mesh);
  }

  [[nodiscard]] const Rates& rates() const { return rates_; }
  [[nodiscard]] const Rule& rule(Id id) const { return rules_[id]; }
  [[nodiscard]] Index grains(Id dim) const { return ranges_.grains(graph_, dim); }

  [[nodiscard]] Shares whole(Id id) const {
    Shares shares;
    while (shares.size() < rules_[id].factors.size()) shares.push_back(1);
    return shares;
  }

  /// How often a node runs.
  [[nodiscard]] double times(Id id) const {
    double count = 1;
    for (Id loop = graph_[id].scope; loop != top_scope; loop = graph_.scopes[loop].parent)
      count *= size(graph_.scopes[loop].dim);
    return count;
  }

  /// Of the node's result, or of one of its operands.
  [[nodiscard]] double bytes(Id id, const Shares& shares, int tensor = the_result) const {
    const NodeRecord& node = graph_[tensor == the_result ? id : graph_[id].in[tensor]];
    auto count = static_cast<double>(size_of(node.dtype));
    for (const Id dim : node.shape) count *= size(dim);
    for (int f = 0; f < shares.size(); ++f)
      count *= rules_[id].position_of(f, tensor) == none ? 1 : shares[f];
    return count;
  }

  /// Of one run of its kernel.
  [[nodiscard]] double seconds(Id id, const Shares& shares) const {
    const NodeRecord& node = graph_[id];
    if (!has_kernel(node)) return 0;
    if (node.op->work == Work::lookup)
      return Rates::call + 2 * rates_.per_byte * bytes(id, shares, node.op->sparse ? 0 : the_result);
    double moved = bytes(id, shares);
    for (int i = 0; i < node.in.size(); ++i) moved += bytes(id, shares, i);
    Shares sizes = shares;
    for (int f = 0; f < sizes.size(); ++f) sizes[f] *= size(rules_[id].factors[f].dim);
    const double products =
        node.op->work == Work::products ? node.op->multiplications({sizes.begin(), sizes.end()}) : 0;
    return Rates::call + rates_.per_byte * moved + rates_.per_product * products;
  }

 private:
  [[nodiscard]] double size(Id dim) const {
    return static_cast<double>(std::max<Index>(ranges_[dim].size, 1));
  }

  const Graph& graph_;
  Rates rates_;
  Table<Rule> rules_;
  Ranges ranges_;
};

}  // namespace tgraph::detail
