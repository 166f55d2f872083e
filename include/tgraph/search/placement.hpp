// Chooses what one more mesh axis splits in a forward graph. Each node has a few ways to run, each way has a
// price, and so has each change of placement between a value and a user. The prices count the backward pass
// too: the gradient of an all-gather is a reduce-scatter, and that of a value which the ranks use differently
// is a Partial. The cheapest ways then become annotations.
#pragma once

#include <optional>
#include <tgraph/flow/flows.hpp>
#include <tgraph/optim/layout.hpp>
#include <tgraph/plan/workload.hpp>
#include <tgraph/search/least_sum.hpp>
#include <tgraph/shard/mesh_choice.hpp>
#include <tgraph/shard/propagate.hpp>

namespace tgraph::detail {

/// What is asked of an axis.
struct AxisTask {
  int axis = none;
  double price = 0;                                        // of a byte on a rank, in seconds
  const std::map<std::string, int>* parameters = nullptr;  // their cuts, if those are settled
  Id sequence = none;  // the extent that it has to split outside attention
  Marks trained = {};  // by parameter
};

class PlacementSearch {
 public:
  /// `splits` are those of the other axes.
  PlacementSearch(const Graph& graph, const Workload& work, const Table<PerAxis>& splits,
                  const MeshPosition& mesh, AxisTask task)
      : graph_(graph),
        work_(work),
        splits_(splits),
        mesh_(mesh),
        task_(std::move(task)),
        flows_(graph),
        local_(local_values(graph)),
        weighted_(reached_from([](int /*parameter*/) { return true; })),
        learns_(reached_from(
            [this](int parameter) { return !task_.trained.empty() && task_.trained[parameter]; })),
        hubs_(graph.size(), none) {
    for (Id id = 0; id < graph.size(); ++id) {
      ways_.add(ways_of(id));
      sum_.add(sum_.add_variable(ways_[id].size()), none,
               [&](int way, int /*unused*/) { return price_of(id, ways_[id][way]); });
    }
    for (Id id = 0; id < graph.size(); ++id) add_edges(id);
  }

  [[nodiscard]] std::vector<Pick> best() const { return picks_of(sum_.solve()); }

  /// The best picks with each product, or in a small graph each node, in turn held to each of its other ways,
  /// the cheapest first. The prices are only near those of the graph that propagation makes, so one of these
  /// may be better.
  [[nodiscard]] std::vector<std::vector<Pick>> alternatives(std::size_t most) const {
    const Table<int> first = sum_.solve();
    std::map<std::vector<Pick>, double> found = {{picks_of(first), 0}};
    constexpr int small_graph = 32;
    for (int variable = 0; variable < sum_.variables(); ++variable) {
      const bool is_heavy = variable < graph_.size() && graph_[variable].op->work != Work::stream;
      for (int value = 0; value < sum_.values(variable) && (is_heavy || graph_.size() <= small_graph);
           ++value) {
        if (value == first[variable]) continue;
        const Table<int> other = sum_.solve(variable, value);
        if (other[variable] == value && sum_.sum(other) < LeastSum::barred)
          found.emplace(picks_of(other), sum_.sum(other));
      }
    }
    std::multimap<double, std::vector<Pick>> sorted;
    for (const auto& [picks, sum] : found) sorted.emplace(sum, picks);
    std::vector<std::vector<Pick>> all;
    for (auto next = ++sorted.begin(); next != sorted.end() && all.size() < most; ++next)
      all.push_back(next->second);
    return all;
  }

 private:
  // How a value lies, if it is not cut at a position.
  static constexpr int whole = -1;
  static constexpr int shared = -2;  // whole, and its gradient is a Partial
  static constexpr int partial = -3;

  struct Way {
    int factor = none;
    int gives = whole;
    unsigned passing =
        0;  // a bit for each operand that it takes as it gives its result, if that is not whole
  };

