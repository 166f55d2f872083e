// A tidy graph's edges in both directions, and its rules: what every walk along dimensions needs.
#pragma once

#include <span>
#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

class Flows {
 public:
  struct Edge {
    Id user = none;
    int operand = 0;
  };

  constexpr explicit Flows(const Graph& graph) : rules_(rules_of(graph)), ends_(graph.size() + 1) {
    for (const NodeRecord& node : graph.nodes) {
      for (const Id operand : node.in) ++ends_[operand + 1];
    }
    for (Id id = 0; id < graph.size(); ++id) ends_[id + 1] += ends_[id];
    edges_ = Table<Edge>(ends_[graph.size()] + 1);
    for (Id id = 0; id < graph.size(); ++id) {
      for (int i = 0; i < graph[id].in.size(); ++i) edges_[ends_[graph[id].in[i]]++] = {id, i};
    }
  }

  [[nodiscard]] constexpr const Rule& rule(Id id) const { return rules_[id]; }

  [[nodiscard]] constexpr std::span<const Edge> users(Id id) const {
    return {edges_.begin() + (id == 0 ? 0 : ends_[id - 1]), edges_.begin() + ends_[id]};
  }

 private:
  Table<Rule> rules_;
  Table<int> ends_;  // of each node's users in `edges_`
  Table<Edge> edges_;
};

}  // namespace tgraph::detail
