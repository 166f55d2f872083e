// The nest of an attention op, as its kernels read it on any device.
#pragma once

#include <span>
#include <tgraph/core/random.hpp>
#include <tgraph/core/view.hpp>

namespace tgraph::detail {

/// One tensor of an attention call. Strides are in elements.
struct AttentionTensor {
  void* data = nullptr;  // null if the call lacks it
  DType stored = DType::f32;
  Index batch[max_rank] = {};
  Index row = 0;     // along the queries or the keys
  Index column = 0;  // along the features or the values; of the mask and the bias, along the keys
};

struct AttentionProblem {
  int batch_rank = 0;
  Range batch[max_rank], queries;
  Index items = 1, keys = 0, features = 0, values = 0;
  AttentionTensor q, k, v, mask, bias, grad;
  AttentionTensor results[3];  // the output; or the gradients of q, k and v
  AttentionTensor of_bias;     // its gradient, which is summed along the strides that are 0
  const i64* key = nullptr;
  double rate = 0;
  DType precision;

  /// `gradients` are those of q, k, v and the bias, with their dimensions. The forward pass has none. The
  /// bias has the loops that have a bit in `biased`.
  AttentionProblem(const Nest& nest, std::span<const RawView> gradients, double dropout, unsigned biased = 0)
      : rate(dropout), precision(nest.precision) {
    batch_rank = nest.loops.size() - 4;
    for (int f = 0; f < batch_rank; ++f) items *= (batch[f] = nest.loops[f].range).size;
    enum Along : std::uint8_t { query, key_, feature, value };
    queries = nest.loops[batch_rank + query].range;
    keys = nest.loops[batch_rank + key_].range.size;
    features = nest.loops[batch_rank + feature].range.size;
    values = nest.loops[batch_rank + value].range.size;
    const auto read = [&](int tensor, int row, int column) {
      const auto stride = [&](int f) {
        return tensor == max_operands ? nest.loops[f].out : nest.loops[f].in[tensor];
      };
      AttentionTensor found{tensor == max_operands ? nest.out : const_cast<void*>(nest.in[tensor]),
                            nest.stored[tensor]};
      for (int f = 0; f < batch_rank; ++f) found.batch[f] = stride(f);
      found.row = stride(batch_rank + row);
      found.column = stride(batch_rank + column);
      return found;
    };
    q = read(0, query, feature);
    k = read(1, key_, feature);
    v = read(2, key_, value);
    mask = read(3, query, key_);
    mask.stored = DType::boolean;
    bias = read(gradients.empty() ? 5 : 6, query, key_);
    key = static_cast<const i64*>(nest.in[4]);
    (gradients.empty() ? results[0] : grad) = read(gradients.empty() ? max_operands : 5, query, value);
    if (gradients.size() > 3) {
      const Index* next = gradients[3].strides.begin();
      const auto stride = [&](int f) { return (biased >> f & 1U) != 0 ? *next++ : 0; };
      of_bias = {gradients[3].data, gradients[3].dtype};
      for (int f = 0; f < batch_rank; ++f) of_bias.batch[f] = stride(f);
      of_bias.row = stride(batch_rank + query);
      of_bias.column = stride(batch_rank + key_);
      gradients = gradients.first(3);
    }
    for (AttentionTensor* result = results; const RawView& view : gradients) {
      *result = {view.data, view.dtype, {}, view.strides[batch_rank], view.strides[batch_rank + 1]};
      std::copy_n(view.strides.begin(), batch_rank, result++->batch);
    }
  }

  /// In elements, to the tensor's part for one index of all the batch dimensions.
  [[nodiscard]] constexpr Index offset(const AttentionTensor& tensor, Index item) const {
    Index at = 0;
    for (int f = batch_rank - 1; f >= 0; item /= batch[f--].size)
      at += item % batch[f].size * tensor.batch[f];
    return at;
  }

  /// The global row-major index of the item's first score, by which dropout draws.
  [[nodiscard]] constexpr Index first_score(Index item) const {
    Index at = queries.offset * keys;
    Index stride = queries.global * keys;
    for (int f = batch_rank - 1; f >= 0; item /= batch[f--].size) {
      at += (batch[f].offset + item % batch[f].size) * stride;
      stride *= batch[f].global;
    }
    return at;
  }

  /// What dropout multiplies a weight by.
  template <class T>
  [[nodiscard]] constexpr T kept(Index score) const {
    const T chance = static_cast<T>(rate);
    return T{random_unit(static_cast<std::uint64_t>(*key), static_cast<std::uint64_t>(score))} < chance
               ? T{0}
               : 1 / (1 - chance);
  }
};

}  // namespace tgraph::detail
