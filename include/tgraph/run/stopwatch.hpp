// Times the nodes that one thread runs, and makes a Profile from the times of all threads and ranks.
#pragma once

#include <chrono>
#include <iomanip>
#include <sstream>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/lower/chains.hpp>
#include <tgraph/run/profile.hpp>

namespace tgraph::detail {

class Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;
  /// All of one type, so that ranks can gather it by a sum.
  struct Lap {
    double node, rank, lane, start, seconds;
    double weight;  // 1 over the number of lanes that run at once
  };

  void start(Clock::time_point origin, int rank, int lane) {
    laps_.clear();
    is_on_ = true;
    origin_ = origin;
    rank_ = rank;
    lane_ = lane;
  }

  /// Appends its laps to `all`.
  void stop(std::vector<Lap>& all) {
    is_on_ = false;
    all.insert(all.end(), laps_.begin(), laps_.end());
    laps_ = {};
  }

  [[nodiscard]] bool is_on() const { return is_on_; }

  void time(Id node, Index lanes, const auto& work) {
    const double start = is_on_ ? now() : 0;
    work();
    if (is_on_) add(node, lanes, start);
  }

 private:
  [[nodiscard]] double now() const { return std::chrono::duration<double>(Clock::now() - origin_).count(); }

  [[gnu::noinline]] void add(Id node, Index lanes, double start) {
    if (laps_.size() < 1U << 20U)
      laps_.push_back({1.0 * node, rank_, lane_, start, now() - start, 1 / static_cast<double>(lanes)});
  }

  bool is_on_ = false;
  Clock::time_point origin_;
  double rank_ = 0, lane_ = 0;
  std::vector<Lap> laps_;
};

inline std::vector<Stopwatch::Lap> laps_of_all(const std::vector<Stopwatch::Lap>& own, Communicator& ranks) {
  std::vector<Index> counts(static_cast<std::size_t>(ranks.size()));
  counts[static_cast<std::size_t>(ranks.rank())] = std::ssize(own);
  ranks.all_reduce({1, ranks.size()}, counts.data(), ranks.size(), DType::i64, Reduction::sum);
  std::vector<Stopwatch::Lap> all(static_cast<std::size_t>(std::reduce(counts.begin(), counts.end())));
  std::ranges::copy(own, all.begin() + std::reduce(counts.begin(), counts.begin() + ranks.rank()));
  ranks.all_reduce({1, ranks.size()}, all.data(),
                   std::ssize(all) * Index{sizeof(Stopwatch::Lap) / sizeof(f64)}, DType::f64, Reduction::sum);
  return all;
}

/// As `sub+exp+sum`.
inline std::string ops_text(const Graph& graph, const Chain& chain) {
  std::string ops;
  for (const Stage& stage : chain.stages) {
    for (const Id member : stage.members) ops += text(ops.empty() ? "" : "+", graph[member].op->name);
  }
  return ops;
}

inline Profile profile_of(const Graph& graph, const Chains& chains, const std::vector<Stopwatch::Lap>& laps,
                          int ranks) {
  Profile profile;
  for (const NodeRecord& node : graph.nodes) {
    profile.kernels.push_back({std::string(node.op->name), result_text(graph, node), site_text(node.site)});
  }
  for (const Chain& chain : chains.all()) {
    profile.kernels[static_cast<std::size_t>(chain.last)].op = ops_text(graph, chain);
    if (chain.product != none)
      profile.kernels[static_cast<std::size_t>(chain.product)].op += "+" + ops_text(graph, chain);
  }
  struct Total {
    double seconds = 0;
    Index calls = 0;
    const Profile::Kernel* kernel = nullptr;
  };
  std::vector<Total> totals(profile.kernels.size());
  double all = 0;
  for (const auto& [node, rank, lane, start, seconds, weight] : laps) {
    const auto at = static_cast<std::size_t>(node);
    profile.events.push_back(
        {static_cast<int>(node), static_cast<int>(rank), static_cast<int>(lane), start, seconds});
    totals[at] = {totals[at].seconds + seconds * weight / ranks, totals[at].calls + 1, &profile.kernels[at]};
    all += seconds * weight / ranks;
  }
  std::ranges::sort(totals, std::greater{}, &Total::seconds);
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << "        ms  share    calls  kernel\n";
  for (const auto& [seconds, calls, kernel] : totals) {
    if (seconds <= all / 200) break;
    out << std::setprecision(3) << std::setw(10) << 1e3 * seconds << std::setprecision(1) << std::setw(6)
        << 100 * seconds / all << '%' << std::setw(9) << calls << "  %" << kernel - profile.kernels.data()
        << " = " << kernel->op << " : " << kernel->result << "  " << kernel->source << '\n';
  }
  out << std::setprecision(3) << std::setw(10) << 1e3 * all << " in all, on the average rank\n";
  profile.summary = out.str();
  return profile;
}

}  // namespace tgraph::detail
