// The kernels that a frozen graph runs on: just its own, or all of those that tgraph::runtime has compiled.
#pragma once

#include <tgraph/cpu/all_kernels.hpp>

#ifndef TGRAPH_RUNTIME
#include <tgraph/cpu/kernels.hpp>
#endif

namespace tgraph::detail {

#ifdef TGRAPH_RUNTIME

template <class Source>
struct KernelTable {
  static Kernels kernels() { return cpu::all_kernels(); }
};

#else

/// Propagation adds no node that needs a kernel, so those of the recorded graph serve every mesh.
template <class Source>
struct KernelTable {
  static constexpr const auto& graph = Source::graph;

  static constexpr auto kernel_keys = [] {
    InlineVector<KernelKey, graph.nodes.size() + 6> keys;
    const auto add = [&](const KernelKey& key) {
      if (!keys.contains(key))
        keys.insert(static_cast<int>(std::ranges::find(keys, key.op, &KernelKey::op) - keys.begin()), key);
    };
    for (Id id = 0; id < graph.nodes.size(); ++id) {
      if (!has_kernel(graph.nodes[id]) || graph.nodes[id].op->has_own_kernels) continue;
      const KernelKey key = kernel_key(graph.nodes.items, id);
      add(key);
      if (!is_op<Contract>(graph.nodes[id]) || graph.parameters.size() == 0) continue;
      // What an adapter would need.
      for (const OpInfo* op : {&op_info<Add>, &op_info<Mul>, &op_info<Constant>})
        add({op->key, key.out, key.in});
    }
    return keys;
  }();

  static Kernels kernels() {
    static constexpr auto table = []<int... K>(std::integer_sequence<int, K...>) {
      InlineVector<Kernel, 2 * sizeof...(K) + 1> all;
      [[maybe_unused]] const auto add = [&](const auto& kernels) {
        for (const Kernel& kernel : kernels) all.push_back(kernel);
      };
      (add(cpu::kernels_for<kernel_keys[K].op, kernel_keys[K].out, kernel_keys[K].in>()), ...);
      return all;
    }(std::make_integer_sequence<int, kernel_keys.size()>{});
    return {table.begin(), table.end()};
  }
};

#endif

}  // namespace tgraph::detail
