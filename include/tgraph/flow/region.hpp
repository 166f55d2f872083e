// Flow search. From a factor of a node, it follows the index rules and finds the nodes around it that one
// loop over pieces of that factor can hold.
#pragma once

#include <tgraph/flow/halos.hpp>
#include <tgraph/flow/units.hpp>

namespace tgraph {

namespace detail {

struct Seed {
  Id node = none;
  int factor = none;
};

struct Region {
  Id scope = top_scope;
  Id dim = none;
  Marks members;     // empty if there is no region
  Table<int> split;  // the factor of each member that the loop splits; `none` if each pass takes all of it
  // A sum over chunks is a Partial placement in time: each pass adds its share, and the value is whole only
  // after the last one. Inside the loop, only what is linear in it may read it.
  Marks shares;
  Table<Reach> reaches = {};  // of each member, from a piece of `dim`; empty if no tiles overlap
  // The first thing that stood in the flow's way. A search that went around it still gives members.
  Obstacle obstacle = Obstacle::none;
  Id obstacle_at = none;
};

enum class Spread : std::uint8_t { upstream, both_ways, up_to_windows };

class RegionSearch {
 public:
  /// The flow crosses from one unit to another only through values that are marked in `passable`.
  constexpr RegionSearch(const Graph& graph, const Flows& flows, const Units& units, const Marks& passable,
                         Spread spread)
      : graph_(graph),
        flows_(flows),
        units_(units),
        passable_(passable),
        spread_(spread),
        barred_(units.fixed()) {}

  /// Where two flows disagree, a node upstream is hoisted before the loop, and one downstream of the first
  /// seed is left until after it. Each such step bars a unit, so the search ends.
  constexpr Region run(std::span<const Seed> seeds) && {
    const Seed first = seeds.front();
    region_.scope = units_.scope();
    region_.dim = flows_.rule(first.node).factors[first.factor].dim;
    Marks follows_seed(graph_.size());
    follows_seed[units_[first.node]] = true;
    units_.mark_descendants(follows_seed);
    while (!barred_[units_[first.node]] && is_cuttable() && flood(seeds)) {
      find_shares();
      const Conflict conflict = nearest_conflict();
      Marks barred(graph_.size());
      const auto bar = [&](Id unit) {
        barred[unit] = true;
        follows_seed[unit] ? units_.mark_descendants(barred) : units_.mark_ancestors(barred);
      };
      if (conflict.operand != none) {
        note(region_.shares[conflict.operand] ? Obstacle::partial_read : Obstacle::users_disagree,
             culprit(conflict));
        const Id from = units_[conflict.operand];
        const Id to = units_[conflict.user];
        from == to ? void(barred[to] = true) : bar(follows_seed[from] ? to : from);
      } else if (HaloSearch halos(graph_, flows_, region_.scope, region_.members, region_.split);
                 halos.culprit() != none) {
        note(Obstacle::overlap, halos.culprit());
        bar(units_[follows_seed[units_[halos.culprit()]] ? halos.last_crossing() : halos.culprit()]);
      } else {
        if (halos.dim() != none) region_.dim = halos.dim();
        if (!is_cuttable() || !complete()) break;
        region_.reaches = std::move(halos).reaches();
        return std::move(region_);
      }
      for (Id id = units_.begin(); id < units_.end(); ++id)
        barred_[id] = static_cast<char>(barred_[id] | barred[id]);
    }
    note(Obstacle::needed_whole, first.node);
    region_.members = {};
    return std::move(region_);
  }

 private:
  struct Conflict {
    Id operand = none;
    Id user = none;
  };

  constexpr void note(Obstacle obstacle, Id id) {
    if (region_.obstacle != Obstacle::none) return;
    region_.obstacle = obstacle;
    region_.obstacle_at = id;
  }

