// What a GPU is opened with. Any C++ compiler takes this header.
#pragma once

#include <tgraph/core/dtype.hpp>

namespace tgraph {
namespace cuda {

/// What the operands of f32 matrix products are rounded to. Sums are always in f32.
enum class Products : std::uint8_t { f32, tf32, bf16, f16 };

struct GpuOptions {
  /// Among the visible GPUs.
  int ordinal = 0;
  Products products = Products::f32;
  /// A kernel is compiled for neighbouring maps and reductions if one of them has this many elements.
  Index least_fused = Index{1} << 17;
};

}  // namespace cuda

namespace detail::cuda {

using tgraph::cuda::Products;

/// The type in which they are stored.
constexpr DType operands_of(Products products) {
  return products == Products::bf16 ? DType::bf16 : products == Products::f16 ? DType::f16 : DType::f32;
}

}  // namespace detail::cuda
}  // namespace tgraph
