// Which CUDA kernel runs which op.
#pragma once

#include <boost/hana/for_each.hpp>
#include <tgraph/cuda/attention_call.hpp>
#include <tgraph/cuda/launcher.hpp>
#include <tgraph/lower/named_call.hpp>
#include <tgraph/ops/all.hpp>

namespace tgraph::detail::cuda {

/// How a contraction uses its scratch.
class ProductScratch {
 public:
  ProductScratch(const Nest& nest, DType result, Products products) {
    operands_ = result != DType::f32         ? result
                : products == Products::bf16 ? DType::bf16
                : products == Products::f16  ? DType::f16
                                             : result;
    double multiplies = 1;
    Index counts[2] = {1, 1};
    for (const Loop& loop : nest.loops) {
      multiplies *= static_cast<double>(loop.range.size);
      for (int k = 0; k < 2; ++k) counts[k] *= loop.in[k] == 0 ? 1 : loop.range.size;
    }
    for (int k = 0; k < 2; ++k) {
      const bool converts =
          result == DType::f32 && (is_narrow(nest.stored[k]) ? nest.stored[k] : DType::f32) != operands_;
      copies_[k] = converts ? round_up(counts[k] * size_of(operands_), cublas_alignment) : 0;
    }
    workspace_ = multiplies >= 0x1p32 ? Index{32} << 20 : 0;
  }

  [[nodiscard]] DType operands() const { return operands_; }
  /// For a copy of the operand in that type; 0 if it has it.
  [[nodiscard]] Index copy_bytes(int k) const { return copies_[k]; }
  [[nodiscard]] Index workspace_bytes() const { return workspace_; }
  [[nodiscard]] Index bytes() const {
    const Index used = copies_[0] + copies_[1] + workspace_;
    return used == 0 ? 0 : used + cublas_alignment;
  }

  static std::byte* aligned(std::byte* scratch) {
    return scratch + (-reinterpret_cast<std::intptr_t>(scratch) & (cublas_alignment - 1));
  }

 private:
  static constexpr Index cublas_alignment = 256;
  DType operands_;
  Index copies_[2] = {};
  Index workspace_;
};

/// Makes `nest` read operand `k` from `copy`, which is dense in the operand's own order. Returns the nest
/// that fills it.
inline Nest redirect_operand(Nest& nest, int k, std::byte* copy, DType type) {
  Nest filling{.in = {nest.in[k]}, .out = copy, .stored = {nest.stored[k]}};
  filling.stored[max_operands] = nest.stored[k] = type;
  nest.in[k] = copy;
  InlineVector<Loop*, max_factors> order;
  for (Loop& loop : nest.loops) {
    if (loop.in[k] != 0) order.push_back(&loop);
  }
  std::sort(order.begin(), order.end(),
            [k](const Loop* a, const Loop* b) { return std::abs(a->in[k]) < std::abs(b->in[k]); });
  Index stride = 1;
  for (Loop* loop : order) {
    filling.loops.push_back({loop->range, {std::exchange(loop->in[k], stride)}, stride});
    stride *= std::max<Index>(loop->range.size, 1);
  }
  return filling;
}

template <class Driver>
struct KernelsFor {
  static Launcher<Driver>& launcher(const Call& call) { return static_cast<Launcher<Driver>&>(*call.queue); }

  template <class T, Products Mode>
  static void contract(const Call& call) {
    Launcher<Driver>& queue = launcher(call);
    const ProductScratch plan(call.nest, dtype_of<T>, Mode);
    Nest nest = call.nest;
    std::optional<Gemm> gemm;
    if (plan.bytes() <= call.scratch_bytes) {
      std::byte* free = ProductScratch::aligned(call.scratch);
      for (int k = 0; k < 2; free += plan.copy_bytes(k++)) {
        if (plan.copy_bytes(k) > 0) queue.copy(redirect_operand(nest, k, free, plan.operands()), DType::f32);
      }
      gemm = as_gemm(nest, dtype_of<T>);
      if (gemm) {
        gemm->rounds_to_tf32 = Mode == Products::tf32;
        gemm->workspace = free;
        gemm->workspace_bytes = plan.workspace_bytes();
      }
    }
    // cuBLASLt has no kernel for some alignments and epilogues.
    if (gemm && gemm->bias != nullptr && queue.flushed().gemm(*gemm)) return;
    if (gemm) gemm->bias = nullptr;
    if (!gemm || !queue.flushed().gemm(*gemm)) queue.launch(TiledProduct<T>(nest, ProductAxes(nest)));
    if (nest.in[2] != nullptr) queue.copy(addend_of(nest), dtype_of<T>);
  }

