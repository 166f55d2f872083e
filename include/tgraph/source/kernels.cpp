// Half of tgraph::runtime: the built-in ops, their CPU kernels, and the sweeps of the built-in update rules.
#include <tgraph/cpu/kernels.hpp>
#include <tgraph/train/optimizer.hpp>

namespace tgraph::detail {

template Kernels cpu::all_kernels<>();
template void cpu::contract<f32>(const Nest&, Executor&, std::byte*, Index, Epilogue*);
template void cpu::strided::convert_run<>(void*, DType, const void*, DType, Index);
TGRAPH_BUILT_IN_SWEEPS(template);
template struct LongMath<xsimd::batch<f32>>;

#define TGRAPH_DEFINE_OP(O) template const OpInfo op_info<O>;
TGRAPH_SHARED_OPS(TGRAPH_DEFINE_OP)

}  // namespace tgraph::detail
