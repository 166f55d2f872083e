// The sum of the squares of gradients, for clipping and for telling whether they are finite.
#pragma once

#include <array>
#include <numeric>
#include <tgraph/core/executor.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/optim/segment.hpp>

namespace tgraph::detail::cpu {

template <class T>
double square_norm_reference(const T* data, Index count) {
  double total = 0;
  for (Index i = 0; i < count; ++i) total += double{data[i]} * double{data[i]};
  return total;
}

/// In double, where no square of an f32 overflows or rounds.
template <class T, class Arch>
double square_norm_of(const T* data, Index count) {
  using Wide = xsimd::batch<double, Arch>;
  constexpr Index lanes = Wide::size;
  const auto add_squares = [](const T* from, Wide& low, Wide& high) {
    std::array<Wide, 2> pair;
    if constexpr (std::same_as<T, double>) {
      pair = {Wide::load_unaligned(from), Wide::load_unaligned(from + lanes)};
    } else {
      pair = xsimd::widen(xsimd::batch<T, Arch>::load_unaligned(from));
    }
    low = xsimd::fma(pair[0], pair[0], low);
    high = xsimd::fma(pair[1], pair[1], high);
  };
  // A core fetches several distant streams faster than one, and their sums hide each other's latency.
  const Index part = count / (8 * lanes) * 2 * lanes;
  Wide sums[8] = {0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0};
  for (Index i = 0; i < part; i += 2 * lanes) {
#pragma GCC unroll 4
    for (Index k = 0; k < 4; ++k) add_squares(data + k * part + i, sums[2 * k], sums[2 * k + 1]);
  }
  const Wide total =
      ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  return xsimd::reduce_add(total) + square_norm_reference(data + 4 * part, count - 4 * part);
}

/// Of the segments' gradients. The number of workers does not change the result.
template <class Arch = xsimd::default_arch>
double square_norm(const Segments& segments, Executor& executor) {
  constexpr Index most_blocks = 1024;
  const Index each = std::max<Index>(1, ceil_div(segments.tasks(), most_blocks));
  const Index blocks = ceil_div(segments.tasks(), each);
  double sums[most_blocks];
  executor.for_each(blocks, [&](Index block, int) {
    double sum = 0;
    for (Index task = block * each; task < std::min((block + 1) * each, segments.tasks()); ++task) {
      for (const Segment& at : segments.task(task)) {
        sum += segments.dtype() == DType::f32
                   ? square_norm_of<f32, Arch>(reinterpret_cast<const f32*>(at.gradients), at.count)
                   : square_norm_of<f64, Arch>(reinterpret_cast<const f64*>(at.gradients), at.count);
      }
    }
    sums[block] = sum;
  });
  return std::accumulate(sums, sums + blocks, 0.0);
}

}  // namespace tgraph::detail::cpu
