// A graph with its storage worked out, and what it would take to run: memory exactly, and time by a model.
// The model's rates are given and never measured, so that every rank makes the same plan.
#pragma once

#include <cmath>
#include <tgraph/lower/footprint.hpp>
#include <tgraph/plan/rates.hpp>

namespace tgraph::detail {

/// What a plan is made for.
struct Target : Machine {
  GlobalSizes sizes;
  Machines machines = {};
};

class Lowered {
 public:
  constexpr Lowered(Graph graph, const Target& target, Chains chains = {})
      : graph_(std::move(graph)),
        target_(&target),
        footprint_(graph_, target, Reuse::all, std::move(chains)) {
    measure();
  }

  [[nodiscard]] constexpr const Graph& graph() const { return graph_; }
  [[nodiscard]] constexpr const Target& target() const { return *target_; }
  [[nodiscard]] constexpr const Footprint& footprint() const { return footprint_; }
  [[nodiscard]] constexpr const Storage& storage() const { return footprint_.storage(); }
  [[nodiscard]] constexpr const Ranges& ranges() const { return ranges_; }

  /// The chunk loops that hold any node, outer ones first.
  [[nodiscard]] constexpr std::vector<Id> loops() const {
    std::vector<Id> found;
    for (Id scope = 0; scope < graph_.scopes.size(); ++scope) {
      if (graph_.scopes[scope].chunk != 0 && storage().spans().first[scope] != none) found.push_back(scope);
    }
    std::ranges::sort(found, {}, [&](Id loop) {
      return std::pair(storage().spans().first[loop], -storage().spans().last[loop]);
    });
    return found;
  }

  [[nodiscard]] constexpr Index grains(Id loop) const {
    return ranges_.grains(graph_, graph_.scopes[loop].dim);
  }
  [[nodiscard]] constexpr Index chunk(Id loop) const {
    return std::min(graph_.scopes[loop].chunk, grains(loop));
  }

  constexpr void set_chunk(Id loop, Index chunk) {
    graph_.scopes[loop].chunk = chunk;
    measure();
  }

  [[nodiscard]] constexpr const Table<Block>& blocks() const { return footprint_.blocks(); }
  [[nodiscard]] constexpr Id peak_node() const {
    return static_cast<Id>(std::ranges::max_element(live_) - live_.begin());
  }
  [[nodiscard]] constexpr Index peak_bytes() const { return live_[peak_node()]; }

  /// The peak, and what the layout wastes between blocks.
  [[nodiscard]] constexpr Index arena_bytes() const {
    Table<Block> placed = blocks();
    return lay_out(placed);
  }

  /// How far memory stands above `level`: at the peak, and summed over the kernels. Those that make a value
  /// again are left out, so that no move changes their number. The measure is concave, so that one vast
  /// tensor does not hide the lesser ones that a wider loop would also take; roots round alike on every rank.
  [[nodiscard]] constexpr double excess(Index level) const {
    const auto above = [&](Id id) {
      if (live_[id] <= level) return 0.0;
      return root(root(static_cast<double>(live_[id]) / static_cast<double>(level))) - 1;
    };
    double sum = 0;
    for (Id id = 0; id < graph_.size(); ++id) {
      if ((has_kernel(graph_[id]) || moves_activations(graph_[id])) && !graph_[id].repeats) sum += above(id);
    }
    constexpr double peak_weight = 16;
    return sum + peak_weight * above(peak_node());
  }

  [[nodiscard]] constexpr Rates rates() const { return {target_->machines, graph_, target_->mesh}; }

  /// Calls `visit(id, scope, seconds)` with what a node takes in each pass of a scope, perhaps in several
  /// parts. The optimizer's passes are left out.
  constexpr void for_each_cost(const auto& visit) const {
    const Rates rates = this->rates();
    const Id again = storage().second_pass();
    const auto times = [again](Id id) { return again != none && id >= again ? 2.0 : 1.0; };
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      if (leaves_loop(node) && !ends_carry(node) && !storage()[id].hosts) {
        visit(node.in[0], node.at.loop,
              times(node.in[0]) * (Rates::call + 2 * rates.per_byte * bytes(node.in[0])));
      } else if (moves_activations(node)) {
        visit(id, node.scope, times(id) * moving(id, rates));
      } else if (has_kernel(node)) {
        visit(id, node.scope, times(id) * (Rates::call + rates.per_byte * traffic(id)));
      }
    }
    for (const auto& [id, rule] : footprint_.heavy()) {
      if (graph_[id].op->work != Work::products) continue;
      InlineVector<double, max_factors> sizes;
      for (const Factor& factor : rule.factors)
        sizes.push_back(static_cast<double>(ranges_[factor.dim].size));
      visit(id, graph_[id].scope,
            times(id) * rates.per_product * graph_[id].op->multiplications({sizes.begin(), sizes.end()}));
    }
  }

