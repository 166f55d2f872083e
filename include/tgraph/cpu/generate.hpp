// Tensors whose elements are a function of their global position, so that a shard or a chunk holds the same
// values as its part of the whole.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <tgraph/core/random.hpp>
#include <tgraph/cpu/axes.hpp>
#include <tgraph/cpu/move.hpp>
#include <tgraph/cpu/simd.hpp>

namespace tgraph::detail::cpu {

namespace strided {

inline std::uint64_t key_of(const Nest& nest) {
  return static_cast<std::uint64_t>(*static_cast<const i64*>(nest.in[0]));
}

}  // namespace strided

/// out (+)= the global position along the nest's one loop. Plain enough to be its own reference.
template <class T>
void iota(const Nest& nest) {
  const Loop& loop = nest.loops[0];
  for (Index i = 0; i < loop.range.size; ++i) {
    strided::put(static_cast<T*>(nest.out)[i * loop.out], static_cast<T>(loop.range.offset + i),
                 nest.accumulate);
  }
}

template <class T>
void uniform_reference(const Nest& nest) {
  Nest numbered = nest;
  const Index first = strided::number_globally(numbered);
  strided::for_each_point(numbered, strided::any_loop, {}, [&](const strided::Offsets& at) {
    const T value = random_unit(strided::key_of(nest), static_cast<std::uint64_t>(first + at.in[0]));
    strided::put(static_cast<T*>(nest.out)[at.out], value, nest.accumulate);
  });
}

/// out (+)= `random_unit(key, n)`, where in[0] points to the i64 key, and n is the row-major global index
/// over the loops in the order given.
template <class T, class Arch = xsimd::default_arch>
void uniform(const Nest& nest, Executor& executor) {
  static_assert(std::floating_point<T>);
  Nest numbered = nest;
  const Index first = strided::number_globally(numbered);
  const strided::Axes axes(numbered, strided::any_loop, strided::by_output);
  const strided::Offsets step = axes[0].stride;
  strided::share_runs(axes, executor, [&](const strided::Offsets& at, Index length) {
    constexpr Index group = 16;
    constexpr Index room = 16 * group;
    const std::uint64_t key = strided::key_of(nest);
    const auto counter_step = static_cast<std::uint64_t>(step.in[0]);
    auto counter = static_cast<std::uint64_t>(first + at.in[0]);
    for (Index done = 0; done < length; done += room) {
      const Index count = std::min(room, length - done);
      alignas(alignment) T values[room];
      // A fixed trip count lets compilers vectorize this at -O2, where 64-bit products make it pay.
      for (Index i = 0; i < count; i += group) {
        for (Index k = 0; k < group; ++k, counter += counter_step) values[i + k] = random_unit(key, counter);
      }
      strided::move_line<T, Arch>(static_cast<T*>(nest.out) + at.out + done * step.out, step.out, values, 1,
                                  count, nest.accumulate);
    }
  });
}

}  // namespace tgraph::detail::cpu
