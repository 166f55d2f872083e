// Which kernel runs a call of attention, and the scratch that it needs.
#pragma once

#include <tgraph/cuda/attention.hpp>
#include <tgraph/cuda/launcher.hpp>
#include <tgraph/lower/registry.hpp>

namespace tgraph::detail::cuda {

template <class T>
inline constexpr Index widest_attention = widest_head(dtype_of<T>);

template <class T, int Width, class Driver>
void attend_in_tiles(Launcher<Driver>& queue, const AttentionProblem& problem, bool is_forward,
                     std::byte* scratch) {
  using enum AttentionPass;
  if (is_forward) return queue.launch(AttentionTiles<T, Width, output>{problem, nullptr});
  auto* const sums = reinterpret_cast<QueryStatistics<T>*>(scratch);
  queue.launch(AttentionTiles<T, Width, statistics>{problem, sums});
  if (problem.results[0].data != nullptr) queue.launch(AttentionTiles<T, Width, of_queries>{problem, sums});
  if (problem.results[1].data != nullptr || problem.results[2].data != nullptr)
    queue.launch(AttentionTiles<T, Width, of_keys>{problem, sums});
}

template <class Driver, class T, bool IsForward>
void set_attention(Kernel& kernel) {
  kernel.run = [](const Call& call) {
    auto& queue = static_cast<Launcher<Driver>&>(*call.queue);
    const AttentionProblem problem = attention_of(call);
    std::max(problem.features, problem.values) <= 64
        ? attend_in_tiles<T, 64>(queue, problem, IsForward, call.scratch)
        : attend_in_tiles<T, widest_attention<T>>(queue, problem, IsForward, call.scratch);
  };
  kernel.scratch = [](const Call& call, int /*workers*/) {
    const AttentionProblem problem = attention_of(call);
    // Here, and not in `refuses`, so that all ranks stop in bind and none in the middle of a step.
    check_head(std::max(problem.features, problem.values), dtype_of<T>);
    if (call.results.size() > 3 && !call.results[3].sizes.empty())
      fail(
          "tgraph::bind: the gradient of attention's bias has no CUDA kernel. Freeze the bias, or train on "
          "the CPU.");
    return IsForward ? 0 : problem.items * problem.queries.size * Index{sizeof(QueryStatistics<T>)};
  };
}

}  // namespace tgraph::detail::cuda
