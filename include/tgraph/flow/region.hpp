// Dimension flow. From one dimension of one node, it follows the index rules in both directions, and finds
// the nodes around it that one loop over pieces of that dimension can hold.
#pragma once

#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

/// Who uses each node, and its rule: what every search in one graph needs.
struct Flows {
  struct Edge {
    Id user = none;
    int operand = 0;
  };

  constexpr explicit Flows(const Graph& graph) : rules(rules_of(graph)), users(graph.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      for (int i = 0; i < graph[id].in.size(); ++i) users[graph[id].in[i]].add({id, i});
    }
  }

  Table<Rule> rules;
  Table<Table<Edge>> users;
};

struct Seed {
  Id node = none;
  int position = none;   // of the dimension to follow, in the node's result
  Id scope = top_scope;  // where the loop would stand: the node's scope, or one around it
};

struct Region {
  Id scope = top_scope;
  Id dim = none;
  Marks members;     // empty if there is no region
  Table<int> split;  // the factor of each member that the loop splits; `none` if each pass takes all of it
  // A sum over chunks is a Partial placement in time: each pass adds its share, and the value is whole only
  // after the last one. Inside the loop, only what is linear in it may read it.
  Marks shares;
};

/// A loop inside the region's scope joins whole or not at all, so the search works on units: a node of the
/// scope itself, or such a loop with its exits.
class RegionSearch {
 public:
  /// The flow leaves a node for its users, or enters it from them, only if it is marked in `passable`.
  constexpr RegionSearch(const Graph& graph, const Flows& flows, Seed seed, const Marks& passable)
      : graph_(graph),
        flows_(flows),
        passable_(passable),
        seed_(seed),
        unit_(graph.size(), none),
        barred_(graph.size()),
        follows_seed_(graph.size()) {
    find_units();
    follows_seed_[unit_[seed.node]] = true;
    mark_descendants(follows_seed_);
  }

  /// Where two flows disagree, a node upstream is hoisted before the loop, and one downstream of the seed
  /// is left until after it. Each such step bars a unit, so the search ends.
  constexpr Region run() {
    while (!barred_[unit_[seed_.node]] && flood()) {
      find_shares();
      const Conflict conflict = nearest_conflict();
      if (conflict.from == none) return complete() ? std::move(region_) : Region{};
      Marks barred(graph_.size());
      if (conflict.from == conflict.to) {
        barred[conflict.to] = true;
      } else if (follows_seed_[conflict.from]) {
        barred[conflict.to] = true;
        mark_descendants(barred);
      } else {
        barred[conflict.from] = true;
        mark_ancestors(barred);
      }
      for (Id id = 0; id < graph_.size(); ++id) barred_[id] = static_cast<char>(barred_[id] | barred[id]);
    }
    return {};
  }

 private:
  struct Conflict {
    Id from = none;  // units
    Id to = none;
  };

