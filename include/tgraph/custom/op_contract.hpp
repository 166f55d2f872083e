// What the type of a custom op declares, and the records that are made from it. docs/ops.md has the recipe.
#pragma once

#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>
#include <tgraph/custom/kernel_state.hpp>
#include <tgraph/graph/operators.hpp>

namespace tgraph {

/// An input, with the dimensions that its kernel works on. It may have others, over which the op is batched.
template <detail::Name N, Dimension... Ds>
struct In {
  using dims = detail::Dims<Ds...>;
  static constexpr detail::InputInfo info{N.view(), {Ds::spec...}};
};

/// An input that the kernel may change. In a model, the call returns its new value.
template <detail::Name N, Dimension... Ds>
struct InOut : In<N, Ds...> {
  static constexpr detail::InputInfo info{N.view(), {Ds::spec...}, true};
};

/// One or more tensors. It comes last.
template <detail::Name N, Dimension... Ds>
struct Variadic : In<N, Ds...> {
  static constexpr detail::InputInfo info{N.view(), {Ds::spec...}, false, true};
};

/// The result has these, and the inputs' undeclared dimensions. A declared one that it lacks is summed over.
template <Dimension... Ds>
struct Out {
  using dims = detail::Dims<Ds...>;
  template <class Element>
  using element = Element;
  static constexpr detail::OutputInfo info{"", {Ds::spec...}};
};

/// One of several results, which an op lists in a std::tuple.
template <detail::Name N, Dimension... Ds>
struct NamedOut : Out<Ds...> {
  static constexpr detail::OutputInfo info{N.view(), {Ds::spec...}};
};

/// The same, with an element type of its own.
template <Element T, detail::Name N, Dimension... Ds>
struct TypedOut : NamedOut<N, Ds...> {
  template <class Element>
  using element = T;
};

/// A result with exactly these dimensions, whose sizes depend on the data.
template <Dimension... Ds>
struct SizedByKernel : Out<Ds...> {};

/// For an op that only changes its `InOut` inputs.
struct NoOutput : Out<> {};

/// In which inputs a sum passes through an op: `no`, the `first`, `each` alone, or `all` together.
using Linear = detail::Linear;

/// Numbers by name: `{{"base", 10000}, {"scale", setting}}`. A Setting gets its value at bind.
class OpAttributes {
 public:
  struct Entry {
    constexpr Entry() = default;
    constexpr Entry(std::string_view key, Scalar auto number)
        : name(key), value(detail::as_setting(number)) {}
    std::string_view name = "";
    Setting value = {"", 0};
  };

  constexpr OpAttributes() = default;
  constexpr OpAttributes(std::initializer_list<Entry> entries) {
    for (const Entry& entry : entries) set(entry);
  }

  [[nodiscard]] constexpr double operator[](std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.name == name && entry.value.name.empty()) return entry.value.value;
    }
    detail::fail("tgraph::OpAttributes: there is no '", name,
                 "', or it is a Setting, whose value comes at bind.");
  }

  [[nodiscard]] constexpr OpAttributes with(std::string_view name, Scalar auto number) const {
    OpAttributes changed = *this;
    changed.set({name, number});
    return changed;
  }

  [[nodiscard]] constexpr const Entry* begin() const { return entries_.begin(); }
  [[nodiscard]] constexpr const Entry* end() const { return entries_.end(); }

 private:
  constexpr void set(const Entry& given) {
    for (Entry& entry : entries_) {
      if (entry.name == given.name) return static_cast<void>(entry = given);
    }
    if (entries_.size() == detail::max_attributes) detail::fail("tgraph::OpAttributes: an op has at most 8.");
    entries_.push_back(given);
  }

  detail::InlineVector<Entry, detail::max_attributes> entries_;
};

/// The defaults. An op derives from this, and adds a `name`, its `inputs` as a std::tuple of `In`s, its
/// `output`, its `kernels` as a `boost::hana::tuple_t`, and perhaps a `gradient`.
struct CustomOp {
  /// A std::tuple of the declared dimensions that the kernel needs all of. No chunk or shard splits them.
  using whole = std::tuple<>;
  /// The result's element type, from that of the first input.
  template <class T>
  using element = T;
  static constexpr Linear linear = Linear::no;
  /// All that it has, with their defaults.
  static constexpr OpAttributes attributes = {};
};

/// The defaults of a kernel for calls whose first input holds `T`. It adds `run(call)`, or a `State` that is
/// made from a `StateSource&` and `run(call, state)`, and perhaps `refuses(call)` and `scratch_bytes(call)`.
template <Element T>
struct OpKernel {
  using element_type = T;
  static constexpr std::string_view name = "kernel";
  static constexpr Device device = Device::cpu;
  static constexpr int priority = 0;
  /// Whether the output may be the very memory of an input.
  static constexpr bool in_place = false;
};

