// Tensor contraction: out (+)= in[0] * in[1], summed over the loops along which `out` has stride 0.
// in[2], if set, is then added. Operands are any strided views. `out` overlaps neither of them, and is read
// only to accumulate.
#pragma once

#include <cstddef>
#include <tgraph/core/executor.hpp>
#include <tgraph/core/nest.hpp>
#include <tgraph/cpu/block_product.hpp>
#include <tgraph/cpu/gemm_blocking.hpp>
#include <tgraph/cpu/gemm_product.hpp>
#include <tgraph/cpu/gemm_worker.hpp>
#include <tgraph/cpu/map.hpp>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/cpu/winograd.hpp>

namespace tgraph::detail::cpu {

/// The meaning of contract(), in plain loops, for any arithmetic type.
template <class T>
void contract_reference(const Nest& nest) {
  const auto* a = static_cast<const T*>(nest.in[0]);
  const auto* b = static_cast<const T*>(nest.in[1]);
  auto* c = static_cast<T*>(nest.out);
  strided::for_each_point(nest, strided::is_kept, {}, [&](const strided::Offsets& output) {
    T sum = nest.accumulate ? c[output.out] : T{};
    strided::for_each_point(nest, strided::is_reduced, output, [&](const strided::Offsets& at) {
      sum = static_cast<T>(sum + a[at.in[0]] * b[at.in[1]]);
    });
    c[output.out] = sum;
  });
}

/// Bytes of scratch for contract(): at most about 512 KiB a worker, and 3 MiB for up to 24 of them. It
/// reads only the loops' sizes and which strides are 0, and is enough for the same loops at any smaller
/// sizes and with any strides.
template <class T, class Arch = xsimd::default_arch>
Index contract_scratch(const Nest& nest, int workers) {
  return gemm::Blocking<T, Arch>::scratch_bytes(gemm::sizes_of(nest), workers);
}

/// The packed, blocked contraction, for float and double; a 3 x 3 convolution in float may take Winograd's
/// algorithm. Along the blocks of a quantized operand, the other is rounded to 8 bits. Otherwise, with such
/// an operand or at the precision of bf16, both may be rounded to that. `scratch` is aligned to 64 bytes, and
/// `scratch_bytes` comes from contract_scratch(). No bit of the result depends on the number of workers.
template <class T, class Arch = xsimd::default_arch>
void contract(const Nest& nest, Executor& executor, std::byte* scratch, Index scratch_bytes,
              Epilogue* epilogue = nullptr) {
  const gemm::Sizes sizes = gemm::sizes_of(nest);
  if (sizes.outputs() == 0) return;
  const auto add_addend = [&] { nest.in[2] == nullptr ? void() : copy<T, Arch>(addend_of(nest), executor); };
  if (sizes.depth == 0) {
    Nest outputs = addend_of(nest);
    outputs.accumulate = false;
    if (!nest.accumulate) fill<T, Arch>(outputs, 0, executor);
    return add_addend();
  }
  using Blocking = gemm::Blocking<T, Arch>;
  if constexpr (std::same_as<T, f32>) {
    if (nest.blocks != nullptr) {
      if (gemm::BlockProduct<Arch> integers(nest); integers.suits(scratch_bytes))
        return integers.run(nest, executor, scratch, scratch_bytes, epilogue) ? void() : add_addend();
    }
    // One worker's scratch decides, so that the number of workers does not.
    if (const auto found = winograd::Convolution::of(nest);
        found && winograd::Block::least(*found).bytes() <=
                     std::min(scratch_bytes, Blocking::scratch_bytes(sizes, 1))) {
      winograd::convolve<Arch>(*found, executor, scratch, scratch_bytes);
      return found->bias == nullptr ? add_addend() : void();
    }
  }
  using Skinny = gemm::Skinny<T, Arch>;
  const bool transpose =
      Skinny::suits_transpose(nest, sizes) ||
      gemm::prefers_transpose(nest, sizes, Blocking::tile_columns / 2, Blocking::max_depth);
  const gemm::Product<T> product(nest, transpose);
  const bool rounds =
      has_pairs<T, Arch> && !Skinny::suits(product) &&
      (nest.precision == DType::bf16 || (nest.precision == DType::f32 && nest.blocks != nullptr));
  const Blocking blocking(product, rounds, executor.workers(), scratch_bytes);
  const Index tasks = blocking.batch_tasks * blocking.row_tasks * blocking.column_tasks;
  const bool adds_later = product.bias.data == nullptr || Skinny::suits(product);
  if (Skinny::suits(product) || (adds_later && nest.in[2] != nullptr) || product.columns.stride().c != 1)
    epilogue = nullptr;
  if (epilogue != nullptr) epilogue->is_taken = true;
  // A small product needs only one share of the scratch, however many threads there are.
  using Worker = gemm::Worker<T, Arch>;
  const auto make = [&](Index share) {
    return Worker(product, blocking, scratch + share * blocking.block.bytes(), epilogue);
  };
  executor.for_each_with(blocking.workers, make, tasks, [](Worker& worker, Index task) { worker.run(task); });
  if (adds_later) add_addend();
}

#ifdef TGRAPH_RUNTIME
extern template void contract<f32>(const Nest&, Executor&, std::byte*, Index, Epilogue*);
#endif

}  // namespace tgraph::detail::cpu