  constexpr void find_units() {
    Table<Id> first_of(graph_.scopes.size(), none);
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      const Role role = node.op->role;
      if (!graph_.encloses(seed_.scope, node.scope)) continue;
      const Id loop = graph_.child_toward(seed_.scope, leaves_loop(role) ? node.attrs.loop : node.scope);
      if (loop == none) {
        unit_[id] = id;
        barred_[id] = static_cast<char>(role != Role::compute && role != Role::sum && role != Role::view);
      } else {
        if (first_of[loop] == none) first_of[loop] = id;
        unit_[id] = first_of[loop];
        // Ranks may run different numbers of chunks.
        if (role == Role::collective) barred_[unit_[id]] = true;
      }
    }
  }

  constexpr void mark_descendants(Marks& units) const {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (unit_[id] == none) continue;
      for (const Id operand : graph_[id].in) {
        if (unit_[operand] != none && units[unit_[operand]]) units[unit_[id]] = true;
      }
    }
  }

  constexpr void mark_ancestors(Marks& units) const {
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (unit_[id] == none || !units[unit_[id]]) continue;
      for (const Id operand : graph_[id].in) {
        if (unit_[operand] != none) units[unit_[operand]] = true;
      }
    }
  }

  [[nodiscard]] constexpr int position(Id id, int tensor = the_result) const {
    return flows_.rules[id].position_of(region_.split[id], tensor);
  }

  /// Breadth first. Returns whether the seed itself can be split.
  constexpr bool flood() {
    region_ = {seed_.scope, graph_[seed_.node].shape[seed_.position], Marks(graph_.size()),
               Table<int>(graph_.size(), none), Marks(graph_.size())};
    distance_ = Table<int>(graph_.size(), graph_.size());
    Table<Id> queue;
    const auto reach = [&](Id id, int tensor, int at) {
      if (at == none || unit_[id] == none || barred_[unit_[id]] || region_.split[id] != none) return;
      const Rule& rule = flows_.rules[id];
      const int factor = rule.factor_at(tensor, at);
      if (factor == none || (rule.reduces(factor) && rule.reduction != Reduction::sum)) return;
      region_.split[id] = factor;
      region_.members[unit_[id]] = true;
      distance_[id] = queue.add(id);
    };
    const auto open = [&](Id from, Id to) { return passable_[from] || unit_[from] == unit_[to]; };
    reach(seed_.node, the_result, seed_.position);
    for (int next = 0; next < queue.size(); ++next) {
      const Id id = queue[next];
      for (int i = 0; i < graph_[id].in.size(); ++i) {
        if (open(graph_[id].in[i], id)) reach(graph_[id].in[i], the_result, position(id, i));
      }
      for (const Flows::Edge edge : flows_.users[id]) {
        if (open(id, edge.user)) reach(edge.user, edge.operand, position(id));
      }
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (unit_[id] != none) region_.members[id] = region_.members[unit_[id]];
    }
    return !queue.empty();
  }

  // Shares that are only added to each other are added inside the loop, and so need one accumulator.
  constexpr void find_shares() {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (unit_[id] == none) continue;
      const NodeRecord& node = graph_[id];
      if (region_.split[id] != none) {
        region_.shares[id] = static_cast<char>(flows_.rules[id].reduces(region_.split[id]));
        continue;
      }
      unsigned shares = 0;
      for (int i = 0; i < node.in.size(); ++i) {
        if (region_.shares[node.in[i]]) shares |= 1U << static_cast<unsigned>(i);
      }
      const bool joins =
          node.op->role == Role::sum && unit_[id] == id && node.scope == seed_.scope && !barred_[id];
      if ((region_.members[id] || joins) && passes_shares(node, shares)) {
        region_.shares[id] = region_.members[id] = true;
      }
    }
  }

  /// Whether a member can read its operand `i`, another member, as the loop makes it.
  [[nodiscard]] constexpr bool agrees(Id id, int i) const {
    const Id operand = graph_[id].in[i];
    if (region_.shares[operand]) return region_.shares[id] && region_.split[id] == none;
    return position(operand) == none || position(operand) == position(id, i);
  }

  // Those further out may only follow from a nearer one.
  [[nodiscard]] constexpr Conflict nearest_conflict() const {
    Marks follows_member = region_.members;
    mark_descendants(follows_member);
    Conflict nearest;
    int least = 0;
    for (Id id = 0; id < graph_.size(); ++id) {
      for (int i = 0; region_.members[id] && i < graph_[id].in.size(); ++i) {
        const Id operand = graph_[id].in[i];
        if (unit_[operand] == none) continue;
        const bool member = region_.members[operand] != 0;
        if (member ? agrees(id, i) : !follows_member[unit_[operand]]) continue;
        const int distance = member ? std::max(distance_[id], distance_[operand]) : distance_[id];
        if (nearest.from != none && distance >= least) continue;
        nearest = {unit_[operand], unit_[id]};
        least = distance;
      }
    }
    return nearest;
  }

  /// Whether all that leaves the region is made of pieces or of shares.
  [[nodiscard]] constexpr bool complete() const {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!region_.members[id] || region_.shares[id] || region_.split[id] != none) continue;
      for (const Flows::Edge edge : flows_.users[id]) {
        if (!region_.members[edge.user]) return false;
      }
    }
    return true;
  }

  const Graph& graph_;
  const Flows& flows_;
  const Marks& passable_;
  Seed seed_;
  Table<Id> unit_;  // named by its first node; `none` outside the scope
  Marks barred_;
  Marks follows_seed_;
  Table<int> distance_;  // from the seed, as the order in which the flow arrived
  Region region_;
};

/// Whether the flow of `seed` stays inside its scope. A piece that an inner loop cuts does not exist outside
/// it.
constexpr bool can_seed(const Graph& graph, Seed seed) {
  for (Id dim = graph[seed.node].shape[seed.position]; dim != none; dim = graph.dims[dim].parent) {
    const Id loop = graph.dims[dim].cut.loop;
    if (loop != none && !graph.encloses(loop, seed.scope)) return false;
  }
  return graph.encloses(seed.scope, graph[seed.node].scope);
}

constexpr Region find_region(const Graph& graph, const Flows& flows, Seed seed, const Marks& passable) {
  return can_seed(graph, seed) ? RegionSearch(graph, flows, seed, passable).run() : Region{};
}

}  // namespace tgraph::detail
