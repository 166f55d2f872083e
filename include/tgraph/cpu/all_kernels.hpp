// The table of every built-in kernel, for a file that may not need to see them.
#pragma once

#include <tgraph/cpu/simd.hpp>
#include <tgraph/lower/registry.hpp>

namespace tgraph::detail::cpu {

/// A template, so that only its users compile the kernels.
template <class Arch = xsimd::default_arch>
Kernels all_kernels();

#ifdef TGRAPH_RUNTIME
extern template Kernels all_kernels<>();
#endif

}  // namespace tgraph::detail::cpu
