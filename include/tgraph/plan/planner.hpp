// Meets a memory budget. For each level of recomputation it finds the peak, tries the regions around it,
// takes the step that frees most memory for its time, and repeats; then it grows the chunks to the largest
// that fit. The fastest of these plans wins.
#pragma once

#include <optional>
#include <set>
#include <tgraph/autodiff/saver.hpp>
#include <tgraph/flow/chunk.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/plan/budget.hpp>
#include <tgraph/plan/estimate.hpp>

namespace tgraph::detail {

/// The largest buffers that are alive at the peak.
inline std::vector<Id> peak_owners(const Lowered& plan) {
  constexpr std::size_t most = 4;
  const Id peak = plan.peak_node();
  std::vector<Id> buffers;
  for (Id b = 0; b < plan.storage().buffers().size(); ++b) {
    const Block& block = plan.blocks()[b];
    if (block.first <= peak && peak <= block.last && block.bytes > alignment) buffers.push_back(b);
  }
  std::ranges::sort(buffers, {}, [&](Id b) { return std::pair(-plan.blocks()[b].bytes, b); });
  buffers.resize(std::min(buffers.size(), most));
  for (Id& b : buffers) b = plan.storage().buffers()[b].owner;
  return buffers;
}

/// Each dimension of the peak's largest tensors and of its own node, for a loop in each scope around them.
inline std::vector<Seed> seeds_at_peak(const Lowered& plan) {
  const Graph& graph = plan.graph();
  std::vector<Id> nodes = peak_owners(plan);
  nodes.push_back(plan.peak_node());
  std::vector<Seed> seeds;
  for (const Id id : nodes) {
    for (int p = 0; p < graph[id].shape.size(); ++p) {
      if (plan.ranges().grains(graph, graph[id].shape[p]) < 2) continue;
      for (Id scope = graph[id].scope; scope != none; scope = graph.scopes[scope].parent)
        seeds.push_back({id, p, scope});
    }
  }
  return seeds;
}

/// The distinct regions of the seeds: tight ones that hold only large tensors, and wider ones.
inline std::vector<Region> regions_at_peak(const Lowered& plan, const Flows& flows) {
  const Graph& graph = plan.graph();
  std::vector<Region> regions;
  std::set<std::vector<int>> seen;
  for (const Seed seed : seeds_at_peak(plan)) {
    const Index size = plan.ranges().elements(graph[seed.node].shape);
    for (const Index least : {size - size / 4, size / 8, Index{0}}) {
      Marks passable(graph.size());
      for (Id id = 0; id < graph.size(); ++id) {
        // A view takes no memory, but a path through it may lead to what does.
        const Id measured = is_view(graph[id].op->role) ? graph[id].in[0] : id;
        passable[id] = static_cast<char>(plan.ranges().elements(graph[id].shape) >= least ||
                                         (measured != id && passable[measured]));
      }
      Region region = find_region(graph, flows, seed, passable);
      if (region.members.empty()) continue;
      std::vector<int> key(region.split.begin(), region.split.end());
      key.push_back(region.scope);
      if (seen.insert(std::move(key)).second) regions.push_back(std::move(region));
    }
  }
  return regions;
}

class Planner {
 public:
  explicit Planner(const Target& target) : target_(target) {}

  /// Chunks `plan` until it fits, or until nothing helps. Returns whether it fits.
  bool shrink(Lowered& plan, Index budget) const {
    Index level = budget;
    for (int round = 0; round < most_rounds; ++round) {
      if (plan.peak_bytes() <= level) {
        const Index arena = plan.arena_bytes();
        if (arena <= budget) return true;
        level = plan.peak_bytes() - std::max(std::min(arena - budget, plan.peak_bytes() / 8), alignment);
      }
      if (!step(plan, level)) break;
    }
    return plan.arena_bytes() <= budget;
  }

  /// The plan with the least memory that the search finds. It does not depend on any budget.
  [[nodiscard]] Lowered smallest(Lowered plan) const {
    Lowered best = plan;
    for (int round = 0, idle = 0; round < most_rounds && idle < patience; ++round) {
      if (!step(plan, plan.peak_bytes() / 2)) break;
      const Index least = best.arena_bytes();
      const Index now = plan.arena_bytes();
      idle = now < least - least / 50 ? 0 : idle + 1;
      if (now < least) best = plan;
    }
    return best;
  }