  /// The time of a node that communicates.
  [[nodiscard]] constexpr double moving(Id id, const Rates& rates) const {
    const auto [axis, reduction, from, to, parameter] = graph_[id].attrs.as<Movement>();
    const double before = bytes(graph_[id].in[0]), after = bytes(id);
    if (all_reduces(graph_[id])) return rates.all_reduce(axis, after);
    // Unless pieces only grow or shrink, a rank keeps just its own part of them.
    const bool turns = axis == none || (from != to && graph_.dists[from].sharded[axis] != none &&
                                        graph_.dists[to].sharded[axis] != none);
    return rates.exchange(axis, turns ? rates.others(axis) * after : std::max(after - before, before - after),
                          std::max(before, after));
  }

  /// If the fullest rank ran every node.
  [[nodiscard]] constexpr double seconds() const {
    Table<double> in_scope(graph_.scopes.size());
    for_each_cost([&](Id /*id*/, Id scope, double time) { in_scope[scope] += time; });
    double total = 0;
    for (Id scope = 0; scope < graph_.scopes.size(); ++scope) {
      double time = in_scope[scope];
      for (Id loop = scope; loop != top_scope && time > 0; loop = graph_.scopes[loop].parent) {
        time *= static_cast<double>(ranges_.passes(graph_, loop));
      }
      total += time;
    }
    return total;
  }

 private:
  /// Of a number from 1. Constant evaluation has no std::sqrt.
  static constexpr double root(double x) {
    if (!std::is_constant_evaluated()) return std::sqrt(x);
    double above = x;
    while ((above + x / above) / 2 < above) above = (above + x / above) / 2;
    return above;
  }

  constexpr void measure() {
    sizes_ = target_->sizes;
    sizes_.extend(graph_);
    ranges_.reset(graph_, sizes_, target_->mesh, Halos::largest);
    footprint_.measure(graph_, ranges_);
    live_ = live_bytes(blocks(), graph_.size());
  }

  static constexpr bool moves_activations(const NodeRecord& node) {
    return communicates(node) && !has_effect(node);
  }

  [[nodiscard]] constexpr double bytes(Id id) const {
    auto count = static_cast<double>(size_of(graph_[id].dtype));
    for (const Id dim : graph_[id].shape) count *= static_cast<double>(ranges_[dim].size);
    return count;
  }

  [[nodiscard]] constexpr double traffic(Id id) const {
    const NodeRecord& node = graph_[id];
    if (node.op->work == Work::lookup) return 2 * bytes(node.op->sparse ? node.in[0] : id);
    double read = 0;
    for (const Id operand : node.in) read += storage().holds(id, operand) ? 0 : bytes(operand);
    double written = 0;
    for (auto [value, end] = values_of(graph_, id); value < end; ++value) written += bytes(value);
    return read + (storage()[id].hosts || node.op->sparse ? read : written);
  }

  Graph graph_;
  const Target* target_;
  Footprint footprint_;
  GlobalSizes sizes_;
  Ranges ranges_;

  Table<Index> live_;
};

/// The base of a percentage budget: the peak with no chunks, no writing in place and no scratch.
constexpr Index unchunked_bytes(const Graph& graph, const Target& target) {
  GlobalSizes sizes = target.sizes;
  sizes.extend(graph);
  Ranges ranges;
  ranges.reset(graph, sizes, target.mesh, Halos::largest);
  return std::ranges::max(
      live_bytes(buffer_blocks(graph, Storage(graph, Reuse::sinks), ranges), graph.size()));
}

}  // namespace tgraph::detail
