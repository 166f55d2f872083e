// Tests what ops declare against what their kernels do.
#pragma once

#include <tgraph/cpu/all_kernels.hpp>
#include <tgraph/eager/law_report.hpp>
#include <tgraph/graph/value.hpp>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {
namespace detail {

template <class T, class... Ds>
LawSample sample_of(Tensor<T, Ds...>& tensor) {
  return {raw_view(std::as_const(tensor).view()), {Ds::spec...}};
}

template <class T, class... Ds>
Value<T, Ds...> value_like(const Tensor<T, Ds...>& /*tensor*/, Ref ref) {
  return Access::wrap<Value<T, Ds...>>(ref);
}

}  // namespace detail

/// Calls `function` on Values of these small tensors, and tests every op in it and in its gradient: that
/// pieces along each dimension which it does not need whole give the whole result, that strides do not
/// matter, and that it is as linear as it declares. If the result is f64, it also compares the gradient of
/// each f64 input with finite differences. `sizes` has those that no tensor gives.
template <class Arch = xsimd::default_arch, class... Tensors>
LawReport check_laws(const Sizes& sizes, const auto& function, Tensors... tensors) {
  const auto subject = [&](std::span<const detail::Ref> inputs) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return detail::ref_of(function(detail::value_like(tensors, inputs[I])...));
    }(std::index_sequence_for<Tensors...>{});
  };
  return detail::run_laws(detail::cpu::all_kernels<Arch>(), sizes, subject, {detail::sample_of(tensors)...});
}

}  // namespace tgraph

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/eager/law_check.hpp>
#endif