namespace detail {

template <class K>
concept HasPredicate = requires(const KernelCall& call) { K::refuses(call); };

template <class O, class K>
constexpr Kernel custom_kernel() {
  using T = typename K::element_type;
  Kernel kernel{.key = {key_of(O::name), dtype_of<typename O::template element<T>>, dtype_of<T>},
                .name = K::name,
                .device = K::device,
                .priority = K::priority,
                .in_place = K::in_place};
  if constexpr (requires { typename K::State; }) {
    using State = typename K::State;
    kernel.run = [](const Call& call) { K::run(KernelCall(call), *static_cast<State*>(call.state)); };
    kernel.make_state = [](StateSource& source) -> std::shared_ptr<void> {
      return std::make_shared<State>(source);
    };
    kernel.changes_state = !requires(const KernelCall& call, const State& state) { K::run(call, state); };
  } else {
    kernel.run = [](const Call& call) { K::run(KernelCall(call)); };
  }
  if constexpr (HasPredicate<K>)
    kernel.refuses = [](const Call& call) -> std::string_view { return K::refuses(KernelCall(call)); };
  if constexpr (requires(const KernelCall& call) { K::scratch_bytes(call); })
    kernel.scratch = [](const Call& call, int workers) -> Index {
      return K::scratch_bytes(KernelCall(call, workers));
    };
  return kernel;
}

template <class Output>
struct OutputsOf : std::type_identity<std::tuple<Output>> {};
template <class... Outs>
struct OutputsOf<std::tuple<Outs...>> : std::type_identity<std::tuple<Outs...>> {
  static_assert(sizeof...(Outs) >= 2 && (!Outs::info.name.empty() && ...),
                "tgraph: a tuple of results has two or more, and each is a NamedOut or a TypedOut.");
};

template <class O, class Inputs = typename O::inputs,
          class Outputs = typename OutputsOf<typename O::output>::type,
          class Kernels = std::remove_const_t<decltype(O::kernels)>>
struct OpContract;

template <class O, class... Ins, class... Outs, class... Ks>
struct OpContract<O, std::tuple<Ins...>, std::tuple<Outs...>, boost::hana::tuple<Ks...>> {
  static constexpr std::array<InputInfo, sizeof...(Ins)> inputs{Ins::info...};
  static constexpr std::array<OutputInfo, sizeof...(Outs)> outputs{Outs::info...};
  static constexpr std::array<Kernel, sizeof...(Ks)> kernels{custom_kernel<O, typename Ks::type>()...};
  static constexpr auto attributes = [] {
    InlineVector<std::string_view, max_attributes> names;
    for (const auto& entry : O::attributes) names.push_back(entry.name);
    return names;
  }();
  static constexpr auto whole = []<class... Ds>(std::type_identity<std::tuple<Ds...>>) {
    return std::array<std::uint64_t, sizeof...(Ds)>{Ds::spec.key...};
  }(std::type_identity<typename O::whole>{});
  static constexpr CustomInfo info = [] {
    CustomInfo made{O::name, inputs, outputs, {attributes.begin(), attributes.end()}, whole};
    if constexpr (requires { O::pointwise_functions; }) {
      made.is_pointwise = true;
      made.pointwise = &O::pointwise_functions;
    }
    return made;
  }();

  static constexpr bool has_output = !std::same_as<typename O::output, NoOutput>;
  static constexpr bool kernel_sizes = []<class... Ds>(Dims<Ds...>) {
    return std::same_as<typename O::output, SizedByKernel<Ds...>>;
  }(typename std::tuple_element_t<0, std::tuple<Outs...>>::dims{});
  static constexpr int changed = (0 + ... + int{Ins::info.is_mutable});
  /// The changed inputs, then the outputs.
  static constexpr int results = changed + (has_output ? int{sizeof...(Outs)} : 0);

  using Declared =
      decltype((std::conditional_t<kernel_sizes, Dims<>, decltype((typename Outs::dims{} + ...))>{} + ... +
                typename Ins::dims{}));

  template <std::size_t Argument>
  using InputAt = std::tuple_element_t<std::min(Argument, sizeof...(Ins) - 1), std::tuple<Ins...>>;

  template <class T>
  static constexpr bool takes = (std::same_as<typename Ks::type::element_type, T> || ...);

  /// Whether two kernels for `T` have no predicate, and one device and priority.
  template <class T>
  static constexpr bool ties = [] {
    constexpr bool plain[] = {
        (std::same_as<typename Ks::type::element_type, T> && !HasPredicate<typename Ks::type>)...};
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (plain[i] && plain[j] && kernels[i].device == kernels[j].device &&
            kernels[i].priority == kernels[j].priority)
          return true;
      }
    }
    return false;
  }();
};

