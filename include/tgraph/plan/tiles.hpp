// Fusion on the CPU. A tile loop is a chunk loop whose pieces stay in cache, and whose passes are the
// workers' tasks: what one kernel writes, the next reads on the same core, with no barrier between them. The
// choices depend on sizes alone, so the thread count changes no result, unless its lanes break a budget.
#pragma once

#include <numeric>
#include <optional>
#include <tgraph/flow/chunk.hpp>
#include <tgraph/lower/chain_search.hpp>
#include <tgraph/plan/budget.hpp>
#include <tgraph/plan/estimate.hpp>

namespace tgraph::detail {

/// In bytes.
struct TileSizes {
  Index wanted = 128 << 10;  // of a pass's largest tensor, so that a few fit the second-level cache
  Index most = 2 << 20;      // of the same, for the third
  Index weights = 1 << 20;   // of a product's operand that every pass packs again
  Index least = 16 << 10;    // of a tensor that a search starts from
  Index run = 512;           // of adjacent elements, below which a piece wastes cache lines
  Index row = 128;           // of a chain's rows, below which their ragged ends cost more than it gains
  Index call = 4 << 10;      // that take as long to move as a kernel to call
};

class Tiler {
 public:
  Tiler(const Lowered& plan, Index budget, const TileSizes& sizes)
      : target_(plan.target()),
        alone_(for_one_worker(target_)),
        plan_(plan.graph(), alone_),
        budget_(budget),
        sizes_(sizes),
        most_alive_(plan_.peak_bytes() + 4 * sizes.wanted) {}

  /// The plan with tile loops wherever they gain and the budget has room; nothing if there is no such place.
  /// Regions with products go first, and outer scopes before inner ones, since wider loops save more.
  std::optional<Lowered> run() && {
    std::vector<Id> scopes(static_cast<std::size_t>(graph().scopes.size()));
    std::iota(scopes.begin(), scopes.end(), 0);
    const auto depth = [&](Id scope) {
      return std::pair(
          std::ranges::count_if(scopes, [&](Id outer) { return graph().encloses(outer, scope); }), scope);
    };
    std::vector<Id> order = scopes;
    std::ranges::sort(order, {}, depth);
    for (const bool with_products : {true, false}) {
      for (const Id scope : order) {
        tried_.assign(graph().size(), 0);
        while (tile_once(scope, with_products)) {
        }
      }
    }
    if (graph().scopes.size() == std::ssize(scopes)) return {};
    return Lowered(graph(), target_);
  }

 private:
  struct Choice {
    Region region;
    Index chunk = 0;
    double gain = 0;
    std::vector<Id> burdens = {};  // the members that keep its tiles from being as small as they should
  };

  /// What a member moves in one run of its region's scope, in bytes.
  struct Traffic {
    Id id = none;
    double split = 0;     // of which each pass has a piece
    double kept = 0;      // the part of that which another member made
    double repeated = 0;  // that every pass moves again
    double widest = 0;    // of its largest tensor that is split
    /// The fewest that are adjacent in a piece that is the whole.
    double run = std::numeric_limits<double>::infinity();
  };

  static Target for_one_worker(Target target) {
    target.workers = 1;
    return target;
  }

  [[nodiscard]] const Graph& graph() const { return plan_.graph(); }
  [[nodiscard]] double bytes(Id id) const { return static_cast<double>(plan_.ranges().bytes(graph()[id])); }
  /// A broadcast has fewer bytes than it shows.
  [[nodiscard]] double stored_bytes(Id id) const { return std::min(bytes(id), bytes(owner_of(graph(), id))); }

  /// Whether a worker can run the node by itself, inside a tile loop of `scope`.
  [[nodiscard]] bool may_join(const Flows& flows, Id id, Id scope, bool with_products) const {
    const NodeRecord& node = graph()[id];
    for (Id loop = node.scope; loop != scope; loop = graph().scopes[loop].parent) {
      if (graph().scopes[loop].chunk != 0) return false;
    }
    const Behaviour does = node.op->does;
    if (!has_kernel(node))
      return is_view(node) || is_result(node) ||
             (does.made_by == MadeBy::copy && does.hosts && !is_gradient(node));
    if (node.op->is_named) return false;
    if (!is_product(node)) return with_products || node.op->work != Work::products;
    const Rule& rule = flows.rule(id);
    bool is_batched = false;
    for (int f = 0; f < rule.factors.size(); ++f)
      is_batched |=
          std::min({rule.position_of(f, 0), rule.position_of(f, 1), rule.position_of(f, the_result)}) != none;
    const double smallest = std::min({bytes(id), bytes(node.in[0]), bytes(node.in[1])});
    return with_products && (is_batched || smallest <= static_cast<double>(sizes_.weights));
  }

