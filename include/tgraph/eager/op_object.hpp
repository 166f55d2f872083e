// An op that is made once and called many times, on tensors, with no graph to bind.
#pragma once

#include <tgraph/custom/custom_op.hpp>
#include <tgraph/eager/arguments.hpp>
#include <tgraph/eager/call_cache.hpp>
#include <tgraph/record/compiled.hpp>
#include <tgraph/record/kernel_table.hpp>

namespace tgraph {

/// A function from Values to a Value as an op: `Function<std::plus{}>`, `Function<my_function>`, or a lambda
/// with no captures. Its attributes are the Settings that it uses.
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
  template <class... Vs>
  static constexpr typename CallTypes<O, Vs...>::Result record(Vs... inputs) {
    OpAttributes named;
    for (const auto& entry : O::attributes)
      named = named.with(entry.name, Setting{entry.name, entry.value.value});
    return emit_custom<O>(named, Where::current(), inputs...);
  }
  static constexpr bool is_graph = OpContract<O>::is_node;
  static constexpr bool has_output = OpContract<O>::has_output;
  static constexpr bool kernel_sizes = OpContract<O>::kernel_sizes;
};

template <auto F>
struct Callee<Function<F>> {
  template <class... Vs>
  static constexpr auto record(Vs... inputs) {
    return F(inputs...);
  }
  static constexpr bool is_graph = true;
  static constexpr bool has_output = true;
  static constexpr bool kernel_sizes = false;
};

template <class O, class... As, std::size_t... I>
constexpr auto check_access(std::index_sequence<I...>) {
  using Of = OpContract<O>;
  constexpr bool writable = ((Arg<As>::is_writable || !Of::template InputAt<I>::info.is_mutable) && ...);
  constexpr bool lists = ((!Arg<As>::is_list || Of::template InputAt<I>::info.is_variadic) && ...);
  constexpr bool local = (!Arg<As>::is_distributed && ...);
  static_assert(writable, "tgraph::OpObject: an InOut input is given a const tensor.");
  static_assert(lists, "tgraph::OpObject: only a Variadic input takes a list of tensors.");
  static_assert(local, "tgraph::OpObject: this op cannot be in a model, so it takes no DistTensor.");
  return writable && lists && local;
}

/// All that the types of a call's arguments decide.
template <class O, bool IsGraph, class... As>
struct TypedCall {
  static constexpr auto model = &Callee<O>::template record<typename Arg<As>::AsValue...>;
  using Result = typename Signature<model>::Result;
  using Source = FrozenModel<model, false>;
  static_assert(AnyValue<Result>, "tgraph::OpObject: the function must return one Value.");
  static_assert((!Arg<As>::is_list && ...),
                "tgraph::OpObject: only a Variadic input takes a list of tensors.");
  using Output = Made<Result, (Arg<As>::is_distributed || ... || (Source::graph.axes.size() > 0))>;

  static std::unique_ptr<PreparedCall> prepare(const Request& request) {
    return prepare_graph_call(Source::graph.thaw(), KernelTable<Source>::kernels(), request);
  }
};

template <class O, class... As>
struct TypedCall<O, false, As...> {
  using Types = CallTypes<O, typename Arg<As>::AsValue...>;
  using Result = typename Types::Result;
  using Output = Made<Result, false>;
  static_assert((Types::check() && check_access<O, As...>(std::index_sequence_for<As...>{})) || true);

