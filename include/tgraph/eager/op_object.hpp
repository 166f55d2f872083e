// An op that is made once and called many times, on tensors, with no graph to bind.
#pragma once

#include <tgraph/custom/custom_op.hpp>
#include <tgraph/eager/arguments.hpp>
#include <tgraph/eager/call_cache.hpp>
#include <tgraph/record/compiled.hpp>
#include <tgraph/record/kernel_table.hpp>

namespace tgraph {

/// A function from Values to a Value, or a tuple of them, as an op: `Function<std::plus{}>`,
/// `Function<my_function>`, or a lambda with no captures. Its attributes are the Settings that it uses.
template <auto F>
struct Function {};

/// What a call would give.
struct Inference {
  DType dtype = DType::f32;
  /// Of the whole result; -1 where they depend on the data.
  std::vector<Index> sizes;
  Index scratch_bytes = 0;
};

namespace detail {

template <class O>
struct Callee {
  using Of = OpContract<O>;
  static constexpr bool has_output = Of::has_output;
  static constexpr bool kernel_sizes = Of::kernel_sizes;
  /// Whether it takes distributed tensors.
  static constexpr bool distributes =
      has_output && !kernel_sizes && Of::changed == 0 && !Of::inputs.back().is_variadic;
};

template <auto F>
struct Callee<Function<F>> {
  static constexpr bool has_output = true;
  static constexpr bool kernel_sizes = false;
  static constexpr bool distributes = true;
};

template <class O, class... As, std::size_t... I>
constexpr auto check_access(std::index_sequence<I...>) {
  using Of = OpContract<O>;
  constexpr bool writable = ((Arg<As>::is_writable || !Of::template InputAt<I>::info.is_mutable) && ...);
  constexpr bool lists = ((!Arg<As>::is_list || Of::template InputAt<I>::info.is_variadic) && ...);
  constexpr bool local = Callee<O>::distributes || (!Arg<As>::is_distributed && ...);
  static_assert(writable, "tgraph::OpObject: an InOut input is given a const tensor.");
  static_assert(lists, "tgraph::OpObject: only a Variadic input takes a list of tensors.");
  static_assert(local,
                "tgraph::OpObject: an op with an InOut, a Variadic or no plain output takes no DistTensor.");
  return writable && lists && local;
}

/// The outputs of a call that makes its own.
template <class Values, bool Distributed>
struct MadeAll : MadeAll<std::tuple<Values>, Distributed> {};

template <class... Vs, bool Distributed>
struct MadeAll<std::tuple<Vs...>, Distributed> {
  using Values = std::tuple<Vs...>;
  using Each = std::tuple<Made<Vs, Distributed>...>;
  static constexpr bool is_distributed = Distributed;
  static constexpr std::array<const TensorKind*, sizeof...(Vs)> kinds{Made<Vs, Distributed>::kind...};
};

/// All that the types of a call's arguments decide.
template <class O, class... As>
struct TypedCall {
  using Types = CallTypes<O, typename Arg<As>::AsValue...>;
  using Outputs = MadeAll<typename Types::Outputs, (Arg<As>::is_distributed || ...)>;
  static_assert((Types::check() && check_access<O, As...>(std::index_sequence_for<As...>{})) || true);

  static std::unique_ptr<PreparedCall> prepare(const Request& request) {
    return prepare_op({&op_info<DeclaredOp<O>>, O::attributes, dtype_of<typename Types::element>,
                       Outputs::kinds, Callee<O>::kernel_sizes},
                      request);
  }
};

template <auto F, class... Vs>
constexpr auto record_function(Vs... inputs) {
  return F(inputs...);
}

template <auto F, class... As>
struct TypedCall<Function<F>, As...> {
  static constexpr auto model = &record_function<F, typename Arg<As>::AsValue...>;
  using Source = FrozenModel<model, false>;
  static_assert((!Arg<As>::is_list && ...),
                "tgraph::OpObject: only a Variadic input takes a list of tensors.");
  using Outputs = MadeAll<typename Signature<model>::Result,
                          (Arg<As>::is_distributed || ... || (Source::graph.axes.size() > 0))>;

  static std::unique_ptr<PreparedCall> prepare(const Request& request) {
    return prepare_function(graph_of<Source>(), KernelTable<Source>::kernels(), request);
  }
};

template <class Wanted, class Given, bool Writable>
constexpr auto check_output() {
  constexpr bool fits = std::same_as<Wanted, Given> && Writable;
  static_assert(fits,
                "tgraph::OpObject: the output must be writable, with the result's element type and "
                "dimensions in order.");
  return fits;
}

template <class A>
concept NotAttributes = !std::same_as<std::remove_cvref_t<A>, OpAttributes>;

}  // namespace detail

/// `O` is a CustomOp or a Function. Arguments are Tensors, TensorViews or DistTensors; none is copied, or
/// used after the call. The first call with given types, sizes, placements and attributes chooses the
/// kernels, and the last 64 such choices are kept. Threads may share it: their calls take turns, and `infer`
/// waits for none.
template <class O>
class OpObject {
  using Callee = detail::Callee<O>;
  template <class... As>
  using Typed = detail::TypedCall<O, std::remove_reference_t<As>...>;

 public:
  /// It reads the options' sizes, mesh, communicator and threads.
  explicit OpObject(Device device = Device::cpu, const OpAttributes& attributes = {},
                    const Options& options = {})
      : cache_(std::make_unique<detail::CallCache>(device, attributes, options)) {}

