// What a kernel is given: a nest of loops, one for each factor of its op's index rule, and each
// tensor's stride along each loop. A whole tensor, a shard and a chunk differ only in these numbers.
#pragma once

#include <tgraph/core/dtype.hpp>
#include <tgraph/core/inline_vector.hpp>

namespace tgraph::detail {

inline constexpr int max_rank = 9;
inline constexpr int max_factors = 12;
/// Of a kernel that takes a nest. A node may have any number.
inline constexpr int max_operands = 7;
/// Of an elementwise op, a reduction or a product.
inline constexpr int max_streams = 3;

/// The part of a dimension that is at hand: `size` elements from `offset`, out of `global`.
struct Range {
  Index size = 1;
  Index offset = 0;
  Index global = 1;
  friend constexpr bool operator==(Range, Range) = default;
};

struct Loop {
  Range range;
  // In elements; 0 where the tensor lacks the factor.
  Index in[max_operands] = {};
  Index out = 0;
};

class Blocks;

struct Nest {
  InlineVector<Loop, max_factors> loops = {};  // in no particular order; any may be empty
  const void* in[max_operands] = {};
  void* out = nullptr;
  // Of the operands, then of the result. It counts only where it stands for f32, in fewer bits.
  DType stored[max_operands + 1] = {};
  bool accumulate = false;         // add to what `out` holds, instead of overwriting it
  DType precision = DType::f32;    // of its node
  const Blocks* blocks = nullptr;  // of the one operand that may be quantized
};

/// A product's kernel may take an addend as in[2]. This is the nest that adds it to the result.
inline Nest addend_of(const Nest& product) {
  Nest nest{.in = {product.in[2]}, .out = product.out, .stored = {product.stored[2]}, .accumulate = true};
  nest.stored[max_operands] = product.stored[max_operands];
  for (const Loop& loop : product.loops) {
    if (loop.out != 0) nest.loops.push_back({loop.range, {loop.in[2]}, loop.out});
  }
  return nest;
}

}  // namespace tgraph::detail