  [[nodiscard]] Marks reached_from(const auto& counts) const {
    Marks reached(graph_.size());
    for (int round = 0; round < 2; ++round) {  // a carry can be reached through its next value
      for (Id id = 0; id < graph_.size(); ++id) {
        const NodeRecord& node = graph_[id];
        const bool is_reached =
            is_parameter(node) ? counts(node.index())
                               : std::ranges::any_of(node.in, [&](Id operand) { return reached[operand]; });
        if (!is_reached || !(is_floating(node.dtype) || is_call(node))) continue;
        reached[id] = true;
        if (stores_carry(node)) reached[node.in[0]] = true;
      }
    }
    return reached;
  }

  [[nodiscard]] Table<Way> ways_of(Id id) const {
    const NodeRecord& node = graph_[id];
    const Rule& rule = flows_.rule(id);
    Table<Way> ways;
    const auto placing = node.attrs.as<Placing>();
    if (is_input(node) || local_[id] || (placing.from != none && placing.to != none)) return Table<Way>(1);
    const auto settled = [&]() -> std::optional<int> {
      if (!is_parameter(node) || task_.parameters == nullptr) return {};
      const auto found = task_.parameters->find(path_text(graph_.parameters[node.index()].path));
      return found == task_.parameters->end() ? none : found->second;
    }();
    if (settled.value_or(none) != none)
      return Table<Way>(1, {rule.factor_at(the_result, *settled), *settled});
    ways.add({});
    add_passing_ways(id, ways);
    for (int f = 0; f < rule.factors.size() && !settled; ++f) {
      const int position = rule.position_of(f, the_result);
      bool leads = position == none || rule.factor_at(the_result, position) == f;
      for (int i = 0; i < node.in.size(); ++i)
        leads = leads && (rule.position_of(f, i) == none || rule.factor_at(i, rule.position_of(f, i)) == f);
      const bool is_layer = is_parameter(node) && position < graph_.parameters[node.index()].stacks.size();
      if (leads && !is_layer && rule.factors[f].use != Use::whole && grains(id, f, false) > 1)
        ways.add({f, position == none ? partial : position});
    }
    return ways;
  }

  /// A Partial passes through what is linear in it, forward or backward.
  void add_passing_ways(Id id, Table<Way>& ways) const {
    const NodeRecord& node = graph_[id];
    unsigned learning = 0;
    for (int i = 0; i < node.in.size() && i < max_operands; ++i)
      learning |= learns_[node.in[i]] ? 1U << i : 0U;
    const bool is_edge =
        is_carry(node) || stores_carry(node) || ends_carry(node) || is_call(node) || is_result(node);
    if (is_edge || node.in.size() > max_operands) return;
    if (learns_[id] && std::popcount(learning) <= 1) ways.add({none, shared, learning});
    const Linear linear = node.op->linear;
    if (linear == Linear::all) ways.add({none, partial, (1U << node.in.size()) - 1});
    for (int i = 0; i < (linear == Linear::each ? node.in.size() : linear == Linear::first ? 1 : 0); ++i)
      ways.add({none, partial, 1U << i});
  }

  /// Of a factor, on the fullest rank.
  [[nodiscard]] Index grains(Id id, int factor, bool is_split) const {
    Index count = work_.grains(flows_.rule(id).factors[factor].dim);
    for (int axis = 0; axis < graph_.axes.size(); ++axis) {
      if (axis == task_.axis ? is_split : splits_[id][axis] == factor)
        count = ceil_div(count, mesh_.size[axis]);
    }
    return count;
  }

  [[nodiscard]] Workload::Shares shares(Id id, int factor) const {
    Workload::Shares all = work_.whole(id);
    for (int f = 0; f < all.size(); ++f)
      all[f] = static_cast<double>(grains(id, f, f == factor)) /
               static_cast<double>(std::max<Index>(work_.grains(flows_.rule(id).factors[f].dim), 1));
    return all;
  }