  /// Takes the fewest passes that fit, outer loops first.
  static void grow(Lowered& plan, Index budget) {
    std::vector<Id> loops = plan.loops();
    std::ranges::sort(loops, {}, [&](Id loop) {
      return std::pair(plan.storage().spans().first[loop] - plan.storage().spans().last[loop], loop);
    });
    for (const Id loop : loops) {
      const Index grains = plan.grains(loop);
      Index fitting = plan.graph().scopes[loop].chunk;
      for (Index few = 1, many = ceil_div(grains, fitting); few < many;) {
        const Index passes = (few + many) / 2;
        plan.set_chunk(loop, ceil_div(grains, passes));
        if (plan.peak_bytes() <= budget && plan.arena_bytes() <= budget) {
          fitting = ceil_div(grains, passes);
          many = passes;
        } else {
          few = passes + 1;
        }
      }
      plan.set_chunk(loop, fitting);
    }
  }

 private:
  static constexpr int most_rounds = 64;
  static constexpr int patience = 4;  // rounds without a new least

  /// Makes the best of the steps toward `level`: smaller chunks in a loop, or a new loop.
  bool step(Lowered& plan, Index level) const {
    const double excess = plan.excess(level);
    const double seconds = plan.seconds();
    std::optional<Lowered> best;
    double best_score = 0;
    const auto try_chunks = [&](Lowered trial, Id loop) {
      Index chosen = 0;
      for (Index chunk = trial.chunk(loop); chunk > 1;) {
        chunk = ceil_div(chunk, 2);
        trial.set_chunk(loop, chunk);
        const double left = trial.excess(level);
        // The constant keeps a step that is free but tiny from going before one that does the job.
        const double score = (excess - left) / (std::max(trial.seconds() - seconds, 0.0) + 0.02 * seconds);
        if (score > best_score && trial.peak_bytes() <= plan.peak_bytes()) {
          best_score = score;
          chosen = chunk;
        }
        if (left == 0) break;
      }
      if (chosen == 0) return;
      trial.set_chunk(loop, chosen);
      best = std::move(trial);
    };
    for (const Id loop : plan.loops()) try_chunks(plan, loop);
    const Graph& graph = plan.graph();
    const Flows flows(graph);
    for (const Region& region : regions_at_peak(plan, flows)) {
      const Index grains = plan.ranges().grains(graph, region.dim);
      try_chunks(Lowered(chunked(graph, flows, region, grains), target_), graph.scopes.size());
    }
    if (best) plan = std::move(*best);
    return best.has_value();
  }

  const Target& target_;
};

struct ChosenPlan {
  Lowered lowered;
  Recompute recompute = Recompute::least;
};

inline ChosenPlan plan_within(const Lowered& plain, const Target& target, Index budget) {
  if (plain.arena_bytes() <= budget) return {plain};
  std::vector<ChosenPlan> starts = {{plain}};
  if (std::ranges::any_of(plain.graph().scopes, [](const Scope& scope) { return scope.forward != none; })) {
    for (const Recompute level : {Recompute::cheap, Recompute::all}) {
      starts.push_back({Lowered(recomputed(plain.graph(), level), target), level});
    }
  }
  const Planner planner(target);
  std::optional<ChosenPlan> best;
  const auto consider = [&](ChosenPlan plan) {
    Planner::grow(plan.lowered, budget);
    if (!best || plan.lowered.seconds() < best->lowered.seconds()) best = std::move(plan);
  };
  for (ChosenPlan plan : starts) {
    if (best && plan.lowered.seconds() >= best->lowered.seconds()) continue;
    if (planner.shrink(plan.lowered, budget)) consider(std::move(plan));
  }
  if (best) return std::move(*best);

  // The same search whatever the budget, so the figure that an error gives is one that works.
  for (ChosenPlan& plan : starts) plan.lowered = planner.smallest(std::move(plan.lowered));
  for (const ChosenPlan& plan : starts) {
    if (plan.lowered.arena_bytes() <= budget) consider(plan);
  }
  if (best) return std::move(*best);
  const Lowered& least = std::ranges::min_element(starts, {}, [](const ChosenPlan& plan) {
                           return plan.lowered.arena_bytes();
                         })->lowered;
  fail("tgraph::bind: a budget of ", bytes_text(budget),
       " is too small. The least that the planner finds for this ", "graph is ",
       bytes_text(least.arena_bytes()), " (", least.arena_bytes(), " bytes), at ",
       node_text(least.graph(), least.peak_node()), ".");
}

}  // namespace tgraph::detail
