// A stage of maps as one loop, made from the ops' scalar definitions. It is all that a model's own file
// compiles for a chain.
#pragma once

#include <bit>
#include <tgraph/cpu/apply.hpp>
#include <tgraph/cpu/partial.hpp>
#include <tgraph/lower/chains.hpp>

namespace tgraph::detail::cpu {

/// One function for each op, whatever the stages that have it. Bools are numbers here.
template <const OpInfo* Op, int Arity, bool Compares, class V>
[[gnu::always_inline]] inline V apply_member(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
  using T = typename V::value_type;
  if constexpr (Compares) {
    a = xsimd::select(OpAt<Op>::template apply<bool>(a, b), V(1), V(0));
  } else if constexpr (Arity == 1) {
    a = OpAt<Op>::template apply<T>(a);
  } else if constexpr (Arity == 2) {
    a = OpAt<Op>::template apply<T>(a, b);
  } else if constexpr (Op->is_named) {
    a = OpAt<Op>::template apply<T>(a, b, c);
  } else {
    a = OpAt<Op>::template apply<T>(a != V(0), b, c);
  }
  // g++ would fuse a product into the next op's sum. Each op is to round as its own kernel does.
#if !defined(__clang__) && defined(__x86_64__)
  asm("" : "+v"(a.data));
#elif !defined(__clang__) && defined(__aarch64__)
  asm("" : "+w"(a.data));
#endif
  return a;
}

/// `I`, `M` and `O` count the inputs, the members and the outputs.
template <StageCode Code, class Arch, class Inputs = std::make_integer_sequence<int, Code.inputs>,
          class Members = std::make_integer_sequence<int, Code.count>,
          class Outputs = std::make_integer_sequence<int, std::popcount(Code.stored)>>
struct StageLoop;

template <StageCode Code, class Arch, int... I, int... M, int... O>
struct StageLoop<Code, Arch, std::integer_sequence<int, I...>, std::integer_sequence<int, M...>,
                 std::integer_sequence<int, O...>> {
  using T = ElementOf<Code.dtype>;
  using Memory = Partial<T, Arch>;
  using Vector = typename Memory::Vector;

  template <int Value>
  static constexpr bool is_truth = (Code.truths >> Value & 1U) != 0;
  template <int Value>
  using Item = std::conditional_t<is_truth<Value>, bool, T>;
  template <int Input>
  static constexpr bool is_steady = (Code.steady >> Input & 1U) != 0;
  template <int Output>
  static constexpr int stored = Code.stored_value(Output);
  template <int Member, int Operand>
  static constexpr int read = Code.members[Member].in[Operand < Code.members[Member].arity ? Operand : 0];

  // A row's last vector is read and written in part. So each op appears once, an element's bits cannot depend
  // on where it lies, and an output may be an input.
  static void run(const Strip& strip) {
    // Stores cannot alias local copies, so these stay in registers.
    const void* in[] = {strip.tensors[I].data...};
    void* out[] = {strip.tensors[Code.inputs + O].data...};
    const Index length = strip.length;
    Vector x[2 * StageCode::most];
    for (Index rows = strip.rows;;) {
      ((is_steady<I> ? void(x[I] = Vector(static_cast<T>(*static_cast<const Item<I>*>(in[I])))) : void()),
       ...);
      for (Index i = 0; i < length; i += Memory::lanes) {
        const bool is_whole = i + Memory::lanes <= length;
        if (is_whole) [[likely]] {
          ((is_steady<I> ? void() : void(x[I] = Memory::load_all(static_cast<const Item<I>*>(in[I]) + i))),
           ...);
        } else {
          ((is_steady<I> ? void()
                         : void(x[I] = Memory::load(static_cast<const Item<I>*>(in[I]) + i, length - i))),
           ...);
        }
        ((x[StageCode::most + M] =
              apply_member<Code.members[M].op, Code.members[M].arity, is_truth<StageCode::most + M>>(
                  x[read<M, 0>], x[read<M, 1>], x[read<M, 2>])),
         ...);
        if (is_whole) [[likely]] {
          (Memory::store_all(static_cast<Item<stored<O>>*>(out[O]) + i, x[stored<O>]), ...);
        } else {
          (Memory::store(static_cast<Item<stored<O>>*>(out[O]) + i, x[stored<O>], length - i), ...);
        }
      }
      if (--rows == 0) return;
      ((in[I] = static_cast<const Item<I>*>(in[I]) + strip.tensors[I].pitch), ...);
      ((out[O] = static_cast<Item<stored<O>>*>(out[O]) + strip.tensors[Code.inputs + O].pitch), ...);
    }
  }

  static constexpr StageCode code = Code;
};

template <StageCode Code, class Arch = xsimd::default_arch>
inline constexpr StageKernel stage_kernel{&StageLoop<Code, Arch>::code, &StageLoop<Code, Arch>::run};

}  // namespace tgraph::detail::cpu