  /// A piece that an inner loop cuts does not exist outside it.
  [[nodiscard]] constexpr bool is_cuttable() const {
    for (Id dim = region_.dim; dim != none; dim = graph_.dims[dim].parent) {
      const Id loop = graph_.dims[dim].cut.loop;
      if (loop != none && !graph_.encloses(loop, region_.scope)) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr int position(Id id, int tensor = the_result) const {
    return flows_.rule(id).position_of(region_.split[id], tensor);
  }

  constexpr void reach(Id id, int factor) {
    const Rule& rule = flows_.rule(id);
    if (factor == none || rule.factors[factor].use == Use::whole) {
      // A view takes no memory, so it loses nothing by staying outside.
      if (!is_view(graph_[id])) note(Obstacle::needed_whole, id);
    } else if (rule.reduces(factor) && rule.reduction != Reduction::sum) {
      note(Obstacle::not_a_sum, id);
    } else {
      region_.split[id] = factor;
      region_.members[units_[id]] = true;
      distance_[id] = queue_.add(id);
    }
  }

  [[nodiscard]] constexpr bool is_open(Id id) const {
    return units_[id] != none && !barred_[units_[id]] && region_.split[id] == none;
  }

  /// A view's windows may still take in what has windows itself, as padding does: that is only a copy.
  [[nodiscard]] constexpr bool stops_at(Id id, int factor) const {
    if (spread_ != Spread::up_to_windows || !flows_.rule(id).slides(factor)) return false;
    const NodeRecord& operand = graph_[graph_[id].in[0]];
    return !is_view(graph_[id]) || is_view(operand) || operand.at.slides == none;
  }

  /// Breadth first. Returns whether the first seed can be split.
  constexpr bool flood(std::span<const Seed> seeds) {
    region_.members.assign(graph_.size(), false);
    region_.shares.assign(graph_.size(), false);
    region_.split.assign(graph_.size(), none);
    distance_.assign(graph_.size(), graph_.size());
    queue_.assign(0, none);
    for (const Seed seed : seeds) {
      if (is_open(seed.node)) reach(seed.node, seed.factor);
      if (queue_.empty()) return false;
    }
    for (int next = 0; next < queue_.size();) {
      const Id id = queue_[next++];
      const Rule& rule = flows_.rule(id);
      const int split = region_.split[id], in_result = rule.position_of(split, the_result);
      for (int i = -1; const Id operand : graph_[id].in) {
        const int at = rule.position_of(split, ++i);
        if (at == none || !is_open(operand) || stops_at(id, split)) continue;
        if (!passable_[operand] && units_[operand] != units_[id]) continue;
        reach(operand, flows_.rule(operand).factor_at(the_result, at));
      }
      if (in_result == none) continue;
      const bool leaves = spread_ != Spread::upstream && passable_[id];
      for (const auto [user, operand] : flows_.users(id)) {
        if (!is_open(user) || (!leaves && units_[user] != units_[id])) continue;
        const int factor = flows_.rule(user).factor_at(operand, in_result);
        if (!stops_at(user, factor)) reach(user, factor);
      }
    }
    for (Id id = units_.begin(); id < units_.end(); ++id) region_.members[id] = region_.members[units_[id]];
    return true;
  }

  // Shares that are only added to each other are added inside the loop, and so need one accumulator.
  constexpr void find_shares() {
    for (Id id = units_.begin(); id < units_.end(); ++id) {
      if (region_.split[id] != none) {
        region_.shares[id] = static_cast<char>(flows_.rule(id).reduces(region_.split[id]));
        continue;
      }
      const NodeRecord& node = graph_[id];
      if (!region_.members[id] && (!is_sum(node) || node.scope != region_.scope || barred_[id])) continue;
      if (node.op->linear == Linear::no && !communicates(node)) continue;
      Operands shares;
      for (int i = 0; i < node.in.size(); ++i) {
        if (region_.shares[node.in[i]]) shares.push_back(i);
      }
      if (passes_shares(node, shares)) region_.shares[id] = region_.members[id] = true;
    }
  }

  /// Whether a member can read its operand `i`, another member, as the loop makes it.
  [[nodiscard]] constexpr bool agrees(Id id, int i) const {
    const Id operand = graph_[id].in[i];
    if (region_.shares[operand]) return region_.shares[id] && region_.split[id] == none;
    return position(operand) == none || position(operand) == position(id, i);
  }

  // Those further out may only follow from a nearer one.
  [[nodiscard]] constexpr Conflict nearest_conflict() {
    follows_member_ = region_.members;
    units_.mark_descendants(follows_member_);
    Conflict nearest;
    int least = 0;
    for (Id id = units_.begin(); id < units_.end(); ++id) {
      for (int i = 0; region_.members[id] && i < graph_[id].in.size(); ++i) {
        const Id operand = graph_[id].in[i];
        if (units_[operand] == none) continue;
        const bool member = region_.members[operand] != 0;
        if (member ? agrees(id, i) : !follows_member_[units_[operand]]) continue;
        const int distance = member ? std::max(distance_[id], distance_[operand]) : distance_[id];
        if (nearest.operand != none && distance >= least) continue;
        nearest = {operand, id};
        least = distance;
      }
    }
    return nearest;
  }

  /// The member that the conflict's operand is, or needs whole.
  [[nodiscard]] constexpr Id culprit(Conflict conflict) const {
    Id id = conflict.operand;
    while (!region_.members[id]) {
      const auto& in = graph_[id].in;
      const auto* next =
          std::ranges::find_if(in, [&](Id o) { return units_[o] != none && follows_member_[units_[o]]; });
      if (next == in.end()) break;
      id = *next;
    }
    return id;
  }

  /// Whether all that leaves the region is made of pieces or of shares.
  [[nodiscard]] constexpr bool complete() {
    for (Id id = units_.begin(); id < units_.end(); ++id) {
      if (!region_.members[id] || region_.shares[id] || region_.split[id] != none) continue;
      const auto is_outside = [this](Flows::Edge edge) { return !region_.members[edge.user]; };
      if (std::ranges::any_of(flows_.users(id), is_outside) || std::ranges::count(graph_.results, id) > 0) {
        note(Obstacle::users_disagree, id);
        return false;
      }
    }
    return true;
  }

  const Graph& graph_;
  const Flows& flows_;
  const Units& units_;
  const Marks& passable_;
  Spread spread_;
  Marks barred_;
  Marks follows_member_;
  Table<Id> queue_;
  Table<int> distance_;  // from the seeds, as the order in which the flow arrived
  Region region_;
};

/// The seed's node lies in the scope of `units`, or in a loop inside it.
constexpr Region find_region(const Graph& graph, const Flows& flows, const Units& units, Seed seed,
                             const Marks& passable, Spread spread = Spread::both_ways) {
  return RegionSearch(graph, flows, units, passable, spread).run({&seed, 1});
}

/// The loop over `dim`, as the model names it, that makes `outputs` from the `allowed` nodes. An output that
/// lacks the dimension is followed back to the nodes that sum over it.
constexpr Region region_of_outputs(const Graph& graph, const Flows& flows, const Table<Id>& outputs, Id dim,
                                   const Marks& allowed) {
  Units units(graph, graph[outputs[0]].scope);
  units.confine_to(allowed);
  Region refused{
      .members = {}, .split = {}, .shares = {}, .obstacle = Obstacle::absent, .obstacle_at = outputs[0]};
  std::vector<Seed> seeds;
  Marks wanted(graph.size());
  for (const Id id : outputs) wanted[id] = true;
  for (Id id = units.end() - 1; id >= units.begin(); --id) {
    if (!wanted[id] || !allowed[id]) continue;
    const auto& factors = flows.rule(id).factors;
    const auto* found = std::ranges::find(factors, dim, [&](const Factor& f) { return graph.named(f.dim); });
    if (found == factors.end()) {
      for (const Id operand : graph[id].in) wanted[operand] = true;
    } else if (!units.fixed()[units[id]]) {
      seeds.push_back({id, static_cast<int>(found - factors.begin())});
    }
  }
  if (seeds.empty()) return refused;
  const Marks everywhere(graph.size(), true);
  return RegionSearch(graph, flows, units, everywhere, Spread::upstream).run(seeds);
}

}  // namespace detail
}  // namespace tgraph
