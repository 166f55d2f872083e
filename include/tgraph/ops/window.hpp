// Windows along one dimension: slice, take and concat. A window has a `position` and a `start`. The smaller
// tensor has another dimension at that position, or none if the window is a single index.
#pragma once

#include <tgraph/ops/reshape.hpp>

namespace tgraph {
namespace detail {

/// A view of a window of the operand.
struct Slice : Op {
  static constexpr std::string_view name = "slice";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return rule_by_position(node.shape, the_result, graph[node.in[0]].shape.size(), node.at.position,
                            Use::whole, Use::whole);
  }
  static constexpr Ref gradient(const Backward& b);
};

/// A shard or a chunk: the window that a cut dimension has in its parent.
struct Piece : Slice {
  static constexpr std::string_view name = "piece";
};

/// The operand in a window, and zeros around it.
struct Pad : Op {
  static constexpr std::string_view name = "pad";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::first;
  static constexpr bool sparse = true;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    return rule_by_position(graph[node.in[0]].shape, 0, node.shape.size(), node.at.position, Use::whole,
                            Use::whole);
  }
  static constexpr Ref gradient(const Backward& b) {
    return emit_from<Slice>(b.grad, b.in(0).shape(), b.at());
  }
};

constexpr Ref Slice::gradient(const Backward& b) { return emit_from<Pad>(b.grad, b.in(0).shape(), b.at()); }

/// In `scope`: the part of `x` that has `piece` at `position`.
constexpr Id view_of_piece(Graph& graph, Id x, int position, Id piece, Id scope) {
  const Id id = append_after<Piece>(graph, x, Indexing{.position = position, .start = {.piece = piece}});
  graph[id].shape[position] = piece;
  graph[id].scope = scope;
  return id;
}

/// In `scope`: the piece of `x` that `cut` makes at `position`.
constexpr Id piece_of(Graph& graph, Id x, int position, Cut cut, Id scope) {
  return view_of_piece(graph, x, position, graph.piece(graph[x].shape[position], cut), scope);
}

/// Leaves room to add a size without overflow.
inline constexpr Index largest_start = Index{1} << 62;

/// `kept` is the window's dimension, or empty for a single index.
constexpr Ref slice_at(Ref x, int position, const Shape& kept, Index start) {
  if (start < 0) fail("tgraph: a slice cannot start before index 0.");
  if (start > largest_start) fail("tgraph: a slice starts past any dimension's end.");
  x.context->graph.relations.add(
      {Relation::Kind::within, x.shape()[position], kept, kept.empty() ? start + 1 : start});
  return emit_from<Slice>(x, spliced(x.shape(), position, kept),
                          Indexing{.position = position, .start = {start}});
}

/// Of two tensors that are zero wherever the other is not.
constexpr Ref overlaid(Ref a, Ref b) { return a.dtype() == DType::boolean ? map<Or>(a, b) : a + b; }

constexpr Ref concat_at(Ref a, int in_a, Ref b, int in_b, Id whole) {
  const Id first = a.shape()[in_a];
  context_of(a, b).graph.relations.add({Relation::Kind::sum, whole, {first, b.shape()[in_b]}});
  const Ref head = emit_from<Pad>(a, spliced(a.shape(), in_a, {whole}), Indexing{.position = in_a});
  const Ref tail = emit_from<Pad>(b, spliced(b.shape(), in_b, {whole}),
                                  Indexing{.position = in_b, .start = {.after = first}});
  return overlaid(head, tail);
}

template <class First, class Second>
constexpr auto check_concatenation() {
  constexpr bool same = First::template inside<Second> && Second::template inside<First>;
  static_assert(same, "tgraph::concat: apart from the two that are joined, the dimensions must agree.");
  return same;
}

}  // namespace detail

/// As many indices of `From` as `To` has, beginning at `start`.
template <Dimension From, Dimension To, AnyValue V>
constexpr auto slice(V x, Index start = 0, detail::Where where = detail::Where::current()) {
  using namespace detail;
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [start](Ref ref, const Shape& /*shape*/) {
    return slice_at(ref, position_in<From>(ref), Dims<To>::shape(ref.context->graph), start);
  });
}

/// One index of `D`, which the result lacks.
template <Dimension D, AnyValue V>
constexpr auto take(V x, Index index, detail::Where where = detail::Where::current()) {
  using namespace detail;
  return replace_dims<Dims<D>, D, Dims<>>(x, where, [index](Ref ref, const Shape& /*shape*/) {
    return slice_at(ref, position_in<D>(ref), {}, index);
  });
}

/// `a` along `First`, then `b` along `Second`. The size of `Whole` follows from theirs.
template <Dimension Whole, Dimension First, Dimension Second, AnyValue A, AnyValue B>
constexpr auto concat(A a, B b, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename A::element_type;
  using RestA = Without<typename A::dims, Dims<First>>;
  using RestB = Without<typename B::dims, Dims<Second>>;
  if constexpr (!check_in_operand<Dims<First>, typename A::dims>() ||
                !check_in_operand<Dims<Second>, typename B::dims>()) {
    return stand_in<T, Union<RestA, Dims<Whole>>>(ref_of(a));
  } else {
    constexpr bool fit = check_operands<A, B>() && check_concatenation<RestA, RestB>();
    return replace_dims<Dims<First>, First, Dims<Whole>>(a, where, [b](Ref ref, const Shape& /*shape*/) {
      const Id whole = context_of(ref, ref_of(b)).graph.dim(Whole::spec);
      return fit ? concat_at(ref, position_in<First>(ref), ref_of(b), position_in<Second>(ref_of(b)), whole)
                 : stand_in_for(ref);
    });
  }
}

}  // namespace tgraph
