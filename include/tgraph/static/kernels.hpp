// Which static kernel runs which step.
#pragma once

#include <tgraph/cpu/apply.hpp>
#include <tgraph/static/map.hpp>
#include <tgraph/static/reduce.hpp>
#include <tgraph/static/steps.hpp>

namespace tgraph::detail::fixed {

/// The first index that was out of range in a run, if `size` is not 0.
struct BadIndex {
  i64 index = 0, size = 0;
};

template <class Kernel, class... Tensors>
[[gnu::noinline]] void call_apart(Slots slots, bool adds, Tensors... tensors) {
  Kernel::run(slots, adds, tensors...);
}

/// A small kernel is inlined, so that its values can stay in registers. Equal large ones share their code.
template <class Kernel>
[[gnu::always_inline]] inline void call(Slots slots, bool adds, auto*... tensors) {
  if constexpr (Kernel::work <= 32 * widest<f32> * widest<f32>) {
    Kernel::run(slots, adds, tensors...);
  } else {
    call_apart<Kernel>(slots, adds, tensors...);
  }
}

template <const OpInfo* Info>
constexpr Widths widths_of() {
  if constexpr (Info->is_named) {
    return Widths::one;
  } else {
    using O = ComputedOp<Info->key>;
    return O::is_exact || std::same_as<O, Relu> || O::arity > 1 ? Widths::cheap : Widths::costly;
  }
}

/// Step `I` of a run.
template <class Run, int I>
class StepCode {
  static constexpr StaticStep own = Run::code.steps[I];
  static constexpr double value = own.value;
  static constexpr i64 integer = own.integer;
  using T = ElementOf<own.out.dtype>;

 public:
  [[gnu::always_inline]] StepCode(Run& run, Slots slots)
      : run_(run),
        slots_(slots),
        adds_(value_of<own.earlier>(slots) > 0),
        out_(run.template tensor<own.out>(slots)) {}

  [[gnu::always_inline]] void compute() const {
    if constexpr (own.is_gradient) {
      if (run_.discards) return;
    }
    if constexpr (own.does == Does::copy) {
      if (!on_blocks<false>({})) apply<Copy<own.loops, own.adds, T>>(input<0>());
    } else if constexpr (own.does == Does::loss_weight) {
      fill<own.loops, own.adds>(out_, static_cast<T>(run_.loss_weight));
    } else if constexpr (own.does == Does::fill) {
      start<own.loops>();
    } else if constexpr (own.op->elementwise || is_pointwise(*own.op)) {
      map(std::make_integer_sequence<int, own.inputs>{});
    } else {
      kernel<ComputedOp<own.op->key>>();
    }
  }

 private:
  /// Past its last input, that one.
  template <int K>
  [[nodiscard, gnu::always_inline]] const auto* input() const {
    return run_.template tensor<own.in[std::min(K, own.inputs - 1)]>(slots_);
  }

  template <class Kernel>
  [[gnu::always_inline]] void apply(const auto*... inputs) const {
    call<Kernel>(slots_, adds_, out_, inputs...);
  }

  /// Runs the loops from `at` on, if they read a parameter that has turned out to be quantized.
  template <bool Multiplies>
  [[nodiscard, gnu::always_inline]] bool on_blocks([[maybe_unused]] const Strides& at) const {
    constexpr int k = block_operand(own);
    if constexpr (k != none && requires { run_.weights.has_blocks(0); }) {
      constexpr Address matrix = own.in[k];
      constexpr Kept kept = Run::code.parameters[matrix.number];
      if (kept.sizes.size() - kept.layers >= 2 && run_.weights.has_blocks(matrix.number)) [[unlikely]] {
        Axes loops = own.loops;
        [&]<int... A>(std::integer_sequence<int, A...>) __attribute__((always_inline)) {
          ((loops.axes[A].size.most = own.loops[A].size(slots_)), ...);
        }(std::make_integer_sequence<int, own.loops.count>{});
        const Nest nest{.in = {k == 0 ? nullptr : input<0>(), k == 0 && Multiplies ? input<1>() : nullptr,
                               own.inputs == 3 ? input<2>() : nullptr},
                        .out = out_ + at.out,
                        .accumulate = own.adds == Adds::always || (own.adds == Adds::if_told && adds_)};
        run_.weights.run_on_blocks(
            matrix.number, k, value_of<matrix.offset>(slots_) / Offset{sizeof(f32)} + at.in[0], loops, nest);
        return true;
      }
    }
    return false;
  }

  template <Axes Loops, Adds Mode>
  [[gnu::always_inline]] void fill(T* out, const T with) const {
    call<Copy<Loops, Mode, T>>(slots_, adds_, out, &with);
  }

  /// Fills the output for what is added to it next, unless that is to add to what is there.
  template <Axes Loops>
  [[gnu::always_inline]] void start() const {
    if constexpr (own.adds != Adds::always) {
      if (!adds_) fill<Loops, Adds::never>(out_, static_cast<T>(value));
    }
  }

