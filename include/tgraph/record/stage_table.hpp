// The kernels that a model's own file compiles, even with tgraph::runtime: one for each distinct stage of
// maps in its chains.
#pragma once

#include <tgraph/cpu/stage.hpp>
#include <tgraph/lower/chain_search.hpp>
#include <tgraph/lower/fold.hpp>
#include <tgraph/record/frozen.hpp>
#include <tgraph/record/kernel_table.hpp>

namespace tgraph::detail {

/// Later stages are left unfused, which bounds the time to compile.
inline constexpr int most_stages = 64;

/// Those that bind finds on one rank, with the settings' defaults and no loops of its own making. Any other
/// launch shares most of them.
constexpr InlineVector<StageCode, most_stages> usual_stages(Graph graph, bool trains) {
  for (NodeRecord& node : graph.nodes) {
    if (is_annotation(node) && node.shape == graph[node.in[0]].shape) node.op = &op_info<Arrange>;
  }
  fold(graph, trains);
  InlineVector<StageCode, most_stages> codes;
  const Marks excluded(graph.size());
  const Table<Chain> chains = ChainSearch(graph, excluded).run();
  InlineVector<std::uint64_t, most_stages> keys;
  for (const Chain& chain : chains) {
    for (const Stage& stage : chain.stages) {
      const std::uint64_t key = stage.code.key();
      if (stage.kind == Stage::Kind::reduction || keys.contains(key) || keys.size() == most_stages) continue;
      keys.push_back(key);
      codes.push_back(stage.code);
    }
  }
  return codes;
}

template <class Source>
inline constexpr auto stages_of = usual_stages(Source::graph.thaw(), Source::trains);

template <class Source, int... K>
StageKernels stage_kernels(std::integer_sequence<int, K...> /*all*/) {
  static constexpr StageKernel table[] = {cpu::stage_kernel<stages_of<Source>[K]>..., {}};
  return {table, sizeof...(K)};
}

template <class Source>
GraphKernels kernels_with_chains() {
#if defined(TGRAPH_RUNTIME) && !defined(__OPTIMIZE__)
  return {KernelTable<Source>::kernels()};  // which are optimized, and far faster than a stage from this file
                                            // would be
#else
  return {KernelTable<Source>::kernels(),
          stage_kernels<Source>(std::make_integer_sequence<int, stages_of<Source>.size()>{})};
#endif
}

}  // namespace tgraph::detail
