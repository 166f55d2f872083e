// A custom op as a node. Its declarations give it an index rule, so every pass treats it as any other.
#pragma once

#include <tgraph/custom/op_contract.hpp>
#include <tgraph/ops/scan.hpp>

namespace tgraph {
namespace detail {

template <class... Ds>
constexpr bool has_key([[maybe_unused]] std::uint64_t key, std::type_identity<std::tuple<Ds...>> /*dims*/) {
  return ((key == Ds::spec.key) || ...);
}

/// Asks the op for the gradients of its inputs. Those that it leaves out are zero.
template <class O, class... Vs, int... I>
constexpr Operands custom_gradients(const JointBackward& b, std::integer_sequence<int, I...>) {
  using Result = typename CallTypes<O, Vs...>::Result;
  if constexpr (requires { O::gradient(O::attributes, Result{}, Result{}, Vs{}...); }) {
    Context& context = *b.call.context;
    OpAttributes attributes;
    int entry = b.call.node().index();
    for (const std::string_view name : OpContract<O>::attributes) {
      const SettingRecord setting = context.graph.settings[context.graph.attributes[entry++]];
      attributes = attributes.with(name, Setting{setting.name, setting.given});
    }
    ++context.calls;  // the new nodes keep the line of the call that they are the gradient of
    const Result results = with_refs(Result{}, [&](Ref /*empty*/, std::size_t k) {
      return is_call(b.call.node()) ? context[result_of(context.graph, b.call.id, static_cast<int>(k))]
                                    : b.call;
    });
    const Result grads = with_refs(results, [&](Ref result, std::size_t k) {
      const Id grad = b.grads[static_cast<int>(k)];
      return grad == none ? zeros_like(result) : context[grad];
    });
    Operands found;
    for (const Ref grad : refs_of(O::gradient(attributes, grads, results, Access::wrap<Vs>(b.in(I))...)))
      found.push_back(grad.id);
    --context.calls;
    return found;
  } else {
    fail("tgraph: the op ", O::name,
         " has no gradient. Give it one, or pass its inputs through stop_gradient.");
  }
}

/// It is `Numbered` as the first of its entries in the graph's `attributes`.
template <class O, class... Vs>
struct CustomNode : Op {
  static constexpr std::string_view name = O::name;
  static constexpr int results = OpContract<O>::outputs.size();
  static constexpr Linear linear = O::linear;
  static_assert(results == 1 || linear == Linear::no,
                "tgraph: an op with several results cannot be `linear`.");
  static constexpr bool is_custom = true;
  static constexpr const CustomInfo* custom = &OpContract<O>::info;

  static constexpr bool is_whole(const Graph& graph, Id dim) {
    return has_key(graph.dims[graph.named(dim)].key, std::type_identity<typename O::whole>{});
  }

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    for (Factor& factor : rule.factors) {
      if (is_whole(graph, factor.dim)) factor.use = Use::whole;
    }
    return rule;
  }

  static constexpr ValueType result_type(Graph& graph, const NodeRecord& /*call*/, int number) {
    InlineVector<ValueType, max_results> types;
    transformed(typename CallTypes<O, Vs...>::Result{}, [&]<class V>(V /*value*/) {
      types.push_back({dtype_of<typename V::element_type>, V::dims::shape(graph)});
      return 0;
    });
    return types[number];
  }

  static constexpr Operands gradients(const JointBackward& b) {
    return custom_gradients<O, Vs...>(b, std::make_integer_sequence<int, sizeof...(Vs)>{});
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
    using Node = CustomNode<O, Vs...>;
    constexpr DType dtype = dtype_of<typename Types::element>;
    if constexpr (Node::results == 1) {
      return Access::wrap<typename Types::Result>(refs[0].context->template emit<Node>(
          dtype, Types::Result::dims::shape(graph), {ref_of(inputs).id...}, Numbered{first}));
    } else {
      Shape split;
      const auto add = [&](const Shape& shape) {
        for (const Id dim : shape) {
          if (!Node::is_whole(graph, dim) && !split.contains(dim)) split.push_back(dim);
        }
      };
      for (const Ref input : refs) add(input.shape());
      for (int k = 0; k < Node::results; ++k) add(Node::result_type(graph, {}, k).shape);
      const Operands results =
          emit_call<Node>(*refs[0].context, dtype, split, {ref_of(inputs).id...}, Numbered{first});
      return with_refs(typename Types::Result{}, [&](Ref /*empty*/, std::size_t k) {
        return Ref{refs[0].context, results[static_cast<int>(k)]};
      });
    }
  } else {
    return transformed(typename Types::Result{}, [&]<class V>(V /*value*/) {
      return stand_in<typename V::element_type, typename V::dims>(refs[0]);
    });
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
