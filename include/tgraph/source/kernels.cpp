// Half of tgraph::runtime: the CPU's kernels, and the sweeps of the built-in update rules.
#include <tgraph/cpu/kernels.hpp>
#include <tgraph/train/optimizer.hpp>

namespace tgraph::detail {

template Kernels cpu::all_kernels<>();
template void cpu::strided::convert_run<>(void*, DType, const void*, DType, Index);
TGRAPH_BUILT_IN_SWEEPS(template);

}  // namespace tgraph::detail
