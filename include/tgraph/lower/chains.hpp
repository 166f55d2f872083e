// A chain is a run of maps and row reductions that is one kernel: it takes a few rows through all its nodes
// while they are in cache. Its nodes stay in the graph, so no pass but storage knows of it, and any chain can
// be left unfused.
#pragma once

#include <span>
#include <tgraph/core/strip.hpp>
#include <tgraph/graph/tidy.hpp>

namespace tgraph::detail {

/// All that the code of a stage of maps depends on. Its values are numbered: the inputs from 0, and the
/// members from `most`.
struct StageCode {
  static constexpr int most = 12;  // inputs, and members

  struct Member {
    const OpInfo* op = nullptr;
    int arity = 0;
    int in[max_streams] = {};
    friend constexpr bool operator==(const Member&, const Member&) = default;
  };

  DType dtype = DType::f32;  // that it computes in
  int inputs = 0, count = 0;
  // A bit for each value:
  unsigned steady = 0;  // the inputs that are constant along a row
  unsigned stored = 0;  // the members that it writes; the others stay in registers
  unsigned truths = 0;  // those that are bools
  Member members[most] = {};

  /// The value that goes into an output.
  [[nodiscard]] constexpr int stored_value(int output) const {
    int value = most;
    while ((stored >> value & 1U) == 0 || output-- > 0) ++value;
    return value;
  }

  /// Tells stages apart while compiling, where sanitizers keep addresses from being compared. Ops of a user's
  /// that share a name count as one here, so the later one's stage gets no kernel.
  [[nodiscard]] constexpr std::uint64_t key() const {
    std::uint64_t key = random_bits(random_bits(steady, stored), static_cast<std::uint64_t>(dtype));
    for (int m = 0; m < count; ++m) {
      key = random_bits(key, members[m].op->key);
      for (const int value : members[m].in) key = random_bits(key, static_cast<std::uint64_t>(value));
    }
    return key;
  }

  /// Whether it can stand in for `needed`. It may store more.
  [[nodiscard]] constexpr bool serves(const StageCode& needed) const {
    return dtype == needed.dtype && count == needed.count && steady == needed.steady &&
           (needed.stored & ~stored) == 0 && std::equal(members, members + count, needed.members);
  }
};

struct StageKernel {
  const StageCode* code = nullptr;  // null for one that takes any
  StripFunction run = nullptr;
};

using StageKernels = std::span<const StageKernel>;

constexpr bool has_code(StageKernels kernels, const StageCode& needed) {
  return std::ranges::any_of(kernels, [&](const StageKernel& kernel) {
    return kernel.code == nullptr || kernel.code->serves(needed);
  });
}

/// What a graph runs on: its ops' kernels, and any that were compiled for its chains.
struct GraphKernels {
  constexpr GraphKernels(Kernels of_ops, StageKernels of_chains = {})  // NOLINT(google-explicit-constructor)
      : ops(of_ops), stages(of_chains) {}

  Kernels ops;
  StageKernels stages;
};

/// One pass over the rows.
struct Stage {
  enum class Kind : std::uint8_t {
    maps,        // with all the chain's dimensions
    reduction,   // one, along the rows
    statistics,  // maps with one element for each row
  };

  Kind kind = Kind::maps;
  InlineVector<Id, StageCode::most> members = {};
  InlineVector<Id, StageCode::most> inputs = {};  // what its members read, behind any broadcast
  StageCode code = {};
  StripFunction run = nullptr;  // once a kernel is chosen

  [[nodiscard]] constexpr bool stores(int member) const {
    return (code.stored >> (StageCode::most + member) & 1U) != 0;
  }

  /// Calls `visit(value, is_written)` in the order of a strip's tensors.
  constexpr void for_each_tensor(const auto& visit) const {
    for (const Id input : inputs) visit(input, false);
    for (int m = 0; m < members.size(); ++m) {
      if (stores(m)) visit(members[m], true);
    }
  }
};

struct Chain {
  Shape shape;  // a row runs along the last dimension
  Id first = none, last = none;
  bool reduces = false;
  Table<Stage> stages = {};
  // If it is a product's epilogue: that product, and the node that it reads of it. That is the product
  // itself, or its sum with a bias.
  Id product = none, result = none;

  [[nodiscard]] constexpr Id start() const { return product == none ? first : product; }
};

/// A graph's chains. Each runs when its last member would. Nodes that stand between its members, and need
/// none of them, run before it.
class Chains {
 public:
  constexpr Chains() = default;

  constexpr Chains(const Graph& graph, Table<Chain> chains) : all_(std::move(chains)), roles_(graph.size()) {
    for (int c = 0; c < all_.size(); ++c) {
      const Chain& chain = all_[c];
      for (int s = 0; s < chain.stages.size(); ++s) {
        const Stage& stage = chain.stages[s];
        for (int m = 0; m < stage.members.size(); ++m) roles_[stage.members[m]] = {c, s, stage.stores(m)};
      }
      for (Id id = chain.start(); id < chain.last; ++id) {
        if (id == chain.product || id == chain.result ||
            (is_view(graph[id]) && roles_[graph[id].in[0]].chain == c))
          roles_[id].chain = c;
      }
    }
  }

  [[nodiscard]] constexpr const Table<Chain>& all() const { return all_; }

  /// The chain that a node runs with, as a member, as its product or as a view of those; or `none`.
  [[nodiscard]] constexpr int of(Id id) const { return all_.empty() ? none : roles_[id].chain; }
  /// `none` unless the node is a member.
  [[nodiscard]] constexpr int stage(Id id) const { return all_.empty() ? none : roles_[id].stage; }
  [[nodiscard]] constexpr bool has(Id id) const { return stage(id) != none; }
  [[nodiscard]] constexpr bool needs_memory(Id id) const { return all_.empty() || roles_[id].is_stored; }
  /// The node at whose place in the order this one runs.
  [[nodiscard]] constexpr Id time(Id id) const { return of(id) == none ? id : all_[of(id)].last; }
  /// The first of the nodes that may run together with it.
  [[nodiscard]] constexpr Id first(Id id) const { return of(id) == none ? id : all_[of(id)].start(); }

 private:
  struct Role {
    int chain = none, stage = none;
    bool is_stored = true;
  };

  Table<Chain> all_;
  Table<Role> roles_;  // by node
};

}  // namespace tgraph::detail
