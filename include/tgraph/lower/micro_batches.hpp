// The order in which a stage of a pipeline takes its micro-batches. The body of their loop has three phases,
// and a stage runs those of several passes between each other.
#pragma once

#include <tgraph/lower/sinks.hpp>

namespace tgraph::detail {

enum class MicroPhase : std::uint8_t {
  forward,   // up to the end of the layers, which the next stage waits for
  backward,  // from there on
  weights,   // but for the gradients that no other stage waits for
};
inline constexpr int phase_count = 3;

/// Of a graph whose pipeline has a loop.
struct MicroPhases {
  Id forward = none, backward = none, weights = none;  // the staged scans in it
  Id starts[phase_count + 1] = {};                     // nodes

  constexpr MicroPhases(const Graph& graph, const ScopeSpans& spans) {
    const Id loop = graph.pipeline.loop;
    for (Id id = spans.first[loop]; id <= spans.last[loop]; ++id) {
      const Id scan = graph.child_toward(loop, graph[id].scope);
      if (scan == none || !graph.is_staged(scan) || scan == forward) continue;
      (forward == none ? forward : graph.scopes[scan].can_wait ? weights : backward) = scan;
    }
    starts[0] = spans.first[loop];
    starts[1] = spans.last[forward] + 1;
    starts[3] = spans.last[loop] + 1;
    starts[2] = weights == none ? starts[3] : spans.first[weights];
  }

  [[nodiscard]] constexpr int of(Id id) const { return id < starts[1] ? 0 : id < starts[2] ? 1 : 2; }
};

/// How many stages a scan's carries have passed before they reach this one.
constexpr Index depth_in(const Graph& graph, Id scan, Index stage) {
  return graph.scopes[scan].reverse ? graph.pipeline.layers.size() - 1 - stage : stage;
}

/// Calls `visit(phase, pass)` in the order of the stage at `depth`: one forward, one backward. A later stage
/// puts off more of its weights' gradients, to the end, where it would otherwise wait for the earlier ones.
/// No more micro-batches are under way on a stage than there are stages.
constexpr void for_each_turn(Index depth, Index stages, Index passes, const auto& visit) {
  const Index ahead = stages - depth;
  for (Index pass = 0; pass < std::min(ahead, passes); ++pass) visit(MicroPhase::forward, pass);
  for (Index pass = 0; pass < passes + depth; ++pass) {
    if (pass < passes) visit(MicroPhase::backward, pass);
    if (pass >= depth) visit(MicroPhase::weights, pass - depth);
    if (pass + ahead < passes) visit(MicroPhase::forward, pass + ahead);
  }
}

}  // namespace tgraph::detail