  /// A product that stays outside adds its bias and runs its epilogue at less cost than a loop after it
  /// could.
  void leave_to_products(Units& units) const {
    const auto stays_outside = [&](Id id) {
      return is_product(graph()[id]) && graph()[id].scope == units.scope() && units.fixed()[units[id]];
    };
    for (Id id = units.begin(); id < units.end(); ++id) {
      const NodeRecord& node = graph()[id];
      if (is_sum(node) && node.scope == units.scope() && stays_outside(node.in[0]) &&
          plan_.storage().holds(id, node.in[0]) && is_parameter(graph()[owner_of(graph(), node.in[1])]))
        units.exclude(id);
    }
    const Marks excluded(graph().size());
    for (const Chain& chain : ChainSearch(graph(), excluded).run()) {
      if (chain.product == none || !stays_outside(chain.product) ||
          !std::ranges::all_of(chain.stages,
                               [&](const Stage& stage) { return has_code(target_.stages, stage.code); }))
        continue;
      for (const Stage& stage : chain.stages) {
        for (const Id member : stage.members) units.exclude(member);
      }
    }
  }

  /// Adds the loop of the largest tensor that gains by one. Returns whether there is any.
  bool tile_once(Id scope, bool with_products) {
    if (graph().tile_loop(scope) != none) return false;
    std::vector<Id> seeds;
    for (Id id = 0; id < graph().size(); ++id) {
      if (is_computed(graph()[id]) && bytes(id) >= static_cast<double>(sizes_.least) &&
          graph().encloses(scope, graph()[id].scope))
        seeds.push_back(id);
    }
    if (seeds.empty()) return false;
    std::ranges::sort(seeds, {}, [&](Id id) { return std::pair(-bytes(id), id); });
    const Flows flows(graph());
    Units units(graph(), scope);
    for (Id id = units.begin(); id < units.end(); ++id) {
      if (!may_join(flows, id, scope, with_products)) units.exclude(id);
    }
    leave_to_products(units);
    for (const Id seed : seeds) {
      if (units.fixed()[units[seed]]) continue;
      const Choice choice = best_around(flows, units, seed);
      if (choice.gain > 0 && apply(flows, choice)) return true;
    }
    return false;
  }

  Choice best_around(const Flows& flows, const Units& units, Id seed) {
    Choice best;
    const Rule& rule = flows.rule(seed);
    for (int f = 0; f < rule.factors.size(); ++f) {
      if (rule.factors[f].use == Use::whole || rule.reduces(f) || (tried_[seed] >> f & 1U) != 0 ||
          plan_.ranges().grains(graph(), rule.factors[f].dim) < 2)
        continue;
      tried_[seed] |= 1U << f;
      const Marks everywhere(graph().size(), true);
      Choice choice =
          with_chunk(flows, find_region(graph(), flows, units, {seed, f}, everywhere, Spread::up_to_windows));
      if (!choice.burdens.empty()) {
        Units fewer = units;
        for (const Id id : choice.burdens) fewer.exclude(id);
        Choice lighter = with_chunk(
            flows, find_region(graph(), flows, fewer, {seed, f}, everywhere, Spread::up_to_windows));
        if (!lighter.region.members.empty() && lighter.gain >= choice.gain) choice = std::move(lighter);
      }
      for (Id id = 0; id < choice.region.members.size(); ++id) {
        if (choice.region.members[id] && choice.region.split[id] != none)
          tried_[id] |= 1U << choice.region.split[id];
      }
      if (choice.gain > best.gain) best = std::move(choice);
    }
    return best;
  }