  template <int... K>
  [[gnu::always_inline]] void map(std::integer_sequence<int, K...> /*inputs*/) const {
    apply<
        MapOf<cpu::OpAt<own.op>, widths_of<own.op>(), own.loops, own.adds, T, ElementOf<own.in[K].dtype>...>>(
        input<K>()...);
  }

  template <class O>
  [[gnu::always_inline]] void kernel() const {
    [[maybe_unused]] const Offset first = value_of<own.first>(slots_);
    if constexpr (requires { O::reduction; }) {
      apply<Reduce<T, O::reduction, Terms::plain, own.loops, own.adds>>(input<0>(), input<0>(), input<0>());
    } else if constexpr (std::derived_from<O, Contract>) {
      constexpr Terms terms = own.inputs == 3 ? Terms::products_and_addend : Terms::products;
      if (!on_blocks<true>({}))
        apply<Reduce<T, Reduction::sum, terms, own.loops, own.adds>>(input<0>(), input<1>(), input<2>());
    } else if constexpr (std::derived_from<O, AlongLines>) {
      for_each_point<own.loops>(slots_, {}, [&](const Strides& at) {
        constexpr Axis along = own.indexed;
        O::template line<ElementOf<own.in[0].dtype>>(
            {out_ + at.out, along.step.out}, {input<0>() + at.in[0], along.step.in[0]}, along.size(slots_));
      });
    } else if constexpr (O::work == Work::lookup) {
      look_up<O::sparse>(first);
    } else if constexpr (std::derived_from<O, Fold>) {
      static_assert(value == 0 || own.adds == Adds::never, "a border is never added to anything");
      start<own.outer>();
      fold<0>(out_, input<0>());
    } else if constexpr (std::same_as<O, Constant>) {
      fill<own.loops, own.adds>(out_,
                                std::floating_point<T> ? static_cast<T>(value) : static_cast<T>(integer));
    } else if constexpr (std::same_as<O, Key>) {
      fill<own.loops, own.adds>(out_,
                                static_cast<T>(random_bits(run_.key, static_cast<std::uint64_t>(integer))));
    } else if constexpr (std::same_as<O, Iota>) {
      generate([first](Offset index) { return static_cast<T>(first + index); });
    } else if constexpr (std::same_as<O, Uniform>) {
      const auto key = static_cast<std::uint64_t>(Lanes<i64, 1>::load<0>(input<0>()));
      generate([key, first](Offset index) -> T {
        return random_unit(key, static_cast<std::uint64_t>(first + index));
      });
    } else {
      static_assert(std::same_as<O, Merge> || std::same_as<O, Pad>, "tgraph: this op has no static kernel.");
      apply<Copy<own.loops, own.adds, T>>(input<0>());
    }
  }

  [[gnu::always_inline]] void generate(const auto& at_index) const {
    for_each_point<own.loops>(slots_, {}, [&](const Strides& at) {
      put<T, 1, 0, own.adds>(out_ + at.out, at_index(at.in[1]), adds_);
    });
  }

  /// A piece that lacks an index gives zeros, and takes nothing.
  template <bool Scatters>
  [[gnu::always_inline]] void look_up(Offset first) const {
    for_each_point<own.outer>(slots_, {}, [&](const Strides& at) __attribute__((always_inline)) {
      constexpr Axis rows = own.indexed;
      const i64 index = Lanes<i64, 1>::load<0>(input<1>() + at.in[1]);
      if ((index < 0 || index >= integer) && run_.fault.size == 0) run_.fault = {index, integer};
      if (index >= first && index - first < rows.size(slots_)) {
        const Strides row = at.after(static_cast<Offset>(index - first), rows.step);
        if (!on_blocks<false>(row))
          call<Copy<own.loops, own.adds, T>>(slots_, adds_, out_ + row.out, input<0>() + row.in[0]);
      } else if constexpr (!Scatters) {
        fill<own.loops.of_output(), own.adds>(out_ + at.out, T{});
      }
    });
  }

  template <int Level>
  [[gnu::always_inline]] void fold(T* out, const T* in) const {
    if constexpr (Level == own.folds) {
      constexpr bool has_taps = std::max({own.folded[0].taps.size.most, own.folded[1].taps.size.most,
                                          own.folded[2].taps.size.most}) > 1;
      call<Copy<own.loops, own.adds == Adds::never && !has_taps ? Adds::never : Adds::always, T>>(
          slots_, false, out, in);
    } else {
      constexpr Axis taps = own.folded[Level].taps, operand = own.folded[Level].operand,
                     result = own.folded[Level].result;
      constexpr Offset stride = own.folded[Level].stride, dilation = own.folded[Level].dilation;
      const Offset shift = value_of<own.folded[Level].shift>(slots_);
      for (Offset tap = 0; tap < taps.size(slots_); ++tap) {
        for (Offset i = 0; i < operand.size(slots_); ++i) {
          const Offset to = stride * i + dilation * tap + shift;
          if (to >= 0 && to < result.size(slots_))
            fold<Level + 1>(out + to * result.step.out, in + i * operand.step.in[0] + tap * taps.step.in[0]);
        }
      }
    }
  }

  Run& run_;
  Slots slots_;
  bool adds_;
  T* out_;
};

}  // namespace tgraph::detail::fixed