  template <class T>
  static void look_up(const Call& call, bool scatters) {
    const Nest& nest = call.nest;
    const Loop& indexed = nest.loops[call.indexed];
    const Lookup lookup{indexed.range, scatters ? indexed.out : indexed.in[0], launcher(call).step()};
    const Walk<> kept(Axes(
        nest, [&](const Loop& loop) { return &loop != &indexed && (!scatters || loop.out != 0); },
        cpu::strided::by_output));
    if (!scatters) return launcher(call).for_each(kept.points, GatherRows<T>{kept, Tensors(nest), lookup});
    if constexpr (!std::same_as<T, bool>) {
      const Walk<> terms(Axes(
          nest, [&](const Loop& loop) { return &loop != &indexed && loop.out == 0; }, ReducedAxes::by_input));
      constexpr Index enough_threads = 1 << 18;
      const Index wanted =
          std::min({enough_threads / std::max<Index>(kept.points, 1), terms.points, indexed.range.size});
      const auto owners =
          static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(wanted, 1))));
      launcher(call).for_each(kept.points * owners,
                              ScatterRows<T>{kept, terms, owners, Tensors(nest), lookup});
    }
  }

  template <class O, class Out, class In>
  static void run(const Call& call) {
    using Kind = typename Generate<Out>::Kind;
    Launcher<Driver>& queue = launcher(call);
    if constexpr (O::elementwise) {
      queue.template map<O, Out, In, typename O::template Rest<Out, In>>(call.nest);
    } else if constexpr (requires { O::reduction; }) {
      queue.template reduce<Out, O::reduction, false>(call);
    } else if constexpr (std::same_as<O, Dot>) {
      queue.template reduce<Out, Reduction::sum, true>(call);
    } else if constexpr (std::derived_from<O, AlongLines>) {
      const Loop& along = call.nest.loops[call.indexed];
      const Walk<> lines(
          Axes(call.nest, [&](const Loop& loop) { return &loop != &along; }, cpu::strided::by_output));
      queue.for_each(lines.points,
                     WholeLines<O, Out, In>{
                         lines, Tensors(call.nest), {along.range.size, cpu::strided::strides_of(along)}});
    } else if constexpr (O::work == Work::lookup) {
      look_up<Out>(call, O::sparse);
    } else if constexpr (std::derived_from<O, detail::Fold>) {
      Folding(call.nest, call.folded, call.value)
          .run([&](const Nest& part, double value) { queue.fill(part, dtype_of<Out>, value); },
               [&](const Nest& part) { queue.copy(part, dtype_of<Out>); });
    } else if constexpr (std::same_as<O, Constant>) {
      queue.generate(call.nest, Kind::constant, call.constant<Out>());
    } else if constexpr (std::same_as<O, Key>) {
      queue.generate(call.nest, Kind::key, Out{}, call.stream);
    } else if constexpr (std::same_as<O, Iota> || std::same_as<O, Uniform>) {
      queue.template generate<Out>(call.nest, std::same_as<O, Iota> ? Kind::index : Kind::uniform);
    } else {
      static_assert(std::same_as<O, Merge> || std::same_as<O, Pad>, "tgraph: this op has no CUDA kernel.");
      queue.copy(call.nest, dtype_of<Out>);
    }
  }

  template <class T, Products Mode>
  static void set_contraction(Kernel& kernel) {
    kernel.run = contract<T, Mode>;
    kernel.scratch = [](const Call& call, int /*workers*/) {
      return ProductScratch(call.nest, dtype_of<T>, Mode).bytes();
    };
    kernel.takes_addend = true;
  }

  template <class O, class Out, class In>
  static Kernel kernel_of([[maybe_unused]] Products products) {
    Kernel kernel{
        .key = {op_info<O>.key, dtype_of<Out>, dtype_of<In>}, .name = "cuda", .device = Device::cuda};
    if constexpr (std::same_as<O, Contract>) {
      constexpr std::array setters = {
          set_contraction<Out, Products::f32>, set_contraction<Out, Products::tf32>,
          set_contraction<Out, Products::bf16>, set_contraction<Out, Products::f16>};
      setters.at(static_cast<std::size_t>(products))(kernel);
    } else if constexpr (std::derived_from<O, AttentionOp>) {
      set_attention<Driver, Out, O::results == 1>(kernel);
    } else {
      kernel.run = run<O, Out, In>;
    }
    if constexpr (std::same_as<O, Dot> || requires { O::reduction; }) {
      kernel.scratch = [](const Call& call, int /*workers*/) {
        return Reduce<Out>::scratch_bytes(walk_of(call.nest).points);
      };
    }
    return kernel;
  }

  static std::vector<Kernel> built_in(Products products) {
    std::vector<Kernel> all;
    for_each_kernel_type(
        [&]<class O, class Out, class In>() { all.push_back(kernel_of<O, Out, In>(products)); });
    return all;
  }

  /// Those of `Pointwise<F>`.
  template <class F, class T>
  static Kernel pointwise() {
    return {
        .key = {key_of(F::name), dtype_of<T>, dtype_of<T>},
        .run = [](const Call& call) { launcher(call).template map<ScalarOp<F>, T, T>(nest_of(*call.named)); },
        .name = "pointwise",
        .device = Device::cuda};
  }
};

}  // namespace tgraph::detail::cuda