  [[nodiscard]] Traffic traffic_of(const Flows& flows, const Region& region, Id id) const {
    const NodeRecord& node = graph()[id];
    double times = 1;
    for (Id scan = node.scope; scan != region.scope; scan = graph().scopes[scan].parent)
      times *= static_cast<double>(plan_.ranges().passes(graph(), scan));
    Traffic traffic{.id = id, .repeated = times * static_cast<double>(sizes_.call)};
    for (int i = 0; i <= node.in.size(); ++i) {
      const Id tensor = i < node.in.size() ? node.in[i] : id;
      const int at = flows.rule(id).position_of(region.split[id], tensor == id ? the_result : i);
      const double size = stored_bytes(tensor);
      if (at == none) {
        // A share is written, read and added.
        traffic.repeated += times * size * (tensor == id ? 3 : node.op->work == Work::lookup ? 0 : 1);
        continue;
      }
      traffic.split += times * size;
      if (tensor != id && region.members[owner_of(graph(), tensor)]) traffic.kept += times * size;
      traffic.widest = std::max(traffic.widest, size);
      double run = bytes(tensor);
      for (int p = 0; p < at; ++p) run /= static_cast<double>(plan_.ranges()[graph()[tensor].shape[p]].size);
      if (tensor == owner_of(graph(), tensor) && size >= static_cast<double>(sizes_.least))
        traffic.run = std::min(traffic.run, run);
    }
    if (const int at = flows.rule(id).position_of(region.split[id], the_result);
        at != none && !region.reaches.empty()) {
      const Index overlap = region.reaches[id].most(1) - region.reaches[id].scale;
      traffic.repeated += traffic.split * static_cast<double>(std::max<Index>(overlap, 0)) /
                          static_cast<double>(plan_.ranges()[node.shape[at]].size);
    }
    return traffic;
  }

  /// Halves the chunks until they fit the cache, or until what the passes repeat would undo the gain.
  [[nodiscard]] Choice with_chunk(const Flows& flows, Region region) const {
    std::vector<Traffic> members;
    Traffic all;
    for (Id id = 0; id < region.members.size(); ++id) {
      if (!region.members[id] || !is_computed(graph()[id])) continue;
      const Traffic& own = members.emplace_back(traffic_of(flows, region, id));
      all.kept += own.kept;
      all.repeated += own.repeated;
      all.widest = std::max(all.widest, own.widest);
    }
    for (const Traffic& own : members)
      all.run = own.widest >= all.widest / 8 ? std::min(all.run, own.run) : all.run;
    const Index grains = plan_.ranges().grains(graph(), region.dim);
    const auto wanted = static_cast<double>(sizes_.wanted), least_run = static_cast<double>(sizes_.run);
    Choice choice{std::move(region)};
    double tile = all.widest;
    for (Index chunk = grains; chunk > 1 && (chunk == grains || tile > wanted);) {
      chunk = ceil_div(chunk, 2);
      const double share = static_cast<double>(chunk) / static_cast<double>(grains);
      const double cost = static_cast<double>(ceil_div(grains, chunk) - 1) * all.repeated;
      if (cost > all.kept / 2 || share * all.run < least_run) break;
      tile = share * all.widest;
      if (tile > static_cast<double>(sizes_.most)) continue;
      choice.chunk = chunk;
      choice.gain = (tile > 4 * wanted ? 0.75 : 1) * all.kept - cost;
    }
    const double passes = std::min(all.widest / wanted, static_cast<double>(grains));
    for (const Traffic& own : members) {
      if (tile > 4 * wanted && (passes * own.repeated > 2 * own.split || own.run < passes * least_run))
        choice.burdens.push_back(own.id);
    }
    return choice;
  }

  /// Unless it keeps more alive at once, or its lanes break the budget.
  bool apply(const Flows& flows, const Choice& choice) {
    Table<Id> new_ids;
    Graph tiled = Chunking(graph(), flows, choice.region, choice.chunk).run(new_ids);
    tiled.scopes[tiled.scopes.size() - 1].tiles = true;
    Lowered trial(std::move(tiled), alone_);
    if (trial.peak_bytes() > most_alive_) return false;
    if (budget_ < Budget().limit(0) && Lowered(trial.graph(), target_).arena_bytes() > budget_) return false;
    Table<unsigned> tried(trial.graph().size());
    for (Id id = 0; id < tried_.size(); ++id) {
      if (new_ids[id] != none) tried[new_ids[id]] = tried_[id];
    }
    tried_ = std::move(tried);
    plan_ = std::move(trial);
    return true;
  }

  const Target& target_;
  Target alone_;
  Lowered plan_;  // for one worker
  Index budget_;
  TileSizes sizes_;
  Index most_alive_;
  Table<unsigned> tried_;  // a bit for each factor of a node that a region has split already
};

}  // namespace tgraph::detail
