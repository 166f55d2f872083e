// Contractions. One whose loops collapse to strided matrices is a call of cuBLASLt; any other has a tiled
// kernel.
#pragma once

#include <optional>
#include <tgraph/cuda/tile.hpp>

namespace tgraph {
namespace cuda {

/// What the operands of f32 matrix products are rounded to. Sums are always in f32.
enum class Products : std::uint8_t { f32, tf32, bf16, f16 };

}  // namespace cuda

namespace detail::cuda {

using tgraph::cuda::Products;

/// A batch of c (+)= a b + bias, in column-major terms: c is m x n, and the bias has m elements.
struct Gemm {
  struct Matrix {
    const void* data = nullptr;
    bool is_transposed = false;
    Index ld = 1;
    Index batch_stride = 0;
  };
  Index m = 1, n = 1, k = 1, batch = 1;
  Matrix a, b, c;
  DType operands = DType::f32, result = DType::f32;
  bool rounds_to_tf32 = false;
  bool accumulate = false;
  const void* bias = nullptr;
  void* workspace = nullptr;
  Index workspace_bytes = 0;
};

/// The loops of a contraction by their roles. Rows are those that in[1] lacks.
struct ProductAxes {
  Axes batch, rows, columns, depth;

  explicit ProductAxes(const Nest& nest)
      : batch(
            nest, [](const Loop& at) { return at.out != 0 && at.in[0] != 0 && at.in[1] != 0; },
            cpu::strided::by_output),
        rows(
            nest, [](const Loop& at) { return at.out != 0 && at.in[1] == 0; }, cpu::strided::by_output),
        columns(
            nest, [](const Loop& at) { return at.out != 0 && at.in[0] == 0 && at.in[1] != 0; },
            cpu::strided::by_output),
        depth(
            nest, [](const Loop& at) { return at.out == 0; },
            [](const Offsets& by) { return cpu::strided::distance(by.in[0]); }) {}
};

/// A matrix whose rows and columns step by these strides, if cuBLAS can address it.
inline std::optional<Gemm::Matrix> as_matrix(const void* data, Index rows, Index row_step, Index columns,
                                             Index column_step, Index batch_stride) {
  const auto fits = [](Index inner, Index inner_step, Index outer, Index& outer_step) {
    if (outer == 1) outer_step = inner;
    return (inner == 1 || inner_step == 1) && outer_step >= inner && outer_step <= INT32_MAX;
  };
  if (batch_stride < 0) return std::nullopt;
  if (Index ld = column_step; fits(rows, row_step, columns, ld))
    return Gemm::Matrix{data, false, ld, batch_stride};
  if (Index ld = row_step; fits(columns, column_step, rows, ld))
    return Gemm::Matrix{data, true, ld, batch_stride};
  return std::nullopt;
}

/// The nest's operands must be stored alike. `bias` is set if in[2] is a vector that can be one.
inline std::optional<Gemm> as_gemm(Nest nest, DType result) {
  if (is_narrow(nest.stored[max_operands])) return std::nullopt;
  const Nest with_addend = nest;
  for (Loop& loop : nest.loops) loop.in[2] = 0;
  const ProductAxes axes(nest);
  for (const Axes* group : {&axes.batch, &axes.rows, &axes.columns, &axes.depth}) {
    if (group->count() != 1 || group->points() == 0 || group->points() > INT32_MAX) return std::nullopt;
  }
  if (axes.batch.points() > 65535)
    return std::nullopt;  // some of cuBLAS's kernels put the batch on a grid's z
  // The result's adjacent elements lie along m.
  const int left = axes.columns[0].size > 1 && axes.columns[0].stride.out == 1 ? 1 : 0;
  const auto m = (left == 0 ? axes.rows : axes.columns)[0], n = (left == 0 ? axes.columns : axes.rows)[0],
             k = axes.depth[0];
  const Offsets batch = axes.batch[0].stride;
  const auto a =
      as_matrix(nest.in[left], m.size, m.stride.in[left], k.size, k.stride.in[left], batch.in[left]);
  const auto b = as_matrix(nest.in[1 - left], k.size, k.stride.in[1 - left], n.size, n.stride.in[1 - left],
                           batch.in[1 - left]);
  const auto c = as_matrix(nest.out, m.size, m.stride.out, n.size, n.stride.out, batch.out);
  if (!a || !b || !c || c->is_transposed) return std::nullopt;
  // As in PyTorch, a product with a vector has no epilogue.
  const bool is_bias =
      m.size > 1 && k.size > 1 && !is_narrow(nest.stored[2]) &&
      std::ranges::all_of(with_addend.loops, [&](const Loop& loop) {
        const bool along_m =
            loop.out != 0 && (left == 0 ? loop.in[1] == 0 : loop.in[0] == 0 && loop.in[1] != 0);
        return loop.range.size == 1 || loop.in[2] == (along_m ? loop.out : 0);
      });
  return Gemm{.m = m.size,
              .n = n.size,
              .k = k.size,
              .batch = axes.batch.points(),
              .a = *a,
              .b = *b,
              .c = *c,
              .operands = is_narrow(nest.stored[0]) ? nest.stored[0] : result,
              .result = result,
              .accumulate = nest.accumulate,
              .bias = is_bias && result == DType::f32 ? nest.in[2] : nullptr};
}

/// For any strides and storage.
template <class T>
struct TiledProduct {
  static constexpr int threads = tile_threads;
  static constexpr int size = tile_rows;
  struct Shared {
    SharedTile<T, size> a, b;
  };

  Walk<> batch, rows, columns, depth;
  Tensors tensors;

  explicit TiledProduct(const Nest& nest, const ProductAxes& axes)
      : batch(axes.batch), rows(axes.rows), columns(axes.columns), depth(axes.depth), tensors(nest) {}

  [[nodiscard]] Index blocks() const {
    return batch.points * ceil_div(rows.points, size) * ceil_div(columns.points, size);
  }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Index across = ceil_div(columns.points, size), down = ceil_div(rows.points, size);
    const Index column = block.index % across * size, row = block.index / across % down * size;
    const Offsets start = batch.at(block.index / across / down);
    typename Block::template Local<TileSums<T, size>> sums;
    block.each([&](int thread) { sums(thread).clear(); });
    for (Index k = 0; k < depth.points; k += size) {
      block.each([&](int thread) {
        const auto reader = [&](int operand, const Walk<>& lines, Index first) {
          return [&, operand, first](int i, int j) {
            return first + i < lines.points && k + j < depth.points
                       ? tensors.read<T>(operand, depth.at(k + j, lines.at(first + i, start)))
                       : T{0};
          };
        };
        fill_tile<size>(thread, shared.a, reader(0, rows, row));
        fill_tile<size>(thread, shared.b, reader(1, columns, column));
      });
      block.each([&](int thread) {
        sums(thread).add(
            thread, size, [&](int i, int j) { return shared.a[i][j]; },
            [&](int j, int i) { return shared.b[i][j]; });
      });
    }
    block.each([&](int thread) {
      sums(thread).for_each(thread, [&](int i, int j, T sum) {
        if (row + i < rows.points && column + j < columns.points)
          tensors.write(columns.at(column + j, rows.at(row + i, start)), sum);
      });
    });
  }
};

}  // namespace detail::cuda
}  // namespace tgraph
