// A graph with its storage worked out, and what it would take to run: memory exactly, and time by a model.
// The model's rates are fixed, so that every rank makes the same plan.
#pragma once

#include <cmath>
#include <tgraph/lower/arena.hpp>

namespace tgraph::detail {

/// What a plan is made for.
struct Target {
  GlobalSizes sizes;
  MeshPosition mesh;  // of the fullest rank
  Kernels kernels;
  int workers = 1;
  int ranks = 1;
  Device device = Device::cpu;
};

class Lowered {
 public:
  Lowered(Graph graph, const Target& target)
      : graph_(std::move(graph)), target_(&target), storage_(graph_), kernels_(graph_.size()) {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!has_kernel(graph_[id].op->role)) continue;
      kernels_[id] = {target.kernels, graph_, id, target.device};
      if (kernels_[id].needs_scratch() || graph_[id].op->work == Work::products) {
        heavy_.push_back({id, rule_of(graph_, id)});
      }
    }
    measure();
  }

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Target& target() const { return *target_; }
  [[nodiscard]] const Storage& storage() const { return storage_; }
  [[nodiscard]] const Ranges& ranges() const { return ranges_; }
  [[nodiscard]] const Candidates& kernels(Id id) const { return kernels_[id]; }

  /// Of an exchange.
  [[nodiscard]] Staging staging(Id id) const {
    return staging_for(graph_, ranges_, graph_[id], target_->mesh, target_->ranks);
  }

  /// The chunk loops that hold any node, outer ones first.
  [[nodiscard]] std::vector<Id> loops() const {
    std::vector<Id> found;
    for (Id scope = 0; scope < graph_.scopes.size(); ++scope) {
      if (graph_.scopes[scope].chunk != 0 && storage_.spans().first[scope] != none) found.push_back(scope);
    }
    std::ranges::sort(found, {}, [&](Id loop) {
      return std::pair(storage_.spans().first[loop], -storage_.spans().last[loop]);
    });
    return found;
  }

  [[nodiscard]] Index grains(Id loop) const { return ranges_.grains(graph_, graph_.scopes[loop].dim); }
  [[nodiscard]] Index chunk(Id loop) const { return std::min(graph_.scopes[loop].chunk, grains(loop)); }

  /// How many passes of a tile loop may run at once.
  [[nodiscard]] int lanes(Id loop) const {
    return static_cast<int>(std::min<Index>(target_->workers, ranges_.passes(graph_, loop)));
  }

  void set_chunk(Id loop, Index chunk) {
    graph_.scopes[loop].chunk = chunk;
    measure();
  }

  /// The buffers' blocks, then those of the kernels' scratch and the tile loops' rooms.
  [[nodiscard]] const Table<Block>& blocks() const { return blocks_; }

  [[nodiscard]] Id peak_node() const {
    return static_cast<Id>(std::ranges::max_element(live_) - live_.begin());
  }
  [[nodiscard]] Index peak_bytes() const { return live_[peak_node()]; }

  /// The peak, and what the layout wastes between blocks.
  [[nodiscard]] Index arena_bytes() const {
    Table<Block> blocks = blocks_;
    return lay_out(blocks);
  }

  /// How far memory stands above `level`: at the peak, and summed over the kernels. Those that make a value
  /// again are left out, so that no move changes their number. The measure is concave, so that one vast
  /// tensor does not hide the lesser ones that a wider loop would also take; roots round alike on every rank.
  [[nodiscard]] double excess(Index level) const {
    const auto above = [&](Id id) {
      if (live_[id] <= level) return 0.0;
      return std::sqrt(std::sqrt(static_cast<double>(live_[id]) / static_cast<double>(level))) - 1;
    };
    double sum = 0;
    for (Id id = 0; id < graph_.size(); ++id) {
      const Role role = graph_[id].op->role;
      if ((!kernels_[id].empty() || role == Role::collective || role == Role::exchange) &&
          !graph_[id].repeats)
        sum += above(id);
    }
    constexpr double peak_weight = 16;
    return sum + peak_weight * above(peak_node());
  }

  [[nodiscard]] double seconds() const {
    constexpr double call = 5e-7;
    constexpr double per_byte = 1 / 15e9;
    constexpr double per_product = 1 / 75e9;
    Table<double> in_scope(graph_.scopes.size());
    for (Id id = 0; id < graph_.size(); ++id) {
      const NodeRecord& node = graph_[id];
      if (leaves_loop(node.op->role) && node.op->role != Role::last && !storage_[id].hosts) {
        in_scope[node.at.loop] += call + 2 * per_byte * bytes(node.in[0]);
      } else if (node.op->role == Role::collective || node.op->role == Role::exchange) {
        in_scope[node.scope] += 20 * call + 4 * per_byte * bytes(id);
      } else if (!kernels_[id].empty()) {
        in_scope[node.scope] += call + per_byte * traffic(id);
      }
    }
    for (const auto& [id, rule] : heavy_) {
      if (graph_[id].op->work != Work::products) continue;
      InlineVector<double, max_factors> sizes;
      for (const Factor& factor : rule.factors)
        sizes.push_back(static_cast<double>(ranges_[factor.dim].size));
      in_scope[graph_[id].scope] +=
          per_product * graph_[id].op->multiplications({sizes.begin(), sizes.end()});
    }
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
  void measure() {
    sizes_ = target_->sizes;
    sizes_.extend(graph_);
    ranges_.reset(graph_, sizes_, target_->mesh, Halos::largest);
    blocks_ = buffer_blocks(graph_, storage_, ranges_);
    for (const auto& [id, rule] : heavy_) {
      blocks_.add({id, id, scratch_bytes(kernels_[id], graph_, id, rule, ranges_, target_->workers)});
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      const Role role = graph_[id].op->role;
      if (role == Role::exchange || role == Role::refresh) blocks_.add({id, id, staging(id).bytes});
    }
    if (std::ranges::any_of(graph_.scopes, &Scope::tiles)) add_rooms();
    live_ = live_bytes(blocks_, graph_.size());
  }

  void add_rooms() {
    Table<Table<Id>> members(graph_.scopes.size());
    for (Id b = 0; b < storage_.buffers().size(); ++b) {
      const Buffer& buffer = storage_.buffers()[b];
      const Id loop = buffer.owner == none ? none : graph_.tile_loop(scope_of(graph_, buffer));
      if (loop != none) members[loop].add(b);
    }
    for (const auto& [id, rule] : heavy_) {
      const Id loop = graph_.tile_loop(graph_[id].scope);
      if (loop != none)
        members[loop].add(blocks_.add({id, id, scratch_bytes(kernels_[id], graph_, id, rule, ranges_, 1)}));
    }
    const ScopeSpans& spans = storage_.spans();
    for (Id loop = 0; loop < members.size(); ++loop) {
      if (members[loop].empty()) continue;
      const Id room =
          blocks_.add({.first = spans.first[loop], .last = spans.last[loop], .lanes = lanes(loop)});
      fill_room(blocks_, room, members[loop]);
    }
  }

  [[nodiscard]] double bytes(Id id) const {
    auto count = static_cast<double>(size_of(graph_[id].dtype));
    for (const Id dim : graph_[id].shape) count *= static_cast<double>(ranges_[dim].size);
    return count;
  }

  [[nodiscard]] double traffic(Id id) const {
    const NodeRecord& node = graph_[id];
    if (node.op->work == Work::lookup) return 2 * bytes(node.op->sparse ? node.in[0] : id);
    double read = 0;
    for (const Id operand : node.in) read += storage_.holds(id, operand) ? 0 : bytes(operand);
    double written = 0;
    for (auto [value, end] = values_of(graph_, id); value < end; ++value) written += bytes(value);
    return read + (storage_[id].hosts || node.op->sparse ? read : written);
  }

  Graph graph_;
  const Target* target_;
  Storage storage_;
  Table<Candidates> kernels_;
  std::vector<std::pair<Id, Rule>> heavy_;  // the nodes whose memory or time follows their factors
  GlobalSizes sizes_;
  Ranges ranges_;
  Table<Block> blocks_;
  Table<Index> live_;
};

/// The base of a percentage budget: the peak with no chunks, no writing in place and no scratch.
inline Index unchunked_bytes(const Graph& graph, const Target& target) {
  GlobalSizes sizes = target.sizes;
  sizes.extend(graph);
  Ranges ranges;
  ranges.reset(graph, sizes, target.mesh, Halos::largest);
  return std::ranges::max(live_bytes(buffer_blocks(graph, Storage(graph, false), ranges), graph.size()));
}

}  // namespace tgraph::detail
