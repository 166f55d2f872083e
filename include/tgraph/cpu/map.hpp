// Elementwise kernels: map, copy and fill. `out` has a stride on every loop longer than 1, and is either
// exactly an input or apart from them all.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <tgraph/cpu/map_driver.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/cpu/vector_math.hpp>
#include <utility>

namespace tgraph::detail::cpu {

namespace strided {

/// Applies an op to one vector of each input.
template <class Arch, class T>
struct OnBatches {
  using Vector = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Vector::size;

  template <class F, class... In>
  [[gnu::always_inline]] static void evaluate(T* out, const Stored<In>*... in) {
    const Vector result = F::template apply<T>(Vector::load_unaligned(in)...);
    result.store_unaligned(out);
  }
};

/// Applies an op to as many scalars as a vector holds of the narrowest type. A fixed trip count and a local
/// result, which cannot alias, let compilers vectorize this at -O2.
template <class Arch, class Out, std::size_t NarrowestBytes>
struct OnScalars {
  using Vector = xsimd::batch<Stored<Out>, Arch>;
  static constexpr Index lanes = sizeof(Vector) / NarrowestBytes;

  template <class F, class... In>
  [[gnu::always_inline]] static void evaluate(Out* out, const Stored<In>*... in) {
    const auto apply = [](auto... x) { return static_cast<Out>(F::template apply<Out>(x...)); };
    Stored<Out> result[sizeof(Vector) / NarrowestBytes];
    for (Index i = 0; i < lanes; ++i) {
      if constexpr (sizeof...(In) == 1 && (std::same_as<In, bool> && ...)) {
        // g++ 12 vectorizes a choice, but not a conversion from bool.
        result[i] = (in[i], ...) != 0 ? apply(true) : apply(false);
      } else {
        result[i] = apply(static_cast<In>(in[i])...);
      }
    }
#pragma GCC unroll 8
    for (Index i = 0; i < lanes; i += Index{Vector::size}) {
      Vector::load_unaligned(result + i).store_unaligned(reinterpret_cast<Stored<Out>*>(out) + i);
    }
  }
};

template <class Arch, class Out, class... In>
using Evaluator =
    std::conditional_t<std::floating_point<Out> && (std::same_as<In, Out> && ...), OnBatches<Arch, Out>,
                       OnScalars<Arch, Out, std::min({sizeof(Out), sizeof(In)...})>>;

template <class F, class Arch, class Out, class Positions, class... In>
struct Map;

template <class F, class Arch, class Out, std::size_t... K, class... In>
struct Map<F, Arch, Out, std::index_sequence<K...>, In...> {
  using On = Evaluator<Arch, Out, In...>;

  // All that is instantiated for each op. A row's last vector steps back to end with the row, so the op
  // appears once, and an element's bits cannot depend on where it lies.
  static void rows(const Rows& job) {
    // Stores cannot alias local copies, so these stay in registers.
    const void* in[] = {job.in[K].data...};
    const Index mask[] = {job.in[K].mask...};
    const Index last = job.length - On::lanes;
    auto* out = static_cast<Out*>(job.out);
    for (Index left = job.count;;) {
      for (Index next = 0;; next += On::lanes) {
        const Index i = std::min(next, last);
        On::template evaluate<F, In...>(out + i, static_cast<const Stored<In>*>(in[K]) + (i & mask[K])...);
        if (next >= last) break;
      }
      if (--left == 0) return;
      out += job.out_pitch;
      ((in[K] = static_cast<const In*>(in[K]) + job.in[K].pitch), ...);
    }
  }

  static constexpr MapKernel kernel{rows,
                                    On::lanes,
                                    sizeof...(In),
                                    Mover<Out, Arch, true>::tile,
                                    {sizeof(Out), Mover<Out, Arch, false>::tile},
                                    {{sizeof(In), Mover<In, Arch, false>::tile}...}};
};

template <class T, class Arch>
inline constexpr MapKernel copy_kernel{nullptr,
                                       1,
                                       1,
                                       Mover<T, Arch, true>::tile,
                                       {sizeof(T), Mover<T, Arch, false>::tile},
                                       {{sizeof(T), nullptr}}};

/// The number of elements, if they are few and lie alike in all the tensors. Otherwise 0.
inline Index few_alike(const Nest& nest, int inputs) {
  Index count = 1;
  for (int f = nest.loops.size() - 1; f >= 0; count *= nest.loops[f--].range.size) {
    const Loop& loop = nest.loops[f];
    const auto differs = [count](Index stride) { return stride != count; };
    if (loop.range.size > 1 && (differs(loop.out) || std::any_of(loop.in, loop.in + inputs, differs)))
      return 0;
  }
  return count > small_work || std::ranges::any_of(nest.stored, is_narrow) ? 0 : count;
}

/// The nest with one input, `value`, the same at every point.
inline Nest with_constant(Nest nest, const void* value) {
  nest.in[0] = value;
  nest.stored[0] = {};
  for (Loop& loop : nest.loops) std::ranges::fill(loop.in, 0);
  return nest;
}

}  // namespace strided

template <class F, class Out, class... In>
void map_reference(const Nest& nest) {
  [&]<std::size_t... K>(std::index_sequence<K...>) {
    strided::for_each_point(nest, strided::any_loop, {}, [&](const strided::Offsets& at) {
      const auto result = F::template apply<Out>(static_cast<const In*>(nest.in[K])[at.in[K]]...);
      strided::put(static_cast<Out*>(nest.out)[at.out], static_cast<Out>(result), nest.accumulate);
    });
  }(std::index_sequence_for<In...>{});
}

/// out (+)= `F::apply<Out>(in...)`. It is called on batches when all the types are one floating type, and
/// on scalars otherwise; only ever with values that the inputs hold together at some point.
template <class F, class Arch, class Out, class... In>
void map(const Nest& nest, Executor& executor) {
  static_assert(sizeof...(In) >= 1 && sizeof...(In) <= max_streams);
  using Map = strided::Map<F, Arch, Out, std::index_sequence_for<In...>, In...>;
  strided::MapDriver::run(strided::for_storage<Arch>(Map::kernel, nest), nest, executor);
}

template <class T>
void copy_reference(const Nest& nest) {
  strided::for_each_point(nest, strided::any_loop, {}, [&](const strided::Offsets& at) {
    strided::put(static_cast<T*>(nest.out)[at.out], static_cast<const T*>(nest.in[0])[at.in[0]],
                 nest.accumulate);
  });
}

/// out (+)= in[0]. For bool, to accumulate is to take "or".
template <class T, class Arch = xsimd::default_arch>
void copy(const Nest& nest, Executor& executor) {
  strided::MapDriver::run(strided::for_storage<Arch>(strided::copy_kernel<T, Arch>, nest), nest, executor);
}

template <class T>
void fill_reference(const Nest& nest, T value) {
  copy_reference<T>(strided::with_constant(nest, &value));
}

/// out (+)= value.
template <class T, class Arch = xsimd::default_arch>
void fill(const Nest& nest, T value, Executor& executor) {
  copy<T, Arch>(strided::with_constant(nest, &value), executor);
}

}  // namespace tgraph::detail::cpu
