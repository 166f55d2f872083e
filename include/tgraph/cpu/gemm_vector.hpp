// A vector times a matrix. Each element of the matrix is used once, so packing it cannot pay: these
// loops read it where it lies, in the order of memory.
#pragma once

#include <cstddef>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu::gemm {

template <class T, class Arch>
class VectorProduct {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;
  static constexpr Index chains = 4;  // independent sums, which hide the latency of one
  static constexpr Index rows_at_once = 8;

 public:
  /// Whether a is one row, and b has long runs of adjacent elements in a direction that a kernel follows.
  static bool suits(const Product<T>& product) {
    return product.rows.size() == 1 && product.a.is_plain() && product.b.is_plain() &&
           (suits_dots(product) || suits_rows(product));
  }

  /// Computes `columns` of the batch entry at offsets `at`.
  static void multiply(const Product<T>& product, Steps at, Span columns) {
    if (!suits_dots(product))
      return sum_rows(product, at + product.columns.offset(columns.first), columns.count);
    for (Index j = columns.first; j < columns.end(); ++j) {
      const Steps column = at + product.columns.offset(j);
      const T sum = dot(product.a.values() + at.a, product.b.values() + column.b, product.depth.size());
      product.c[column.c] = product.accumulate ? product.c[column.c] + sum : sum;
    }
  }

 private:
  static bool suits_dots(const Product<T>& product) {
    return product.depth.is_run(chains * lanes) && product.depth.stride() == Steps{1, 1, 0};
  }
  static bool suits_rows(const Product<T>& product) {
    return product.columns.is_run(chains * lanes) && product.columns.stride() == Steps{0, 1, 1};
  }

  static T dot(const T* a, const T* b, Index count) {
    Vector sum[chains] = {T{0}, T{0}, T{0}, T{0}};
    Index k = 0;
    for (; k + chains * lanes <= count; k += chains * lanes) {
#pragma GCC unroll 4
      for (Index i = 0; i < chains; ++i) {
        const Index at = k + i * lanes;
        sum[i] = xsimd::fma(Vector::load_unaligned(a + at), Vector::load_unaligned(b + at), sum[i]);
      }
    }
    // Not xsimd::reduce_add, which draws a false warning from g++ 12 under AVX-512.
    T parts[Vector::size];
    ((sum[0] + sum[1]) + (sum[2] + sum[3])).store_unaligned(parts);
    T total{0};
    for (const T part : parts) total += part;
    for (; k < count; ++k) total += a[k] * b[k];
    return total;
  }

  static void sum_rows(const Product<T>& product, Steps at, Index width) {
    const Index depth = product.depth.size();
    Index k = 0;
    for (; k + rows_at_once <= depth; k += rows_at_once) add_rows<rows_at_once>(product, at, k, width);
    for (; k < depth; ++k) add_rows<1>(product, at, k, width);
  }

  /// Adds the share of `Rows` rows of b from `first` on.
  template <std::size_t Rows>
  static void add_rows(const Product<T>& product, Steps at, Index first, Index width) {
    T weight[Rows];
    const T* row[Rows];
    for (std::size_t i = 0; i < Rows; ++i) {
      const Steps offset = at + product.depth.offset(first + static_cast<Index>(i));
      weight[i] = product.a.values()[offset.a];
      row[i] = product.b.values() + offset.b;
    }
    T* const c = product.c + at.c;
    const bool add = product.accumulate || first > 0;
    Index j = 0;
    for (; j + lanes <= width; j += lanes) {
      Vector sum(T{0});
#pragma GCC unroll 8
      for (std::size_t i = 0; i < Rows; ++i) {
        sum = xsimd::fma(Vector(weight[i]), Vector::load_unaligned(row[i] + j), sum);
      }
      (add ? sum + Vector::load_unaligned(c + j) : sum).store_unaligned(c + j);
    }
    for (; j < width; ++j) {
      T sum{0};
      for (std::size_t i = 0; i < Rows; ++i) sum += weight[i] * row[i][j];
      c[j] = add ? sum + c[j] : sum;
    }
  }
};

}  // namespace tgraph::detail::cpu::gemm
