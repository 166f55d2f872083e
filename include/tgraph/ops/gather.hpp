// Look-up by index, and its gradient. Gather is a contraction with a one-hot tensor: the indexed factor is
// reduced by a sum, in which the pieces that lack an index give zero.
#pragma once

#include <tgraph/ops/reshape.hpp>

namespace tgraph {
namespace detail {

/// Operands align by name, but for the indexed dimension of `tensor`, whose name the indices may have too.
constexpr Rule indexed_rule(const Graph& graph, const NodeRecord& node, int tensor) {
  const int position = node.at.position;
  Rule rule = rule_by_name(graph, node, tensor, position);
  rule.indexed =
      rule.add(tensor == the_result ? Factor{node.shape[position], Use::pass}
                                    : Factor{graph[node.in[tensor]].shape[position], Use::reduced});
  rule.place(rule.indexed, tensor, position);
  return rule;
}

struct Gather : Op {
  static constexpr std::string_view name = "gather";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::first;
  static constexpr Work work = Work::lookup;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return indexed_rule(graph, node, 0);
  }
  static constexpr Ref gradient(const Backward& b);
};

struct Scatter : Op {
  static constexpr std::string_view name = "scatter";
  static constexpr Linear linear = Linear::first;
  static constexpr Work work = Work::lookup;
  static constexpr bool sparse = true;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<2>::accepts<Out, In>;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return indexed_rule(graph, node, the_result);
  }
  static constexpr Ref gradient(const Backward& b) {
    return b.out.context->emit<Gather>(b.out.dtype(), b.in(0).shape(), {b.grad.id, b.in(1).id}, b.at());
  }
};

constexpr Ref Gather::gradient(const Backward& b) {
  return b.out.context->emit<Scatter>(b.out.dtype(), b.in(0).shape(), {b.grad.id, b.in(1).id}, b.at());
}

constexpr Ref gather_at(Ref table, int position, Ref indices) {
  Context& context = context_of(table, indices);
  Shape shape = indices.shape();
  for (const Id dim : spliced(table.shape(), position, {})) {
    if (!shape.contains(dim)) shape.push_back(dim);
  }
  return context.emit<Gather>(table.dtype(), shape, {table.id, convert(indices, DType::i64).id},
                              Indexing{.position = position});
}

}  // namespace detail

/// The elements of `table` at `indices` along `D`. Other dimensions that both have are matched, so this is
/// an embedding as well as a pick of one element from each row. An index out of range is an Error.
template <Dimension D, AnyValue Table, AnyValue Indices>
constexpr auto gather(Table table, Indices indices, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename Table::element_type;
  using I = typename Indices::element_type;
  using By = typename Indices::dims;
  using Result = decltype(By{} + Without<Without<typename Table::dims, Dims<D>>, By>{});
  const Ref ref = ref_of(table);
  const CallSite site(ref, where);
  if constexpr (check_in_operand<Dims<D>, typename Table::dims>() &&
                check_element_type<std::signed_integral<I>, I>()) {
    return typed<T, Result>(gather_at(ref, position_in<D>(ref), ref_of(indices)));
  } else {
    return stand_in<T, Result>(ref);
  }
}

}  // namespace tgraph
