// Random nests, and tensors in random layouts, for the tests of the vector kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <tgraph/core/executor.hpp>
#include <tgraph/core/nest.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tuple>
#include <vector>

namespace nests {

using tgraph::Index;
using tgraph::detail::Loop;
using tgraph::detail::Nest;
using Random = std::mt19937;

/// The narrowest and the widest instruction sets that the build enables.
using Archs = std::tuple<
#if XSIMD_WITH_AVX
    xsimd::sse2,
#endif
    xsimd::default_arch>;

inline Index pick(Random& random, Index low, Index high) {
  return low + static_cast<Index>(std::uint64_t{random()} * static_cast<std::uint64_t>(high - low + 1) >> 32);
}

inline bool one_in(Random& random, Index count) { return pick(random, 1, count) == 1; }

/// Claims any number of workers, and runs their tasks backwards on the calling thread.
class Backwards final : public tgraph::detail::Executor {
 public:
  explicit Backwards(int workers) : workers_(workers) {}
  [[nodiscard]] int workers() const override { return workers_; }
  [[nodiscard]] int runs() const { return runs_; }

 private:
  void run(Index tasks, const void* closure, Task task) override {
    ++runs_;
    for (Index i = tasks - 1; i >= 0; --i) task(closure, i, static_cast<int>(i % workers_));
  }

  int workers_;
  int runs_ = 0;
};

/// Loops of these sizes, which every tensor has.
inline Nest outline(const std::vector<Index>& sizes) {
  Nest nest;
  for (const Index size : sizes) nest.loops.push_back({{size, 0, size}, {1, 1, 1}, 1});
  return nest;
}

/// Mostly small, at times with an empty loop; every 16th seed is large enough for several tasks.
inline Nest random_outline(Random& random, unsigned seed) {
  static const std::vector<Index> large[] = {{70'001},     {301, 257},   {3, 33'000},
                                             {6000, 12},   {40, 3, 700}, {2100, 48},
                                             {9, 64, 130}, {37, 2500},   {2, 2, 20'000}};
  Nest nest;
  if (seed % 16 == 0) {
    nest = outline(large[seed / 16 % std::size(large)]);
  } else {
    std::vector<Index> sizes;
    Index room = 6000;
    for (Index count = pick(random, 0, one_in(random, 10) ? 11 : 4); count > 0; --count) {
      const Index most = std::min<Index>(room, one_in(random, 2) ? 4 : 90);
      sizes.push_back(one_in(random, 40) ? 0 : pick(random, 1, most));
      room /= std::max<Index>(sizes.back(), 1);
    }
    nest = outline(sizes);
  }
  nest.accumulate = one_in(random, 3);
  return nest;
}

inline constexpr int output = -1;

inline Index& stride(Loop& loop, int tensor) { return tensor == output ? loop.out : loop.in[tensor]; }

/// Takes each loop from a tensor with a chance of one in `odds`.
inline void drop_loops(Nest& nest, int tensor, Random& random, Index odds) {
  for (Loop& loop : nest.loops) {
    if (one_in(random, odds)) stride(loop, tensor) = 0;
  }
}

struct Extent {
  Index size = 1;
  Index origin = 0;
};

/// Gives a tensor strides on the loops that it has: row-major or permuted, and at times sliced, stepped or
/// reversed.
inline Extent lay_out(Nest& nest, int tensor, Random& random) {
  std::vector<int> order(static_cast<std::size_t>(nest.loops.size()));
  std::iota(order.rbegin(), order.rend(), 0);
  if (one_in(random, 3)) std::shuffle(order.begin(), order.end(), random);
  Extent extent{one_in(random, 10) ? 2 : 1};
  for (const int position : order) {
    Loop& loop = nest.loops[position];
    if (stride(loop, tensor) == 0) continue;
    const Index size = std::max<Index>(loop.range.size, 1);
    const bool reversed = one_in(random, 20);
    stride(loop, tensor) = reversed ? -extent.size : extent.size;
    if (reversed) extent.origin += (size - 1) * extent.size;
    extent.size *= size + (one_in(random, 6) ? 1 : 0);
  }
  return extent;
}

/// A tensor's whole buffer, gaps included. It has no margin, so that a sanitizer sees any overrun.
template <class T>
class Buffer {
 public:
  /// Small whole numbers, which sum exactly in any order.
  Buffer(Nest& nest, int tensor, Random& random, Index low = -4, Index high = 4)
      : extent_(lay_out(nest, tensor, random)), items_(static_cast<std::size_t>(extent_.size)) {
    for (Item& item : items_)
      item = static_cast<T>(static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(
          pick(random, std::is_same_v<T, bool> ? 0 : low, std::is_same_v<T, bool> ? 1 : high)));
  }

  /// Makes the elements fractions, which show the order of a sum.
  void roughen(Random& random) {
    for (Item& item : items_) item = static_cast<T>(pick(random, -999, 999)) / 997;
  }

  T& any(Random& random) { return items_[static_cast<std::size_t>(pick(random, 0, extent_.size - 1))]; }
  T* data() { return reinterpret_cast<T*>(items_.data()) + extent_.origin; }

  /// A copy of this buffer, after `kernel` has had it as the output of `nest`.
  template <class Kernel>
  [[nodiscard]] Buffer after(Nest nest, const Kernel& kernel) const {
    Buffer result = *this;
    nest.out = result.data();
    kernel(nest);
    return result;
  }

  [[nodiscard]] bool same_bits(const Buffer& other) const {
    return std::memcmp(items_.data(), other.items_.data(), items_.size() * sizeof(T)) == 0;
  }

  [[nodiscard]] bool same_values(const Buffer& other) const {
    return std::ranges::equal(items_, other.items_,
                              [](Item x, Item y) { return x == y || (x != x && y != y); });
  }

 private:
  using Item = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;

  Extent extent_;
  std::vector<Item> items_;
};

/// Whether `kernel(nest, executor)` gives the same bits on one worker, on two threads and on seven workers.
template <class T, class Kernel>
bool ignores_workers(const Buffer<T>& out, const Nest& nest, const Kernel& kernel) {
  const auto on = [&](tgraph::detail::Executor&& executor) {
    return out.after(nest, [&](const Nest& bound) { kernel(bound, executor); });
  };
  const Buffer<T> alone = on(Backwards(1));
  return alone.same_bits(on(tgraph::detail::TeamExecutor(2))) && alone.same_bits(on(Backwards(7)));
}

/// Whether `kernel(nest, executor)` gives the values of `reference(nest)`, and leaves the gaps alone.
template <class T, class Kernel, class Reference>
bool agrees(const Buffer<T>& out, const Nest& nest, Random& random, const Kernel& kernel,
            const Reference& reference) {
  Backwards executor(static_cast<int>(pick(random, 1, 4)));
  const Buffer<T> result = out.after(nest, [&](const Nest& bound) { kernel(bound, executor); });
  return result.same_values(out.after(nest, reference));
}

}  // namespace nests
