// Elementwise kernels: map, copy and fill. `out` has a stride on every loop longer than 1, and is either
// exactly an input or apart from them all.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <tgraph/cpu/map_driver.hpp>
#include <utility>
#include <xsimd/xsimd.hpp>

namespace tgraph::detail::cpu {

namespace strided {

/// Applies an op to one vector of each input.
template <class Arch, class T>
struct OnBatches {
  using Result = xsimd::batch<T, Arch>;
  static constexpr Index lanes = Result::size;

  template <class F, class... In>
  [[gnu::always_inline]] static Result evaluate(const Stored<In>*... in) {
    return F::template apply<T>(Result::load_unaligned(in)...);
  }
  static void store(T* out, Result result) { result.store_unaligned(out); }
};

/// Applies an op to scalars. A fixed trip count and a local result, which cannot alias, let compilers
/// vectorize this at -O2.
template <class Out, std::size_t Lanes>
struct OnScalars {
  struct Result {
    Stored<Out> lane[Lanes];
  };
  static constexpr Index lanes = Lanes;

  template <class F, class... In>
  [[gnu::always_inline]] static Result evaluate(const Stored<In>*... in) {
    Result result;
    for (Index i = 0; i < lanes; ++i) {
      result.lane[i] = static_cast<Out>(F::template apply<Out>(static_cast<In>(in[i])...));
    }
    return result;
  }
  static void store(Out* out, const Result& result) { std::memcpy(out, &result, sizeof(result)); }
};

template <class Arch, class Out, class... In>
using Evaluator = std::conditional_t<
    std::floating_point<Out> && (std::same_as<In, Out> && ...), OnBatches<Arch, FloatLike<Out>>,
    OnScalars<Out, sizeof(xsimd::batch<f32, Arch>) / std::min({sizeof(Out), sizeof(In)...})>>;

template <class F, class Arch, class Out, class Positions, class... In>
struct Map;

template <class F, class Arch, class Out, std::size_t... K, class... In>
struct Map<F, Arch, Out, std::index_sequence<K...>, In...> {
  using On = Evaluator<Arch, Out, In...>;

  // All that is instantiated for each op. The op appears once, so an element's bits cannot depend on where
  // it lies: a row's last vector steps back to end with the row. Each store waits for the next loads, which
  // makes that overlap safe in place.
  static void rows(const Rows& shared_job) {
    // Stores cannot alias local copies, so these stay in registers.
    const Rows::Input in[] = {shared_job.in[K]...};
    const Index length = shared_job.length;
    const Index last = length - On::lanes;
    Out unused[static_cast<std::size_t>(On::lanes)];
    Out* place = unused;
    typename On::Result held{};
    for (Index row = 0; row < shared_job.count; ++row) {
      Out* const out = static_cast<Out*>(shared_job.out) + row * shared_job.out_pitch;
      for (Index next = 0; next < length; next += On::lanes) {
        const Index i = std::min(next, last);
        const auto result = On::template evaluate<F, In...>(static_cast<const Stored<In>*>(in[K].data) +
                                                            row * in[K].pitch + (i & in[K].mask)...);
        On::store(place, held);
        held = result;
        place = out + i;
      }
    }
    On::store(place, held);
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

/// The nest with one input, `value`, the same at every point.
inline Nest with_constant(Nest nest, const void* value) {
  nest.in[0] = value;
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
  static_assert(sizeof...(In) >= 1 && sizeof...(In) <= max_operands);
  using Map = strided::Map<F, Arch, Out, std::index_sequence_for<In...>, In...>;
  strided::MapDriver::run(Map::kernel, nest, executor);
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
  strided::MapDriver::run(strided::copy_kernel<T, Arch>, nest, executor);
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
