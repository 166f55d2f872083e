// Which CPU kernel runs which op.
#pragma once

#include <tgraph/cpu/all_kernels.hpp>
#include <tgraph/cpu/attention.hpp>
#include <tgraph/cpu/contract.hpp>
#include <tgraph/cpu/fold.hpp>
#include <tgraph/cpu/gather.hpp>
#include <tgraph/cpu/generate.hpp>
#include <tgraph/cpu/lines.hpp>
#include <tgraph/cpu/map.hpp>
#include <tgraph/cpu/one_row.hpp>
#include <tgraph/cpu/reduce.hpp>
#include <tgraph/lower/registry.hpp>
#include <tgraph/ops/all.hpp>

namespace tgraph::detail::cpu {

inline Nest nest_over(const RawView& out, bool accumulate) {
  Nest nest;
  for (int p = 0; p < out.sizes.size(); ++p) nest.loops.push_back({{out.sizes[p]}, {}, out.strides[p]});
  nest.out = out.data;
  nest.stored[max_operands] = out.dtype;
  nest.accumulate = accumulate;
  return nest;
}

template <class O, class Arch, class Out, class... In>
struct MapOf {
  static void run(const Call& call) { map<O, Arch, Out, In...>(call.nest, *call.executor); }

  /// With few elements, cutting them into tiles would take longer than the op.
  static Kernel::Run prepare(Call& call) {
    call.notes[0] = call.nest.accumulate ? 0 : strided::few_alike(call.nest, O::arity);
    return call.notes[0] == 0 ? &run : &run_few<std::index_sequence_for<In...>>;
  }

