// What the planner and the interpreter know of kernels, whichever device they are for.
#pragma once

#include <span>
#include <tgraph/core/executor.hpp>
#include <tgraph/graph/op.hpp>
#include <tgraph/graph/ranges.hpp>

namespace tgraph::detail {

struct Call {
  Nest nest;
  int indexed = none;     // the loop that an index operand selects along
  double value = 0;       // of a constant
  std::uint64_t key = 0;  // of the node's random stream in this step
  Executor* executor = nullptr;
  std::byte* scratch = nullptr;
  Index scratch_bytes = 0;
};

/// What a kernel is chosen by. Nodes that agree in it share one instantiation.
struct KernelKey {
  std::uint64_t op = 0;
  DType out = DType::f32;
  DType in = DType::f32;  // of operand 0; the result's if there is none
  friend constexpr bool operator==(KernelKey, KernelKey) = default;
};

struct Kernel {
  KernelKey key;
  void (*run)(const Call&) = nullptr;
  /// Null if it needs none. Reads only sizes and which strides are 0, and is enough for smaller sizes too.
  Index (*scratch)(const Nest&, int workers) = nullptr;
};

using Kernels = std::span<const Kernel>;

constexpr bool has_kernel(Role role) { return role == Role::compute || role == Role::sum; }

constexpr KernelKey kernel_key(const NodeRecord* nodes, Id id) {
  const NodeRecord& node = nodes[id];
  return {node.op->key, compute_type(node.dtype),
          compute_type(node.in.empty() ? node.dtype : nodes[node.in[0]].dtype)};
}

inline const Kernel& find_kernel(Kernels kernels, const Graph& graph, Id id) {
  const KernelKey key = kernel_key(graph.nodes.begin(), id);
  const auto found = std::ranges::find(kernels, key, &Kernel::key);
  if (found == kernels.end()) {
    fail("tgraph: there is no kernel for ", graph[id].op->name, " from ", name_of(key.in), " to ",
         name_of(key.out), ".");
  }
  return *found;
}

/// One loop for each factor. `strides[t]` are those of tensor `t` by position, and are used up: the factors
/// that share a position divide its stride among them.
inline void fill_loops(Nest& nest, const Rule& rule, const Ranges& ranges,
                       Extents (&strides)[max_operands + 1]) {
  for (const Factor& factor : rule.factors) nest.loops.push_back({ranges[factor.dim]});
  for (int f = rule.factors.size() - 1; f >= 0; --f) {
    Loop& loop = nest.loops[f];
    for (int tensor = 0; tensor <= the_result; ++tensor) {
      const int position = rule.factors[f].at[tensor];
      if (position == none) continue;
      (tensor == the_result ? loop.out : loop.in[tensor]) = strides[tensor][position];
      strides[tensor][position] *= loop.range.size;
    }
  }
}

/// The view that tensor `to` of a rule has of the memory of tensor `from`. It has stride 0 along what
/// `from` lacks.
inline RawView view_through(const Rule& rule, const Ranges& ranges, RawView source, int from, int to,
                            const Shape& shape) {
  RawView view{source.data, source.dtype, ranges.extents(shape), {}};
  for (int p = 0; p < shape.size(); ++p) view.strides.push_back(0);
  for (int f = rule.factors.size() - 1; f >= 0; --f) {
    const Factor& factor = rule.factors[f];
    if (factor.at[from] == none) continue;
    view.strides[factor.at[to]] = source.strides[factor.at[from]];
    source.strides[factor.at[from]] *= ranges[factor.dim].size;
  }
  return view;
}

}  // namespace tgraph::detail
