// A custom op from one scalar function, which serves vectors and CUDA too.
#pragma once

#include <tgraph/cpu/apply.hpp>
#include <tgraph/cpu/map.hpp>
#include <tgraph/custom/custom_op.hpp>

namespace tgraph {
namespace detail {

template <class F, class T>
struct PointwiseKernel : OpKernel<T> {
  static constexpr std::string_view name = "pointwise";
  static constexpr bool in_place = true;

  static void run(const KernelCall& call) {
    const Call& inner = KernelCallAccess::of(call);
    [&]<std::size_t... K>(std::index_sequence<K...>) {
      cpu::map<ScalarOp<F>, xsimd::default_arch, T, std::conditional_t<K == 0, T, T>...>(
          nest_of(*inner.named), *inner.executor);
    }(std::make_index_sequence<ScalarOp<F>::arity>{});
  }
};

}  // namespace detail

/// `F` has a `name` and a `static constexpr apply` of one to three arguments, which are scalars or batches of
/// f32 or f64, as in an update rule. Derive from this to add a `gradient`.
template <class F>
struct Pointwise : CustomOp {
  static constexpr std::string_view name = F::name;
  using inputs = std::tuple_element_t<
      detail::ScalarOp<F>::arity - 1,
      std::tuple<std::tuple<In<"x">>, std::tuple<In<"x">, In<"y">>, std::tuple<In<"x">, In<"y">, In<"z">>>>;
  using output = Out<>;
  static constexpr auto pointwise_functions = detail::PointwiseFunctions::of<F>();
  static constexpr auto kernels =
      boost::hana::tuple_t<detail::PointwiseKernel<F, f32>, detail::PointwiseKernel<F, f64>>;
};

}  // namespace tgraph
