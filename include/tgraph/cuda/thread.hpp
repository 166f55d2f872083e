// What the bodies of CUDA kernels are written in. A body is a struct of plain data, with
//
//   static constexpr int threads;            of a block
//   struct Shared;                           its shared memory, which starts with any contents
//   void operator()(Block&, Shared&) const;  its work, in phases
//
// `block.each(phase)` has every thread call `phase(thread)`, and then meet at a barrier; `block.any(phase)`
// also tells whether any returned true. Code between phases must take the same path on all threads and write
// no memory. `Block::Local<T>` is a `T` for each thread. Nothing here needs a GPU: a loop over the threads is
// a Block too.
#pragma once

#include <tgraph/comm/combine.hpp>
#include <tgraph/core/random.hpp>
#include <tgraph/cpu/axes.hpp>

#ifdef __CUDACC__
#define TGRAPH_HOST_DEVICE __host__ __device__
#else
#define TGRAPH_HOST_DEVICE
#endif
#ifdef __CUDA_ARCH__
#define TGRAPH_UNROLL _Pragma("unroll")
#else
#define TGRAPH_UNROLL
#endif

namespace tgraph::detail::cuda {

using cpu::strided::Axes;
using cpu::strided::Offsets;

struct NothingShared {};

/// What a run's kernels read that a recording must not fix, and what they report.
struct StepBlock {
  std::uint64_t key = 0;
  double seed = 1;
  i64 has_fault = 0;
  i64 bad_index = 0;
  i64 bad_size = -1;  // until this rank meets a bad index; `has_fault` may come from another
};

template <class T>
TGRAPH_HOST_DEVICE T load(const void* data, DType stored, Index at) {
  if constexpr (std::same_as<T, f32>) {
    if (stored == DType::bf16) return static_cast<const bf16*>(data)[at];
    if (stored == DType::f16) return static_cast<const f16*>(data)[at];
  }
  return static_cast<const T*>(data)[at];
}

template <class T>
TGRAPH_HOST_DEVICE void store(void* data, DType stored, Index at, T value, bool accumulate) {
  if (accumulate) value = added(load<T>(data, stored, at), value);
  if constexpr (std::same_as<T, f32>) {
    if (stored == DType::bf16) return static_cast<void>(static_cast<bf16*>(data)[at] = bf16(value));
    if (stored == DType::f16) return static_cast<void>(static_cast<f16*>(data)[at] = f16(value));
  }
  static_cast<T*>(data)[at] = value;
}

/// A nest's tensors.
struct Tensors {
  const void* in[max_streams];
  void* out;
  DType stored[max_streams + 1];
  bool accumulate;

  Tensors() = default;
  explicit Tensors(const Nest& nest)
      : in{nest.in[0], nest.in[1], nest.in[2]},
        out(nest.out),
        stored{nest.stored[0], nest.stored[1], nest.stored[2], nest.stored[max_operands]},
        accumulate(nest.accumulate) {}

  template <class T>
  TGRAPH_HOST_DEVICE T read(int k, const Offsets& at) const {
    return load<T>(in[k], stored[k], at.in[k]);
  }
  template <class T>
  TGRAPH_HOST_DEVICE void write(const Offsets& at, T value) const {
    store<T>(out, stored[max_streams], at.out, value, accumulate);
  }
};

/// Numbers the points of some axes, the innermost fastest.
template <int Rank = max_factors>
struct Walk {
  int rank = 0;
  Index points = 1;
  cpu::strided::Axis axes[static_cast<unsigned>(Rank)] = {};

  Walk() = default;
  explicit Walk(const Axes& from) : rank(from.count()), points(from.points()) {
    for (int i = 0; i < rank; ++i) axes[i] = from[i];
  }

  [[nodiscard]] TGRAPH_HOST_DEVICE Offsets at(Index point, Offsets sum = {}) const {
    for (int i = 0; i < rank; ++i) {
      Index rest = 0;
      // A GPU divides 32-bit numbers several times faster.
      if (i + 1 < rank && points <= Index{UINT32_MAX}) {
        rest = static_cast<std::uint32_t>(point) / static_cast<std::uint32_t>(axes[i].size);
      } else if (i + 1 < rank) {
        rest = point / axes[i].size;
      }
      const Index index = point - rest * axes[i].size;
      sum.out += index * axes[i].stride.out;
      TGRAPH_UNROLL
      for (int k = 0; k < max_streams; ++k) sum.in[k] += index * axes[i].stride.in[k];
      point = rest;
    }
    return sum;
  }
};

/// The body that calls `work(i)` for each `i` below `count`. Neighbouring threads take neighbouring ones.
template <class Work>
struct ForEach {
  static constexpr int threads = 256;
  static constexpr int each = 4;
  using Shared = NothingShared;

  Index count;
  Work work;

  [[nodiscard]] Index blocks() const { return ceil_div(count, Index{threads} * each); }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& /*shared*/) const {
    block.each([&](int thread) {
      for (int k = 0; k < each; ++k) {
        const Index i = (block.index * each + k) * threads + thread;
        if (i < count) work(i);
      }
    });
  }
};

/// A sum, a maximum or a minimum. The last two propagate NaN.
template <class T>
struct Fold {
  Reduction reduction;

  [[nodiscard]] TGRAPH_HOST_DEVICE T identity() const {
    using Limits = std::numeric_limits<T>;
    if (reduction == Reduction::sum) return T{0};
    if (reduction == Reduction::product) return T{1};
    if (reduction == Reduction::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }

  TGRAPH_HOST_DEVICE T operator()(T a, T b) const {
    if (reduction == Reduction::sum) return added(a, b);
    if (reduction == Reduction::product) return comm::combined<Reduction::product>(a, b);
    return (reduction == Reduction::max ? b > a : b < a) || b != b ? b : a;
  }

  /// Folds `count` values that lie `step` apart into the first of them, in a fixed order. Every thread has
  /// one; `count` and `step` are powers of two.
  template <class Block>
  TGRAPH_HOST_DEVICE void across(Block& block, T* values, int count, int step = 1) const {
    for (int half = count / 2; half > 0; half /= 2) {
      block.each([&](int thread) {
        if (thread / step % count < half)
          values[thread] = (*this)(values[thread], values[thread + half * step]);
      });
    }
  }
};

}  // namespace tgraph::detail::cuda