  [[nodiscard]] double price_of(Id id, const Way& way) const {
    const NodeRecord& node = graph_[id];
    const Rates& rates = work_.rates();
    const Workload::Shares own = shares(id, way.factor);
    const double bytes = is_call(node) ? 0 : work_.bytes(id, own);
    if (is_parameter(node)) {
      if (!learns_[id]) return task_.price * bytes;
      // As for Adam: the gradient and two moments, all of which a step passes over. Buckets share a latency.
      const double reducing =
          way.gives == shared ? rates.all_reduce(task_.axis, bytes) - rates.all_reduce(task_.axis, 0) : 0;
      return bytes * (4 * task_.price + 8 * rates.per_byte) + reducing;
    }
    double seconds = work_.seconds(id, own);
    if (flows_.rule(id).slides(way.factor)) seconds += rates.exchange(task_.axis, 0, bytes);
    if (task_.sequence != none) seconds += off_the_sequence(id, way, seconds);
    // A gradient for each operand. Most values are made again if memory is short.
    const auto gradients =
        std::ranges::count_if(node.in, [this](Id operand) { return learns_[operand] != 0; });
    seconds *= 1 + static_cast<double>(std::min<Index>(gradients, 2));
    return work_.times(id) * (seconds + (is_computed(node) && learns_[id] ? task_.price * bytes / 8 : 0));
  }

  /// Under a causal mask, the last rank's queries see nearly twice as many keys as the mean. So attention
  /// does better to split its heads, if it has enough.
  [[nodiscard]] double off_the_sequence(Id id, const Way& way, double seconds) const {
    const auto& factors = flows_.rule(id).factors;
    const auto is_sequence = [&](const Factor& factor) {
      return factor.use == Use::pass && graph_.grain(factor.dim) == task_.sequence;
    };
    const bool splits_it = way.factor != none && is_sequence(factors[way.factor]);
    if (graph_[id].op->is_composite) return splits_it ? seconds * work_.rates().others(task_.axis) : 0;
    constexpr double penalty = 1e3;
    return !splits_it && weighted_[id] && has_kernel(graph_[id]) && std::ranges::any_of(factors, is_sequence)
               ? penalty
               : 0;
  }

  [[nodiscard]] int wanted(Id user, const Way& way, int i) const {
    if (way.factor == none) return (way.passing >> std::min(i, max_operands) & 1U) != 0 ? way.gives : whole;
    const int position = flows_.rule(user).position_of(way.factor, i);
    return position != none ? position : learns_[graph_[user].in[i]] ? shared : whole;
  }

  /// The price of taking a value from one placement to another, and its gradient back.
  [[nodiscard]] double change(Id id, double bytes, int from, int to, bool has_gradient) const {
    if (from == to) return 0;
    if (to == partial) return LeastSum::barred;
    const Rates& rates = work_.rates();
    const int axis = task_.axis;
    const double gather = rates.exchange(axis, rates.others(axis) * bytes, bytes),
                 reduce = rates.all_reduce(axis, bytes);
    const double piece = bytes / static_cast<double>(mesh_.size[axis]);
    double forward = 0, backward = 0;
    if (from >= 0 && to >= 0) {
      forward = backward = rates.exchange(axis, rates.others(axis) * piece, piece);
    } else if (from >= 0) {
      forward = gather;
      backward = to == shared ? gather : 0;
    } else {
      forward = from != partial ? 0 : to >= 0 ? gather : reduce;
      backward = to >= 0 ? gather : to == shared || from == shared ? reduce : 0;
    }
    constexpr double annotation = 1e-12;  // so that of equal plans, the one with the fewest wins
    return annotation + work_.times(id) * (forward + (has_gradient ? backward : 0));
  }

  /// Whether a user takes the value's own memory, or is the other half of it.
  [[nodiscard]] bool is_tied(Flows::Edge edge) const {
    const NodeRecord& user = graph_[edge.user];
    return is_result(user) || stores_carry(user) || ends_carry(user);
  }