 private:
  template <class Positions>
  static void run_few(const Call& call) {
    [&call]<std::size_t... K>(std::index_sequence<K...>) {
      using Map = strided::Map<O, Arch, Out, Positions, In...>;
      const Nest& nest = call.nest;
      const Index count = call.notes[0];
      if (count % Map::On::lanes == 0 || (count > Map::On::lanes && ((nest.in[K] != nest.out) && ...)))
        return Map::rows({1, count, nest.out, 0, {{nest.in[K], 0, -1}...}});
      if constexpr (O::is_exact) {
        for (Index i = 0; i < count && count <= 32; ++i)
          static_cast<Out*>(nest.out)[i] = O::template apply<Out>(static_cast<const In*>(nest.in[K])[i]...);
        if (count <= 32) return;
      }
      run(call);
    }(Positions{});
  }
};

template <class O, class Arch, class Out, class In, class Rest = typename O::template Rest<Out, In>>
using ElementwiseKernel = std::conditional_t<
    O::arity == 1, MapOf<O, Arch, Out, In>,
    std::conditional_t<O::arity == 2, MapOf<O, Arch, Out, In, Rest>, MapOf<O, Arch, Out, In, Rest, Rest>>>;

template <class T, class Arch>
Kernel::Run prepare_copy(Call& call) {
  call.notes[0] = strided::few_alike(call.nest, 1);
  if (call.notes[0] == 0) return [](const Call& any) { copy<T, Arch>(any.nest, *any.executor); };
  return [](const Call& few) {
    strided::move_line<T, Arch>(static_cast<T*>(few.nest.out), 1, static_cast<const T*>(few.nest.in[0]), 1,
                                few.notes[0], few.nest.accumulate);
  };
}

template <class O, class Arch, class Out, class In>
void run_op(const Call& call) {
  const Nest& nest = call.nest;
  Executor& executor = *call.executor;
  if constexpr (O::elementwise) {
    ElementwiseKernel<O, Arch, Out, In>::run(call);
  } else if constexpr (requires { O::reduction; }) {
    reduce<Out, O::reduction, Arch>(nest, executor);
  } else if constexpr (std::same_as<O, Contract>) {
    contract<Out, Arch>(nest, executor, call.scratch, call.scratch_bytes, call.epilogue);
  } else if constexpr (std::derived_from<O, AttentionOp>) {
    if (call.results.size() > 3 && call.results[3].data != nullptr)
      fill<Out, Arch>(nest_over(call.results[3], false), Out{0}, executor);
    attention<Out, Arch>(attention_of(call), O::results == 1, executor, call.scratch);
  } else if constexpr (requires { O::is_reversed; }) {
    cumsum<Out>(nest, call.indexed, O::is_reversed, executor);
  } else if constexpr (requires { O::descends; }) {
    argsort<In>(nest, call.indexed, O::descends, executor, call.scratch);
  } else if constexpr (std::same_as<O, Dot>) {
    dot<Out, Arch>(nest, executor);
  } else if constexpr (std::same_as<O, Gather>) {
    gather<Out, Arch>(nest, call.indexed, executor);
  } else if constexpr (std::same_as<O, Scatter>) {
    scatter<Out, Arch>(nest, call.indexed, executor,
                       {call.scratch, static_cast<std::size_t>(call.scratch_bytes)});
  } else if constexpr (std::derived_from<O, Fold>) {
    fold_windows<Out, Arch>(nest, call.folded, call.value, executor);
  } else if constexpr (std::same_as<O, Constant>) {
    fill<Out, Arch>(nest, call.constant<Out>(), executor);
  } else if constexpr (std::same_as<O, Key>) {
    fill<Out, Arch>(nest, static_cast<Out>(call.key), executor);
  } else if constexpr (std::same_as<O, Iota>) {
    iota<Out>(nest);
  } else if constexpr (std::same_as<O, Uniform>) {
    uniform<Out, Arch>(nest, executor);
  } else {
    static_assert(std::same_as<O, Merge> || std::same_as<O, Pad>, "tgraph: this op has no CPU kernel.");
    copy<Out, Arch>(nest, executor);
  }
}

/// The candidates for one op and its element types.
template <class O, class Out, class In, class Arch = xsimd::default_arch>
constexpr InlineVector<Kernel, 2> kernels_of() {
  Kernel kernel{.key = {op_info<O>.key, dtype_of<Out>, dtype_of<In>},
                .run = &run_op<O, Arch, Out, In>,
                .in_place = O::elementwise};
  if constexpr (std::same_as<O, Contract>) {
    kernel.takes_addend = true;
    kernel.scratch = [](const Call& call, int workers) {
      return contract_scratch<Out, Arch>(call.nest, workers);
    };
    Kernel one_row = kernel;
    one_row.run = &OneRow<Out, Arch>::multiply;
    one_row.prepare = &OneRow<Out, Arch>::prepare;
    one_row.name = "one row";
    one_row.priority = 1;
    one_row.refuses = [](const Call& call) -> std::string_view {
      return OneRow<Out, Arch>::suits(call.nest) ? "" : "it takes one row and a small, dense matrix";
    };
    return {kernel, one_row};
  }
  if constexpr (std::derived_from<O, AttentionOp>) {
    kernel.scratch = [](const Call& call, int workers) {
      return attention_scratch<Out, Arch>(attention_of(call), O::results == 1, workers);
    };
  }
  if constexpr (std::same_as<O, Scatter>)
    kernel.scratch = [](const Call& call, int /*workers*/) {
      return scatter_scratch<Out>(call.nest, call.indexed);
    };
  if constexpr (requires { O::descends; })
    kernel.scratch = [](const Call& call, int workers) {
      return argsort_scratch<In>(call.nest, call.indexed, workers);
    };
  if constexpr (std::same_as<O, Dot>) kernel.strip = &reduce_strip<Out, Reduction::sum, Arch, true>;
  if constexpr (requires { O::reduction; } && std::floating_point<Out>)
    kernel.strip = &reduce_strip<Out, O::reduction, Arch, false>;
  if constexpr (O::elementwise) kernel.prepare = &ElementwiseKernel<O, Arch, Out, In>::prepare;
  if constexpr (std::same_as<O, Pad> || std::same_as<O, Merge>) kernel.prepare = &prepare_copy<Out, Arch>;
  return {kernel};
}

/// The kernels for a key that is known at compile time. Only those that a program names are compiled.
template <std::uint64_t OpKey, DType Out, DType In>
constexpr InlineVector<Kernel, 2> kernels_for() {
  return kernels_of<ComputedOp<OpKey>, ElementOf<Out>, ElementOf<In>>();
}

template <class Arch>
Kernels all_kernels() {
  static const std::vector<Kernel> kernels = [] {
    std::vector<Kernel> all;
    for_each_kernel_type([&]<class O, class Out, class In>() {
      std::ranges::copy(kernels_of<O, Out, In, Arch>(), std::back_inserter(all));
    });
    return all;
  }();
  return kernels;
}

inline Nest copy_nest(const RawView& from, const RawView& to, bool accumulate) {
  Nest nest = nest_over(to, accumulate);
  for (int p = 0; p < from.sizes.size(); ++p) nest.loops[p].in[0] = from.strides[p];
  nest.in[0] = from.data;
  nest.stored[0] = from.dtype;
  return nest;
}

/// The views have the same sizes and compute type.
inline void copy_view(const RawView& from, const RawView& to, bool accumulate, Executor& executor,
                      const Blocks* blocks = nullptr) {
  Nest nest = copy_nest(from, to, accumulate);
  nest.blocks = blocks;
  if (blocks != nullptr) return decode(nest, executor);
  with_element(to.dtype, [&]<class T>(T /*type*/) { copy<T>(nest, executor); });
}

/// A product with a quantized operand, or else a copy of one, on this thread and its stack.
template <class Arch = xsimd::default_arch>
void run_alone(const Nest& nest, bool multiplies) {
  TeamExecutor alone(1);
  alignas(alignment) std::byte scratch[96 << 10];
  multiplies ? contract<f32, Arch>(nest, alone, scratch, sizeof scratch) : decode<Arch>(nest, alone);
}

inline void fill_view(const RawView& view, double value, Executor& executor) {
  with_element(view.dtype, [&]<class T>(T /*type*/) {
    fill<T>(nest_over(view, false), static_cast<T>(value), executor);
  });
}

}  // namespace tgraph::detail::cpu