template <class O, class T, class... Kernels>
constexpr auto check_kernels(boost::hana::tuple<Kernels...> /*candidates*/) {
  constexpr bool any = OpContract<O>::template takes<T>;
  constexpr bool ties = OpContract<O>::template ties<T>;
  static_assert(any, "tgraph: none of this op's kernels takes this element type.");
  static_assert(!ties,
                "tgraph: two of this op's kernels fit every call alike. Give one a priority or `refuses`.");
  return any && !ties;
}

template <class O, std::size_t Given>
constexpr auto check_input_count() {
  constexpr auto& inputs = OpContract<O>::inputs;
  constexpr bool fits = Given == inputs.size() || (Given > inputs.size() && inputs.back().is_variadic);
  static_assert(fits, "tgraph: the op declares another number of inputs.");
  return fits;
}

template <class O, class Input, class Operand>
constexpr auto check_declared_dims() {
  using Rest = Without<Operand, typename Input::dims>;
  constexpr bool fits = Input::dims::template inside<Operand> &&
                        std::same_as<Without<Rest, typename OpContract<O>::Declared>, Rest>;
  static_assert(
      fits,
      "tgraph: an input needs the dimensions declared for it, and none that are declared only elsewhere.");
  return fits;
}

/// The types of a call whose inputs are like the Values `First` and `Others`. Clang forms the result of
/// `call` before it checks that overload's constraints, so they are here too.
template <class O, AnyValue First, AnyValue... Others>
struct CallTypes {
  using Of = OpContract<O>;
  using T = typename First::element_type;

  template <class Known, class Next, class... Rest>
  static auto batch(Known /*known*/, Next /*next*/, Rest... rest) {
    using More = decltype(Known{} + Without<Without<Next, typename Of::Declared>, Known>{});
    if constexpr (sizeof...(Rest) == 0) {
      return More{};
    } else {
      return batch(More{}, rest...);
    }
  }

  using Batch = decltype(batch(Dims<>{}, typename First::dims{}, typename Others::dims{}...));
  using element = typename O::template element<T>;

  template <class Output>
  struct ValueFor {
    using Plain = decltype(std::conditional_t<Of::kernel_sizes, Dims<>, Batch>{} + typename Output::dims{});
    // A result with the first input's dimensions has them in its order.
    using dims = std::conditional_t<!Of::kernel_sizes && Plain::template inside<typename First::dims> &&
                                        First::dims::template inside<Plain>,
                                    typename First::dims, Plain>;
    using type = typename dims::template ValueOf<typename Output::template element<element>>;
  };
  template <class... Outs>
  struct ValueFor<std::tuple<Outs...>> : std::type_identity<std::tuple<typename ValueFor<Outs>::type...>> {};

  template <class... Vs>
  static auto listed(std::tuple<Vs...> /*several*/) -> std::tuple<Vs...>;
  template <AnyValue V>
  static auto listed(V /*one*/) -> std::tuple<V>;

  /// A tuple of Values.
  using Outputs =
      std::conditional_t<Of::has_output, decltype(listed(typename ValueFor<typename O::output>::type{})),
                         std::tuple<>>;

  template <std::size_t... I, class... Vs>
  static auto with_changed(std::index_sequence<I...> /*all*/, Vs... /*inputs*/) -> decltype(std::tuple_cat(
      std::conditional_t<Of::template InputAt<I>::info.is_mutable, std::tuple<Vs>, std::tuple<>>{}...,
      Outputs{}));

  template <class V>
  static auto unlisted(std::tuple<V> /*one*/) -> V;
  template <class Several>
  static auto unlisted(Several /*several*/) -> Several;

  /// What a call in a model returns: a Value, or a tuple of them.
  using Result =
      decltype(unlisted(with_changed(std::index_sequence_for<First, Others...>{}, First{}, Others{}...)));

  static constexpr auto check() {
    if constexpr (!check_input_count<O, 1 + sizeof...(Others)>()) {
      return false;
    } else {
      return []<std::size_t... I>(std::index_sequence<I...>) {
        return check_declared_dims<O, typename Of::template InputAt<0>, typename First::dims>() &&
               (check_declared_dims<O, typename Of::template InputAt<I + 1>, typename Others::dims>() &&
                ...) &&
               check_kernels<O, T>(O::kernels);
      }(std::index_sequence_for<Others...>{});
    }
  }
};

/// The op's defaults, with `given` over them.
template <class O>
constexpr OpAttributes attributes_of(const OpAttributes& given) {
  OpAttributes all = O::attributes;
  for (const auto& entry : given) {
    if (!OpContract<O>::attributes.contains(entry.name))
      fail("tgraph: the op ", O::name, " has no attribute '", entry.name, "'.");
    all = all.with(entry.name, entry.value);
  }
  return all;
}

}  // namespace detail
}  // namespace tgraph
