// How long a whole run or step is predicted to take: the kernels and collectives that the planner prices, the
// waits of a pipeline's stages, the reduction of gradients, and the optimizer.
#pragma once

#include <optional>
#include <tgraph/plan/estimate.hpp>

namespace tgraph::detail {

class StepTime {
 public:
  /// `swept` is the bytes that the optimizer reads and writes on the fullest rank.
  StepTime(const Lowered& plan, Index swept)
      : plan_(plan), graph_(plan.graph()), rates_(plan.rates()), swept_(static_cast<double>(swept)) {
    if (graph_.pipeline.loop != none) phases_.emplace(graph_, plan.storage().spans());
    plan.for_each_cost([this](Id id, Id scope, double seconds) { add(id, scope, seconds); });
  }

  [[nodiscard]] double seconds() const {
    const double computing = graph_.pipeline.axis == none ? outside_.all
                             : phases_                    ? interleaved(*phases_)
                                                          : in_turn();
    return computing + reducing() + rates_.per_byte * swept_;
  }

 private:
  /// The seconds of some nodes, by the stages that run them.
  struct Load {
    double all = 0, first = 0, last = 0, layer = 0;
  };

  void add(Id id, Id scope, double seconds) {
    const PipelineRecord& pipeline = graph_.pipeline;
    bool is_layer = false, is_micro = false;
    double in_last_pass = seconds;  // of the chunk loop, if one is outermost
    for (Id loop = scope; loop != top_scope; loop = graph_.scopes[loop].parent) {
      is_layer = is_layer || graph_.is_staged(loop);
      is_micro = is_micro || loop == pipeline.loop;
      const auto passes = static_cast<double>(plan_.ranges().passes(graph_, loop));
      if (!graph_.is_staged(loop) && loop != pipeline.loop) seconds *= passes;
      if (graph_.scopes[loop].chunk == 0 || graph_.scopes[loop].parent != top_scope) in_last_pass *= passes;
    }
    if (graph_[id].site.backward) backward_ += in_last_pass;
    Load& load = is_micro && phases_ ? micro_[phases_->of(id)] : outside_;
    const int stage =
        pipeline.axis == none ? none : graph_.meshes[std::max(graph_[id].mesh, 0)].fixed[pipeline.axis];
    (is_layer ? load.layer : stage == none ? load.all : stage == 0 ? load.first : load.last) += seconds;
  }

  [[nodiscard]] double on_stage(const Load& load, int stage) const {
    const Table<Index>& layers = graph_.pipeline.layers;
    return load.all + (stage == 0 ? load.first : 0) + (stage + 1 == layers.size() ? load.last : 0) +
           load.layer * static_cast<double>(layers[stage]);
  }

  /// From one stage to the next.
  [[nodiscard]] double handing(Id scan) const {
    double seconds = 0;
    for (const NodeRecord& node : graph_.nodes) {
      if (is_carry(node) && node.scope == scan)
        seconds += rates_.hop(graph_.pipeline.axis, static_cast<double>(plan_.ranges().bytes(node)));
    }
    return seconds;
  }

  /// With one micro-batch, one stage works at a time.
  [[nodiscard]] double in_turn() const {
    const Table<Index>& layers = graph_.pipeline.layers;
    double seconds = outside_.all + outside_.first + outside_.last;
    for (const Index count : layers) seconds += outside_.layer * static_cast<double>(count);
    for (Id scan = 0; scan < graph_.scopes.size(); ++scan)
      seconds += graph_.is_staged(scan) ? (layers.size() - 1) * handing(scan) : 0;
    return seconds;
  }

  /// Plays the stages' turns through. Each begins when its stage is free and its carries have come.
  [[nodiscard]] double interleaved(const MicroPhases& phases) const {
    const int stages = graph_.pipeline.layers.size();
    // After the stages have filled, each further micro-batch adds the time of the slowest.
    const Index all = plan_.ranges().passes(graph_, graph_.pipeline.loop);
    const auto passes = static_cast<int>(std::min<Index>(all, Index{4} * stages));
    struct Stage {
      Table<std::pair<int, int>> turns;  // phase and pass
      int next = 0;
      double clock = 0;
      double costs[phase_count] = {};
      Table<double> ends[phase_count];  // by pass
    };
    Table<Stage> line(stages);  // by depth
    double slowest = 0;
    for (int stage = 0; stage < stages; ++stage) {
      const Index depth = depth_in(graph_, phases.forward, stage);
      Stage& own = line[static_cast<int>(depth)];
      for_each_turn(depth, stages, passes, [&](MicroPhase phase, Index pass) {
        own.turns.add({static_cast<int>(phase), static_cast<int>(pass)});
      });
      for (int phase = 0; phase < phase_count; ++phase) own.costs[phase] = on_stage(micro_[phase], stage);
      slowest = std::max(slowest, own.costs[0] + own.costs[1] + own.costs[2]);
    }
    const double delays[] = {handing(phases.forward), phases.backward == none ? 0 : handing(phases.backward)};
    const auto take_turn = [&](int depth) {
      Stage& own = line[depth];
      if (own.next == own.turns.size()) return false;
      const auto [phase, pass] = own.turns[own.next];
      const int source = phase == 0 ? depth - 1 : phase == 1 && phases.backward != none ? depth + 1 : none;
      if (source >= 0 && source < stages) {
        if (line[source].ends[phase].size() <= pass) return false;
        own.clock = std::max(own.clock, line[source].ends[phase][pass] + delays[phase]);
      }
      own.ends[phase].add(own.clock += own.costs[phase]);
      ++own.next;
      return true;
    };
    for (bool again = true; again;) {
      again = false;
      for (int depth = 0; depth < stages; ++depth) {
        while (take_turn(depth)) again = true;
      }
    }
    return std::ranges::max(line, {}, &Stage::clock).clock + static_cast<double>(all - passes) * slowest +
           outside_.all + std::max(outside_.first, outside_.last);
  }

  /// Only a network moves bytes beside the kernels. The largest gradient that is no layer's may come last.
  [[nodiscard]] double reducing() const {
    double plain = 0, beside = 0, tail = 0;
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      const int axis = node.attrs.as<Movement>().axis;
      if (exchanges(node) && has_effect(node)) plain += plan_.moving(id, rates_);
      if (is_gradient(node) && graph_.overlapped_axis != none &&
          graph_.parameters[node.index()].stacks.empty())
        tail = std::max(
            tail, rates_.all_reduce(graph_.overlapped_axis, static_cast<double>(plan_.ranges().bytes(node))));
      if (!all_reduces(node) || bucket_group(graph_, id) == none) continue;
      // Its latency is among the planner's prices.
      const auto bytes = static_cast<double>(bucket_bytes(graph_, plan_.ranges(), bucket_group(graph_, id)));
      (is_overlapped(graph_, id) && rates_.leaves_node(axis) ? beside : plain) +=
          rates_.all_reduce(axis, bytes) - rates_.all_reduce(axis, 0);
    }
    return plain + std::max(beside - backward_, std::min(beside, tail));
  }

  const Lowered& plan_;
  const Graph& graph_;
  Rates rates_;
  double swept_;
  std::optional<MicroPhases> phases_;
  Load outside_, micro_[phase_count];
  double backward_ = 0;  // during which gradients can be reduced
};

}  // namespace tgraph::detail
