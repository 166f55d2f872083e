// A custom op as a node. Its declarations give it an index rule, so every pass treats it as any other.
#pragma once

#include <tgraph/custom/op_contract.hpp>
#include <tgraph/ops/scan.hpp>

namespace tgraph {
namespace detail {

/// Each piece of a dimension that a changed input lacks would change all of that input, so it is whole too.
constexpr bool is_whole(const Graph& graph, const CustomInfo& op, const Operands& in, Id dim) {
  for (const std::uint64_t key : op.whole) {
    if (key == graph.dims[graph.named(dim)].key) return true;
  }
  for (int i = 0; i < in.size(); ++i) {
    if (op.input_at(static_cast<std::size_t>(i)).is_mutable && !graph[in[i]].shape.contains(dim)) return true;
  }
  return false;
}

/// All that needs no types of a call's tensors. It is `Numbered` as the first of its entries in the graph's
/// `attributes`.
template <class O>
struct DeclaredOp : Op {
  using Of = OpContract<O>;
  static constexpr std::string_view name = O::name;
  static constexpr Behaviour does = overwriting;
  static constexpr int results = Of::results;
  static constexpr bool is_call = results != 1 || Of::changed > 0;
  static constexpr Linear linear = is_call ? Linear::no : O::linear;
  static_assert(Of::outputs.size() == 1 || O::linear == Linear::no,
                "tgraph: an op with several results cannot be `linear`.");
  static constexpr bool is_named = true;
  static constexpr const CustomInfo* custom = &Of::info;
  static constexpr Kernels kernels() { return Of::kernels; }

  static constexpr int updated(int result) {
    for (int i = 0; Of::changed > 0 && i < std::ssize(Of::inputs); ++i) {
      if (Of::inputs[static_cast<std::size_t>(i)].is_mutable && result-- == 0) return i;
    }
    return none;
  }

  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    for (Factor& factor : rule.factors) {
      if (is_whole(graph, Of::info, node.in, factor.dim)) factor.use = Use::whole;
    }
    return rule;
  }
};

/// Adds a node of a declared op, whose results have these types, and returns those.
constexpr Operands add_declared(Graph& graph, NodeRecord node, const Table<ValueType>& types) {
  if (!is_call(node)) {
    node.shape = types[0].shape;
    return {graph.nodes.add(node)};
  }
  const auto may_split = [&](const Shape& shape) {
    for (const Id dim : shape) {
      if (!is_whole(graph, *node.op->custom, node.in, dim) && !node.shape.contains(dim))
        node.shape.push_back(dim);
    }
  };
  for (const Id operand : node.in) may_split(graph[operand].shape);
  for (const ValueType& type : types) may_split(type.shape);
  const Id call = graph.nodes.add(node);
  Operands results;
  for (int k = 0; k < types.size(); ++k) results.push_back(add_result(graph, call, k, types[k]));
  return results;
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

template <class O, class... Vs>
struct CustomNode : DeclaredOp<O> {
  static constexpr Table<ValueType> result_types(Graph& graph) {
    Table<ValueType> types;
    transformed(typename CallTypes<O, Vs...>::Result{}, [&]<class V>(V /*value*/) {
      return types.add({dtype_of<typename V::element_type>, V::dims::shape(graph)});
    });
    return types;
  }

  static constexpr ValueType result_type(Graph& graph, const NodeRecord& /*call*/, int number) {
    return result_types(graph)[number];
  }

  static constexpr Operands gradients(const JointBackward& b) {
    return custom_gradients<O, Vs...>(b, std::make_integer_sequence<int, sizeof...(Vs)>{});
  }
};

template <class O>
constexpr auto check_is_node() {
  constexpr bool has_value = OpContract<O>::results > 0 && !OpContract<O>::kernel_sizes;
  static_assert(has_value,
                "tgraph::call: in a model, an op needs a result whose size does not depend on the data. Use "
                "an OpObject.");
  return has_value;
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
    Context& context = *refs[0].context;
    NodeRecord node{&op_info<Node>,
                    dtype_of<typename Types::element>,
                    {},
                    {ref_of(inputs).id...},
                    Numbered{first},
                    context.scope,
                    context.site};
    const Id id = graph.size();
    const Operands results = add_declared(graph, node, Node::result_types(graph));
    if (context.eager) context.compute(context, id);
    return with_refs(typename Types::Result{},
                     [&](Ref /*empty*/, std::size_t k) { return context[results[static_cast<int>(k)]]; });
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

/// For any number of inputs: `call<O>(std::tuple{a, b, c, d})`.
template <std::derived_from<CustomOp> O, AnyValue... Vs>
constexpr typename detail::CallTypes<O, Vs...>::Result call(const std::tuple<Vs...>& inputs,
                                                            const OpAttributes& attributes = {},
                                                            detail::Where where = detail::Where::current()) {
  return std::apply([&](Vs... each) { return detail::emit_custom<O>(attributes, where, each...); }, inputs);
}

}  // namespace tgraph
