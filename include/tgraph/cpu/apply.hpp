// From an elementwise node of a frozen graph back to its op's scalar definition, be it the library's or a
// user's.
#pragma once

#include <tgraph/cpu/vector_math.hpp>
#include <tgraph/lower/named_call.hpp>
#include <tgraph/ops/all.hpp>

namespace tgraph::detail {

/// The `apply` of a `Pointwise`, whose type a graph does not hold. A call through a constant is inlined.
struct PointwiseFunctions {
  /// It takes as many of its arguments as the op has.
  template <class V>
  using Function = V (*)(V, V, V);

  template <class... Vs>
  using For = std::tuple<Function<Vs>...>;

#ifdef XSIMD_NO_SUPPORTED_ARCHITECTURE
  For<f32, f64> all;
#else
  For<f32, f64, xsimd::batch<f32>, xsimd::batch<f64>> all;
#endif

  template <class F>
  static constexpr PointwiseFunctions of() {
    return []<class... Vs>(For<Vs...> /*types*/) {
      return PointwiseFunctions{{&call<F, Vs>...}};
    }(decltype(all){});
  }

 private:
  template <class F, class V>
  [[gnu::flatten]] static V call(V x, [[maybe_unused]] V y, [[maybe_unused]] V z) {
    if constexpr (ScalarOp<F>::arity == 1) {
      return F::apply(x);
    } else if constexpr (ScalarOp<F>::arity == 2) {
      return F::apply(x, y);
    } else {
      return F::apply(x, y, z);
    }
  }
};

namespace cpu {

/// The op of `Info`, which is elementwise or pointwise, with the `apply` of an elementwise op. A pointwise
/// one takes scalars, and batches of the default architecture.
template <const OpInfo* Info>
struct OpAt {
  template <class Out, class First, class... Rest>
  [[gnu::always_inline]] static auto apply(First first, Rest... rest) {
    if constexpr (Info->is_named) {
      constexpr auto function = std::get<PointwiseFunctions::Function<First>>(Info->custom->pointwise->all);
      const First x[3] = {first, rest...};
      return function(x[0], x[sizeof...(Rest) >= 1 ? 1 : 0], x[sizeof...(Rest)]);
    } else {
      return ComputedOp<Info->key>::template apply<Out>(first, rest...);
    }
  }
};

}  // namespace cpu
}  // namespace tgraph::detail