  static std::unique_ptr<PreparedCall> prepare(const Request& request) {
    OpAttributes given;
    for (const auto& [name, value] : request.attributes) given = given.with(name, value);
    SettingValues all;
    for (const auto& entry : attributes_of<O>(given)) all[std::string(entry.name)] = entry.value.value;
    return prepare_direct_call(
        OpContract<O>::info, Output::kind->dtype, Callee<O>::has_output ? Output::kind : nullptr,
        Callee<O>::kernel_sizes,
        Request{request.options, request.setting, all, request.inputs, request.output});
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
  using Typed = detail::TypedCall<O, Callee::is_graph, std::remove_reference_t<As>...>;

 public:
  /// It reads the options' sizes, mesh, communicator and threads.
  explicit OpObject(Device device = Device::cpu, const OpAttributes& attributes = {},
                    const Options& options = {})
      : cache_(std::make_unique<detail::CallCache>(device, attributes, options)) {}

  // Attributes before the tensors override the object's, for that call.

  /// Returns a Tensor; a DistTensor if an argument is one, or the op names a mesh; nothing for a NoOutput.
  template <detail::NotAttributes... As>
  auto operator()(As&&... inputs) {
    return make<As...>(nullptr, inputs...);
  }
  template <class... As>
  auto operator()(const OpAttributes& overrides, As&&... inputs) {
    return make<As...>(&overrides, inputs...);
  }

  /// Once warm, it allocates nothing. The result is resharded to the placements of `output`. One that is
  /// SizedByKernel goes to a Tensor, which is resized.
  template <detail::NotAttributes Out, class... As>
  void into(Out&& output, As&&... inputs) {
    fill<Out, As...>(nullptr, output, inputs...);
  }
  template <class Out, class... As>
  void into(const OpAttributes& overrides, Out&& output, As&&... inputs) {
    fill<Out, As...>(&overrides, output, inputs...);
  }

  /// Computes nothing, and takes TensorShapes too.
  template <detail::NotAttributes... As>
  [[nodiscard]] Inference infer(As&&... inputs) const {
    return infer(OpAttributes{}, inputs...);
  }
  template <class... As>
  [[nodiscard]] Inference infer(const OpAttributes& overrides, As&&... inputs) const {
    const auto call = detail::with_passed(
        [&](auto passed) { return cache().prepare(&Typed<As...>::prepare, &overrides, passed, nullptr); },
        inputs...);
    const detail::Extents& sizes = call->sharding == nullptr ? call->sizes : call->sharding->global;
    return {Typed<As...>::Output::kind->dtype, {sizes.begin(), sizes.end()}, call->scratch_bytes};
  }

  /// Drops the kernels' state, which the next call makes anew.
  void reset_state() { cache().reset_state(); }

 private:
  [[nodiscard]] detail::CallCache& cache() const { return detail::present(cache_, "op object"); }

  template <class... As>
  void run(const OpAttributes* overrides, const detail::Destination& to, const auto&... inputs) {
    static_assert(!(requires { detail::Arg<As>::is_shape; } || ...),
                  "tgraph::OpObject: only infer takes a TensorShape.");
    detail::with_passed([&](auto passed) { cache().call(&Typed<As...>::prepare, overrides, passed, to); },
                        inputs...);
  }

  template <class... As>
  auto make(const OpAttributes* overrides, const auto&... inputs) {
    if constexpr (Callee::has_output) {
      using Output = typename Typed<As...>::Output;
      constexpr bool is_distributed = detail::Arg<typename Output::Type>::is_distributed;
      Output made;
      run<As...>(
          overrides,
          {nullptr, {&Output::make, &made}, is_distributed ? &made.sharding : nullptr, Callee::kernel_sizes},
          inputs...);
      return std::move(*made.tensor);
    } else {
      run<As...>(overrides, {}, inputs...);
    }
  }

  template <class Out, class... As>
  void fill(const OpAttributes* overrides, auto& output, const auto&... inputs) {
    using Given = detail::Arg<Out>;
    using Output = typename Typed<As...>::Output;
    constexpr bool suits =
        Callee::has_output && Given::is_writable && !Given::is_list && !requires { Given::is_shape; } &&
        (Callee::is_graph || !Given::is_distributed) &&
        (!Callee::kernel_sizes || std::same_as<std::remove_reference_t<Out>, typename Output::Type>);
    if constexpr (detail::check_output<typename Typed<As...>::Result, typename Given::AsValue, suits>()) {
      const detail::Passed given = Given::of(output);
      detail::Destination to{.given = &given, .kernel_sizes = Callee::kernel_sizes};
      if constexpr (Callee::kernel_sizes) to.allocator = {&Output::resize, &output};
      run<As...>(overrides, to, inputs...);
    }
  }

  std::unique_ptr<detail::CallCache> cache_;
};

}  // namespace tgraph

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/eager/graph_call.hpp>
#endif
