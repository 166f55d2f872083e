// A call of a custom op as its kernel sees it: tensors whose dimensions are in the declared order,
// attributes, and the rank's place in the mesh.
#pragma once

#include <tgraph/graph/ranges.hpp>
#include <tgraph/graph/results.hpp>
#include <tgraph/lower/registry.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

inline constexpr int max_attributes = 8;

struct NamedTensor {
  RawView view;   // first the dimensions that the op does not declare, then those that it does
  Shape dims;     // likewise
  int batch = 0;  // how many it does not declare
  Dist dist;
  std::uint64_t stamp = 0;  // of weights: it changes whenever they do. 0 for other memory
};

/// Gives a result its memory.
struct Allocator {
  std::byte* (*resize)(void* owner, const Extents&) = nullptr;
  void* owner = nullptr;
};

struct NamedCall {
  const Graph* graph = nullptr;
  const Ranges* ranges = nullptr;
  const CustomInfo* op = nullptr;
  std::span<NamedTensor> inputs = {};
  std::span<NamedTensor> outputs = {};
  InlineVector<double, max_attributes> attributes = {};
  Shape batch = {};  // the undeclared dimensions of all inputs
  int rank = 0;
  Allocator allocator = {};  // of an op whose kernel sizes the output, until it has

  [[nodiscard]] std::uint64_t key_of(Id dim) const { return graph->dims[graph->named(dim)].key; }

  /// `view` has the dimensions of `node`, in that order.
  NamedTensor describe(const NodeRecord& node, const RawView& view,
                       const InlineVector<DimSpec, max_rank>& declared) {
    NamedTensor tensor{{view.data, view.dtype, {}, {}}, {}, 0, {}};
    const auto take = [&](int p) {
      tensor.view.sizes.push_back(view.sizes[p]);
      tensor.view.strides.push_back(view.strides[p]);
      tensor.dims.push_back(node.shape[p]);
    };
    for (int p = 0; p < node.shape.size(); ++p) {
      if (std::ranges::count(declared, key_of(node.shape[p]), &DimSpec::key) > 0) continue;
      take(p);
      ++tensor.batch;
      if (!batch.contains(node.shape[p])) batch.push_back(node.shape[p]);
    }
    for (const DimSpec& dim : declared) {
      for (int p = 0; p < node.shape.size(); ++p) {
        if (key_of(node.shape[p]) == dim.key) take(p);
      }
    }
    NodeRecord reordered = node;
    reordered.shape = tensor.dims;
    tensor.dist = dist_of(graph->dims.begin(), reordered);
    return tensor;
  }
};

/// Of a call that declares no dimensions.
inline Nest nest_of(const NamedCall& call) {
  const auto stride = [](const NamedTensor& tensor, Id dim) {
    return tensor.dims.contains(dim) ? tensor.view.strides[tensor.dims.find(dim)] : 0;
  };
  Nest nest{.out = call.outputs[0].view.data};
  for (const Id dim : call.batch)
    nest.loops.push_back({(*call.ranges)[dim], {}, stride(call.outputs[0], dim)});
  for (std::size_t k = 0; k < call.inputs.size(); ++k) {
    nest.in[k] = call.inputs[k].view.data;
    for (int f = 0; f < nest.loops.size(); ++f) nest.loops[f].in[k] = stride(call.inputs[k], call.batch[f]);
  }
  return nest;
}

/// A user's scalar function, in the form of an elementwise op.
template <class F>
struct ScalarOp {
  static constexpr int arity = requires(f32 x) { F::apply(x); }      ? 1
                               : requires(f32 x) { F::apply(x, x); } ? 2
                                                                     : 3;
  template <class Out, class... V>
  static constexpr auto apply(V... x) {
    return F::apply(x...);
  }
};

}  // namespace tgraph::detail
