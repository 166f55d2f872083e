// Chooses the chains that a plan runs: those that have kernels, gain at its sizes, and fit its budget.
#pragma once

#include <optional>
#include <tgraph/lower/chain_search.hpp>
#include <tgraph/plan/tiles.hpp>

namespace tgraph::detail {

class ChainChoice {
 public:
  ChainChoice(const Lowered& plan, Index budget, const TileSizes& sizes)
      : plan_(plan), graph_(plan.graph()), budget_(budget), sizes_(sizes), excluded_(graph_.size()) {}

  /// The plan with its chains; nothing if it has none.
  std::optional<Lowered> run() && {
    // A GPU's kernel takes each member by itself, so it needs no code for a chain.
    const bool on_cpu = plan_.target().device == Device::cpu;
    for (;;) {
      Table<Chain> chains = ChainSearch(graph_, excluded_, on_cpu ? StageCode::most : 1).run();
      if (chains.empty()) return {};
      // What is left of a chain without the members that are refused may still be one.
      bool is_settled = true;
      for (Chain& chain : chains) is_settled = (!on_cpu || equip(chain)) && is_settled;
      if (!is_settled) continue;
      Lowered trial(graph_, plan_.target(), Chains(graph_, chains));
      if (budget_ >= Budget().limit(0) || trial.arena_bytes() <= budget_) return trial;
      // All that a chain touches is alive at once.
      const int fullest = trial.storage().chains().of(trial.peak_node());
      if (fullest == none) return {};
      for (const Stage& stage : chains[fullest].stages) exclude(stage);
    }
  }

 private:
  void exclude(const Stage& stage) {
    for (const Id member : stage.members) excluded_[member] = true;
  }

  /// Gives each stage its kernel, or excludes it and returns false.
  bool equip(Chain& chain) {
    // A small product's result is still in cache when the chain follows it.
    if (chain.product != none && plan_.ranges().bytes(graph_[chain.product]) <= sizes_.wanted)
      chain.product = chain.result = none;
    // A stage starts sooner than a map's own kernel does.
    constexpr Index tiny = 256;
    const bool suits =
        (chain.start() != chain.last || plan_.ranges().elements(chain.shape) <= tiny) && gains(chain);
    bool is_whole = true;
    for (Stage& stage : chain.stages) {
      if (stage.kind == Stage::Kind::reduction)
        stage.run = plan_.footprint().kernels(stage.members[0]).strip();
      const unsigned needed = stage.code.stored;
      unsigned chosen = needed;
      for (const StageKernel& kernel : plan_.target().stages) {
        if (kernel.code == nullptr ? stage.run != nullptr : !kernel.code->serves(stage.code)) continue;
        const unsigned stored = kernel.code == nullptr ? needed : kernel.code->stored;
        if (stage.run != nullptr && std::popcount(stored) >= std::popcount(chosen)) continue;
        stage.run = kernel.run;
        chosen = stored;
      }
      stage.code.stored = chosen;
      if (suits && stage.run != nullptr) continue;
      exclude(stage);
      is_whole = false;
    }
    return is_whole;
  }

  [[nodiscard]] bool gains(const Chain& chain) const {
    constexpr Index long_row = 1 << 15, few = 16;
    // Without reductions, a row goes on through the dimensions that each input has or lacks as it does the
    // last.
    Index length = 1;
    for (int p = chain.shape.size() - 1; p >= 0; --p) {
      if (p < chain.shape.size() - 1 && (chain.reduces || !continues(chain, chain.shape[p]))) break;
      length *= plan_.ranges()[chain.shape[p]].size;
    }
    const Index rows = plan_.ranges().elements(chain.shape) / std::max<Index>(length, 1);
    // Kernels of their own lay short rows end to end, and share a long one among the workers.
    const Index bytes = length * size_of(chain.stages[0].code.dtype);
    return rows > few ? bytes >= sizes_.row || bytes % alignment == 0 : length <= long_row || !chain.reduces;
  }

  [[nodiscard]] bool continues(const Chain& chain, Id dim) const {
    for (const Stage& stage : chain.stages) {
      for (const Id input : stage.inputs) {
        const Shape& shape = graph_[input].shape;
        if (plan_.ranges()[dim].size > 1 && shape.contains(dim) != shape.contains(chain.shape.back()))
          return false;
      }
    }
    return true;
  }

  const Lowered& plan_;
  const Graph& graph_;
  Index budget_;
  TileSizes sizes_;
  Marks excluded_;
};

}  // namespace tgraph::detail