  /// Whether the value shows several layers of a parameter, which must not be gathered all at once.
  [[nodiscard]] bool has_layers(Id id) const {
    int entered = 0;
    for (; is_view(graph_[id]); id = graph_[id].in[0]) entered += graph_[id].at.position == 0 ? 1 : 0;
    return is_parameter(graph_[id]) && entered < graph_.parameters[graph_[id].index()].stacks.size();
  }

  /// A value with several users changes its placement once for all that want the same.
  void add_edges(Id id) {
    const std::span<const Flows::Edge> users = flows_.users(id);
    const Table<Way>& ways = ways_[id];
    const double bytes = is_call(graph_[id]) ? 0 : work_.bytes(id, shares(id, none));
    const bool learns = learns_[id] != 0, is_stacked = has_layers(id);
    const auto is_result_of_graph = std::ranges::count(graph_.results, id) > 0;
    if (is_result_of_graph)
      sum_.add(id, none,
               [&](int way, int /*unused*/) { return change(id, bytes, ways[way].gives, whole, false); });
    const auto free_users = std::ranges::count_if(users, [this](Flows::Edge edge) { return !is_tied(edge); });
    if (free_users > 1 && !is_stacked && !local_[id] && (learns || ways.size() > 1)) {
      hubs_[id] = sum_.add_variable(graph_[id].shape.size() + (learns ? 2 : 1));
      sum_.add(id, hubs_[id], [&](int way, int state) {
        return change(id, bytes, ways[way].gives, offer(id, state), learns);
      });
    }
    for (const Flows::Edge edge : users) {
      const bool is_direct = hubs_[id] == none || is_tied(edge);
      sum_.add(is_direct ? id : hubs_[id], edge.user, [&](int own, int way) {
        const int from = is_direct ? ways[own].gives : offer(id, own);
        const int to = wanted(edge.user, ways_[edge.user][way], edge.operand);
        if (is_tied(edge))
          return std::max(from, whole) == std::max(to, whole) && (from != partial || to == partial)
                     ? 0
                     : LeastSum::barred;
        if (to == partial && users.size() + (is_result_of_graph ? 1 : 0) > 1) return LeastSum::barred;
        constexpr double all_at_once = 1e3;
        return change(id, bytes, from, to, learns) * (is_stacked ? all_at_once : 1);
      });
    }
  }

  /// The placement that is a value of the node's second variable.
  [[nodiscard]] int offer(Id id, int state) const {
    return state == 0 ? whole : state <= graph_[id].shape.size() ? state - 1 : shared;
  }

  [[nodiscard]] std::vector<Pick> picks_of(const Table<int>& chosen) const {
    std::vector<Pick> picks;
    for (Id id = 0; id < graph_.size(); ++id) {
      const Way& way = ways_[id][chosen[id]];
      int offered = hubs_[id] == none ? way.gives : offer(id, chosen[hubs_[id]]);
      if (way.factor != none && offered == partial && flows_.users(id).size() == 1) {
        const auto [user, operand] = flows_.users(id)[0];
        offered = wanted(user, ways_[user][chosen[user]], operand);
      }
      const bool settles = way.factor != none && way.gives == partial && offered != partial && learns_[id] &&
                           !is_call(graph_[id]);
      picks.push_back({way.factor, std::max(offered, whole), settles});
    }
    return picks;
  }

  const Graph& graph_;
  const Workload& work_;
  const Table<PerAxis>& splits_;
  MeshPosition mesh_;
  AxisTask task_;
  Flows flows_;
  Marks local_;
  Marks weighted_, learns_;  // what depends on any parameter, and on one that is trained
  Table<Table<Way>> ways_;   // a node's number is that of the variable which chooses among them
  Table<int> hubs_;          // the variable for how a node's several users find it
  LeastSum sum_;
};

}  // namespace tgraph::detail
