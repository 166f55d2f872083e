// A norm needs a sum over a whole feature map before it can go on, so no loop of tiles can span it. Here each
// phase between such sums gets maps of its own, made again from the inputs, and can then have its own loop.
#pragma once

#include <optional>
#include <tgraph/autodiff/recompute.hpp>

namespace tgraph::detail {

class Phases {
 public:
  constexpr explicit Phases(const Graph& before)
      : before_(before), is_map_(before.size()), phase_(before.size(), 0) {
    Marks is_slid(before.dims.size());
    for (const NodeRecord& node : before.nodes) {
      if (node.at.slides == none) continue;
      const Slides& slides = before.slides[node.at.slides];
      for (const Sliding& slide : slides.along) {
        is_slid[node.shape[slides.in_result(slide)]] = true;
        is_slid[before[node.in[0]].shape[slides.in_operand(slide)]] = true;
      }
    }
    Marks is_summary(before.size());
    for (Id id = 0; id < before.size(); ++id) {
      is_map_[id] =
          static_cast<char>(std::ranges::any_of(before[id].shape, [&](Id dim) { return is_slid[dim] != 0; }));
      for (const Id operand : before[id].in) {
        if (operand > id) continue;
        const bool waits = is_map_[id] && is_summary[operand];
        phase_[id] = std::max(phase_[id], phase_[operand] + (waits ? 1 : 0));
        if (!is_map_[id] && (is_map_[operand] || is_summary[operand])) is_summary[id] = true;
      }
    }
  }

  /// Nothing, if there is one phase or the graph would grow too much: it grows with their number squared.
  constexpr std::optional<Graph> apart() && {
    constexpr int most_growth = 4;
    const int last = before_.size() == 0 ? 0 : std::ranges::max(phase_);
    if (last == 0) return {};
    graph_ = before_;
    for (int phase = 1; phase <= last; ++phase) {
      twins_.assign(before_.size(), none);
      for (Id id = 0; id < before_.size(); ++id) {
        if (phase_[id] != phase) continue;
        for (int i = 0; i < before_[id].in.size(); ++i) {
          const Id twin = in_phase(before_[id].in[i], phase);
          graph_[id].in[i] = twin;
        }
      }
      if (graph_.size() > most_growth * before_.size()) return {};
    }
    tidy(graph_);
    return std::move(graph_);
  }

 private:
  constexpr Id in_phase(Id id, int phase) {
    NodeRecord node = before_[id];
    if (!is_map_[id] || phase_[id] == phase || node.scope != 0 || !is_pure(node)) return id;
    if (!is_view(node) && (!has_kernel(node) || is_call(node))) return id;
    if (twins_[id] != none) return twins_[id];
    for (Id& operand : node.in) operand = in_phase(operand, phase);
    node.repeats = true;
    return twins_[id] = graph_.nodes.add(node);
  }

  const Graph& before_;
  Marks is_map_;
  Table<int> phase_;
  Graph graph_;
  Table<Id> twins_;
};

}  // namespace tgraph::detail
