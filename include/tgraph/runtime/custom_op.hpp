// A custom op as a node. Its declarations give it an index rule, so every pass treats it as any other.
#pragma once

#include <tgraph/ops/loop.hpp>
#include <tgraph/runtime/op_contract.hpp>

namespace tgraph {
namespace detail {

template <class... Ds>
constexpr bool has_key([[maybe_unused]] std::uint64_t key, std::type_identity<std::tuple<Ds...>> /*dims*/) {
  return ((key == Ds::spec.key) || ...);
}

/// Asks the op for the gradients of all its inputs, and picks one. Those that it leaves out are zero.
template <class O, class... Vs, int... I>
constexpr Ref custom_gradient(const Backward& b, std::integer_sequence<int, I...>) {
  using Result = typename CallTypes<O, Vs...>::Result;
  if constexpr (requires { O::gradient(O::attributes, Result{}, Result{}, Vs{}...); }) {
    Context& context = *b.out.context;
    OpAttributes attributes;
    int entry = b.attrs().index;
    for (const std::string_view name : OpContract<O>::attributes) {
      const SettingRecord setting = context.graph.settings[context.graph.attributes[entry++]];
      attributes = attributes.with(name, Setting{setting.name, setting.given});
    }
    ++context.calls;  // the new nodes keep the line of the call that they are the gradient of
    const auto gradients = refs_of(O::gradient(attributes, Access::wrap<Result>(b.grad),
                                               Access::wrap<Result>(b.out), Access::wrap<Vs>(b.in(I))...));
    --context.calls;
    return b.operand < std::ssize(gradients) ? gradients[static_cast<std::size_t>(b.operand)] : Ref{};
  } else {
    fail("tgraph: the op ", O::name,
         " has no gradient. Give it one, or pass its inputs through stop_gradient.");
  }
}

/// `attrs.index` is the first of its entries in the graph's `attributes`.
template <class O, class... Vs>
struct CustomNode : Op {
  static constexpr std::string_view name = O::name;
  static constexpr Linear linear = O::linear;
  static constexpr bool is_custom = true;
  static constexpr const CustomInfo* custom = &OpContract<O>::info;

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    for (Factor& factor : rule.factors) {
      if (has_key(graph.dims[graph.named(factor.dim)].key, std::type_identity<typename O::whole>{}))
        factor.use = Use::whole;
    }
    return rule;
  }

  static constexpr Ref gradient(const Backward& b) {
    return custom_gradient<O, Vs...>(b, std::make_integer_sequence<int, sizeof...(Vs)>{});
  }
};

template <class O>
constexpr auto check_is_node() {
  static_assert(OpContract<O>::is_node,
                "tgraph::call: in a model, an op has one to three plain inputs and an Out. Use an OpObject.");
  return OpContract<O>::is_node;
}

template <class O, class... Vs>
constexpr typename CallTypes<O, Vs...>::Result emit_custom(const OpAttributes& given, Where where,
                                                           Vs... inputs) {
  using Types = CallTypes<O, Vs...>;
  const Ref refs[] = {ref_of(inputs)...};
  const CallSite site(refs[0], where);
  if constexpr (check_is_node<O>() && Types::check()) {
    Graph& graph = refs[0].context->graph;
    (context_of(refs[0], ref_of(inputs)), ...);
    const int first = graph.attributes.size();
    for (const auto& entry : attributes_of<O>(given)) graph.attributes.add(setting_index(graph, entry.value));
    return Access::wrap<typename Types::Result>(refs[0].context->template emit<CustomNode<O, Vs...>>(
        dtype_of<typename Types::element>, Types::dims::shape(graph), {ref_of(inputs).id...},
        {.index = first}));
  } else {
    return stand_in<typename Types::element, typename Types::dims>(refs[0]);
  }
}

}  // namespace detail

/// Applies a custom op in a model, compiled or eager. Attributes that are not given have the op's defaults.
template <std::derived_from<CustomOp> O, AnyValue A>
constexpr typename detail::CallTypes<O, A>::Result call(A a, const OpAttributes& attributes = {},
                                                        detail::Where where = detail::Where::current()) {
  return detail::emit_custom<O>(attributes, where, a);
}

template <std::derived_from<CustomOp> O, AnyValue A, AnyValue B>
constexpr typename detail::CallTypes<O, A, B>::Result call(A a, B b, const OpAttributes& attributes = {},
                                                           detail::Where where = detail::Where::current()) {
  return detail::emit_custom<O>(attributes, where, a, b);
}

template <std::derived_from<CustomOp> O, AnyValue A, AnyValue B, AnyValue C>
constexpr typename detail::CallTypes<O, A, B, C>::Result call(
    A a, B b, C c, const OpAttributes& attributes = {}, detail::Where where = detail::Where::current()) {
  return detail::emit_custom<O>(attributes, where, a, b, c);
}

}  // namespace tgraph
