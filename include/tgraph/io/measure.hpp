// Measures the machines that some ranks run on.
#pragma once

#include <unistd.h>

#include <chrono>
#include <tgraph/tgraph.hpp>

namespace tgraph {
namespace detail::measuring {

struct Row : Dim<"row"> {};
struct Depth : Dim<"depth"> {};
struct Column : Dim<"column"> {};

constexpr auto multiply(Value<f32, Row, Depth> a, Value<f32, Depth, Column> b) {
  return contract<Depth>(a, b);
}
constexpr auto add(Value<f32, Row, Depth> a, Value<f32, Row, Depth> b) { return a + b; }

/// The median time of `work` on the slowest rank, while all do it. Collective.
inline double seconds_of(Communicator& ranks, const std::function<void()>& work) {
  constexpr std::size_t least_rounds = 5, most_rounds = 200;
  constexpr double enough = 0.5;
  std::vector<double> times;
  work();  // which touches its memory
  double all = 0;
  while (times.size() < least_rounds || (all < enough && times.size() < most_rounds)) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    ranks.all_reduce({1, ranks.size()}, &times.back(), 1, DType::f64, Reduction::max);
    all += times.back();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// How many adjacent ranks have each host's name. Collective.
inline int ranks_per_node(Communicator& ranks) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::vector<i64> hosts(static_cast<std::size_t>(ranks.size()));
  hosts[static_cast<std::size_t>(ranks.rank())] = static_cast<i64>(key_of(name.data()));
  ranks.all_reduce({1, ranks.size()}, hosts.data(), ranks.size(), DType::i64, Reduction::sum);
  const auto count = static_cast<std::size_t>(std::ranges::count(hosts, hosts[0]));
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (hosts.size() % count == 0 && hosts[rank] == hosts[rank / count * count] &&
        std::cmp_equal(std::ranges::count(hosts, hosts[rank]), count))
      continue;
    fail("tgraph::measure_machines: every machine must have as many ranks, with adjacent numbers, and rank ",
         rank, "'s does not.");
  }
  return static_cast<int>(count);
}

/// From all-reduces along an axis. With one rank on that, it stays as it is.
inline void measure_link(Communicator& ranks, Group group, Machines::Link& link) {
  if (group.count == 1) return;
  ranks.prepare(group);
  std::vector<f32> values(std::size_t{1} << 23U);
  const auto reducing = [&](Index count) {
    return seconds_of(ranks,
                      [&] { ranks.all_reduce(group, values.data(), count, DType::f32, Reduction::sum); });
  };
  link.latency = reducing(1) / static_cast<double>(std::bit_width(static_cast<unsigned>(group.count - 1)));
  link.bandwidth = 2 * (1 - 1.0 / group.count) * static_cast<double>(values.size() * sizeof(f32)) /
                   reducing(std::ssize(values));
}

}  // namespace detail::measuring

/// Times products, passes over memory and all-reduces, on all ranks at once, which takes a few seconds. Every
/// rank gets the same figures. `threads` is as in `Options`. Collective.
inline Machines measure_machines(Communicator& ranks, int threads = 0) {
  using namespace detail;
  using namespace detail::measuring;
  Machines machines{.ranks_per_node = ranks_per_node(ranks),
                    .threads = threads_for({.communicator = &ranks, .threads = threads})};
  const auto ones = []<class A, class B>(A /*first*/, B /*second*/, Index rows, Index columns) {
    Tensor<f32, A, B> tensor({rows, columns});
    std::ranges::fill(tensor.values(), 1);
    return tensor;
  };
  constexpr Index rows = 512, width = 1024, many_rows = 16 << 10;
  {
    const auto a = ones(Row{}, Depth{}, rows, width);
    const auto b = ones(Depth{}, Column{}, width, 4 * width);
    auto program = bind<multiply>({.sizes = {size<Row>(rows), size<Depth>(width), size<Column>(4 * width)},
                                   .threads = machines.threads});
    machines.flops = 2.0 * rows * width * 4 * width / seconds_of(ranks, [&] { program(a, b); });
  }
  const auto a = ones(Row{}, Depth{}, many_rows, width), b = ones(Row{}, Depth{}, many_rows, width);
  auto program = bind<measuring::add>(
      {.sizes = {size<Row>(many_rows), size<Depth>(width)}, .threads = machines.threads});
  machines.memory_bandwidth =
      3.0 * many_rows * width * sizeof(f32) / seconds_of(ranks, [&] { program(a, b); });
  measure_link(ranks, {1, machines.ranks_per_node}, machines.within_node);
  measure_link(ranks, {machines.ranks_per_node, ranks.size() / machines.ranks_per_node},
               machines.between_nodes);
  ranks.all_reduce({1, ranks.size()}, &machines.threads, 1, DType::i32, Reduction::max);
  return machines;
}

}  // namespace tgraph