  // Attributes before the tensors override the object's, for that call.

  /// Returns a Tensor; a DistTensor if an argument is one, or the op names a mesh; nothing for a NoOutput;
  /// and a tuple for several outputs.
  template <detail::NotAttributes... As>
  auto operator()(As&&... inputs) {
    return make<As...>(nullptr, inputs...);
  }
  template <class... As>
  auto operator()(const OpAttributes& overrides, As&&... inputs) {
    return make<As...>(&overrides, inputs...);
  }

  /// Once warm, it allocates nothing. The result is resharded to the placements of `output`. One that is
  /// SizedByKernel goes to a Tensor, which is resized. Several outputs are given as `std::tie(a, b)`.
  template <detail::NotAttributes Out, class... As>
  void into(Out&& output, As&&... inputs) {
    fill<Out, As...>(nullptr, output, inputs...);
  }
  template <class Out, class... As>
  void into(const OpAttributes& overrides, Out&& output, As&&... inputs) {
    fill<Out, As...>(&overrides, output, inputs...);
  }

  /// Computes nothing, and takes TensorShapes too. For several outputs it returns a std::array.
  template <detail::NotAttributes... As>
  [[nodiscard]] auto infer(As&&... inputs) const {
    return infer(OpAttributes{}, inputs...);
  }
  template <class... As>
  [[nodiscard]] auto infer(const OpAttributes& overrides, As&&... inputs) const {
    const auto call = detail::with_passed(
        [&](auto passed) { return cache().prepare(&Typed<As...>::prepare, &overrides, passed, {}); },
        inputs...);
    constexpr auto& kinds = Typed<As...>::Outputs::kinds;
    std::array<Inference, std::max<std::size_t>(kinds.size(), 1)> all;
    for (Inference& one : all) one.scratch_bytes = call->scratch_bytes;
    for (std::size_t k = 0; const auto& [local, sharding] : call->outputs) {
      const detail::Extents& sizes = sharding == nullptr ? local : sharding->global;
      all[k].dtype = kinds[k]->dtype;
      all[k++].sizes.assign(sizes.begin(), sizes.end());
    }
    if constexpr (kinds.size() > 1) {
      return all;
    } else {
      return all[0];
    }
  }

  /// Drops the kernels' state, which the next call makes anew.
  void reset_state() { cache().reset_state(); }

 private:
  [[nodiscard]] detail::CallCache& cache() const { return detail::present(cache_, "op object"); }

  template <class... As>
  [[gnu::always_inline]] void run(const OpAttributes* overrides, const detail::CallOutputs& to,
                                  const auto&... inputs) {
    static_assert(!(requires { detail::Arg<As>::is_shape; } || ...),
                  "tgraph::OpObject: only infer takes a TensorShape.");
    detail::with_passed(
        [&](auto passed)
            __attribute__((always_inline)) { cache().call(&Typed<As...>::prepare, overrides, passed, to); },
        inputs...);
  }

  template <class... As>
  auto make(const OpAttributes* overrides, const auto&... inputs) {
    using Outputs = typename Typed<As...>::Outputs;
    const auto make_all = [&]<class... Ms>(Ms&... made) {
      const std::array<detail::Destination, sizeof...(Ms)> to{
          detail::Destination{{&Ms::make, &made}, Outputs::is_distributed ? &made.sharding : nullptr}...};
      this->template run<As...>(overrides, {.made = to, .kernel_sizes = Callee::kernel_sizes}, inputs...);
      if constexpr (sizeof...(Ms) == 1) {
        return (std::move(*made.tensor), ...);
      } else if constexpr (sizeof...(Ms) > 1) {
        return std::tuple(std::move(*made.tensor)...);
      }
    };
    typename Outputs::Each each;
    return std::apply(make_all, each);
  }

  template <class Out, class... As>
  void fill(const OpAttributes* overrides, auto& output, const auto&... inputs) {
    using Outputs = typename Typed<As...>::Outputs;
    const auto fill_all = [&]<class... Outs>(Outs&... outputs) {
      constexpr bool suits =
          ((detail::Arg<Outs>::is_writable && !detail::Arg<Outs>::is_list &&
            !requires { detail::Arg<Outs>::is_shape; } &&
            (Callee::distributes || !detail::Arg<Outs>::is_distributed) &&
            (!Callee::kernel_sizes ||
             std::same_as<Outs, typename detail::Made<typename detail::Arg<Outs>::AsValue, false>::Type>)) &&
           ...);
      if constexpr (detail::check_output<typename Outputs::Values,
                                         std::tuple<typename detail::Arg<Outs>::AsValue...>, suits>()) {
        const std::array given{detail::Arg<Outs>::of(outputs)...};
        if constexpr (Callee::kernel_sizes) {
          const std::array to{detail::Destination{
              {&detail::Made<typename detail::Arg<Outs>::AsValue, false>::resize, &outputs}}...};
          this->template run<As...>(overrides, {given, to, true}, inputs...);
        } else {
          this->template run<As...>(overrides, {given}, inputs...);
        }
      }
    };
    if constexpr (detail::is_tuple<std::remove_cvref_t<Out>>) {
      std::apply(fill_all, output);
    } else {
      fill_all(output);
    }
  }

  std::unique_ptr<detail::CallCache> cache_;
};

}  // namespace tgraph

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/eager/graph_call.hpp>
#endif
