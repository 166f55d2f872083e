// Moving elements along one dimension: by indices, in reverse, with padding or in steps.
#pragma once

#include <tgraph/graph/extents.hpp>
#include <tgraph/nn/activations.hpp>

namespace tgraph {

/// What `pad` repeats in place of a constant, with PyTorch's meanings.
enum class Padding : std::uint8_t { reflect, replicate, circular };

namespace detail {

/// The elements of `x` at `indices` along `From`, with `To` in its place.
template <class From, class To, class V>
constexpr auto picked_along(V x, Value<i64, To> indices, Where where) {
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [indices](Ref ref, const Shape& shape) {
    return ref.context->emit<Gather>(ref.dtype(), shape, {ref.id, ref_of(indices).id},
                                     Indexing{.position = position_in<From>(ref)});
  });
}

/// Index i of `part` is index `start + step * i` of `whole`, at `position` of a tensor.
constexpr Slides in_steps(Graph& graph, Id whole, Id part, int position, Index start, Index step) {
  if (start < 0 || start > max_elements || step < 1 || step > most_window)
    fail("tgraph: a slice has the start ", start, " and the step ", step,
         ". It starts at 0 or later, and its step is from 1 to 2^20.");
  graph.relations.intern(
      {.kind = Relation::Kind::steps, .whole = whole, .parts = {part}, .margin = start + 1, .stride = step});
  return {{{.wide = position, .narrow = position, .stride = step, .shift = start}}};
}

template <class From, class To>
constexpr void relate_padding(Graph& graph, Index before, Index after) {
  if (std::min(before, after) < 0 || std::max(before, after) > max_elements)
    fail("tgraph::pad: the padding is ", before, " and ", after,
         "; it cannot be negative. To crop, use slice.");
  graph.relations.intern({Relation::Kind::sum, graph.dim(To::spec), {graph.dim(From::spec)}, before + after});
}

template <class Target, class Written>
constexpr auto check_written() {
  constexpr bool fits = Written::template inside<Target>;
  static_assert(fits, "tgraph: the values that are written have a dimension that their place lacks.");
  return fits;
}

template <class First, class... Rest>
Dims<First> first_of(Dims<First, Rest...> /*list*/);
Dims<> first_of(Dims<> /*list*/);

}  // namespace detail

/// 1 at each of the indices along `Class`, which comes last, and 0 elsewhere. An index out of range is an
/// Error.
template <Dimension Class, Element T = i64, AnyValue V>
constexpr auto one_hot(V indices, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(indices), where);
  if constexpr (check_distinct<decltype(typename V::dims{} + Dims<Class>{})>()) {
    const auto checked = gather<Class>(iota<Class>(indices), indices);
    return cast<T>(equal(checked, iota<Class>(indices)));
  } else {
    return cast<T>(indices);
  }
}

/// Zeros along `D`, with each of the values added at its index. It sums over `Over`, by default all the
/// dimensions of the indices, and `D` takes the place of the first of them. An index out of range is an
/// Error.
template <Dimension D, Dimension... Over, AnyValue V, AnyValue Indices>
constexpr auto scatter_add(V values, Indices indices, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using I = typename Indices::element_type;
  using Summed = ReducedDims<Indices, Over...>;
  using All = Union<typename V::dims, typename Indices::dims>;
  using Result = std::conditional_t<std::same_as<Summed, Dims<>>, decltype(Dims<D>{} + All{}),
                                    Replaced<All, Summed, decltype(first_of(Summed{})), Dims<D>>>;
  const CallSite site(ref_of(values), where);
  Context& context = context_of(ref_of(values), ref_of(indices));
  if constexpr (!check_in_operand<Summed, All>() || !check_distinct<Result>()) {
    return values;
  } else if constexpr (check_element_type<std::signed_integral<I>, I>() &&
                       check_element_type<!is_mask<V>, T>()) {
    const Shape shape = Result::shape(context.graph);
    const Id terms = ref_of(typed<T, All>(ref_of(values))).id, places = ref_of(cast<i64>(indices)).id;
    return typed<T, Result>(context.emit<Scatter>(
        dtype_of<T>, shape, {terms, places}, Indexing{.position = shape.find(context.graph.dim(D::spec))}));
  } else {
    return stand_in<T, Result>(ref_of(values));
  }
}

/// In reverse along each of `Ds`.
template <Dimension... Ds, AnyValue V>
  requires(sizeof...(Ds) > 0)
constexpr V flip(V x, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<Ds...>, typename V::dims>())
    ((x = detail::picked_along<Ds, Ds>(x, extent<Ds>(x) - 1 - iota<Ds>(x), where)), ...);
  return x;
}

/// `x` with `value` before and after it along `From`. The size of `To` follows.
template <Dimension From, Dimension To, AnyValue V, class Number = int>
  requires std::is_arithmetic_v<Number>
constexpr auto pad(V x, Index before, Index after, Number value = 0,
                   detail::Where where = detail::Where::current()) {
  using namespace detail;
  check_number<typename V::element_type, Number>();
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [=](Ref ref, const Shape& shape) {
    relate_padding<From, To>(ref.context->graph, before, after);
    const int at = position_in<From>(ref);
    Slides slides{{{.wide = at, .narrow = at, .shift = before}}};
    const auto placed = [&](Ref inner) { return emit_windows<Fold>(inner, shape, slides); };
    if constexpr (!std::floating_point<typename V::element_type>) {
      // A border is a double, which does not hold every integer.
      if (value != 0)
        return choose(placed(arrange(constant(*ref.context, DType::boolean, 1), ref.shape())), placed(ref),
                      constant(*ref.context, ref.dtype(), value));
    }
    return value == 0 ? placed(ref) : emit_windows<Surround>(ref, shape, slides, static_cast<double>(value));
  });
}

/// The same, with elements of `x` itself.
template <Dimension From, Dimension To, AnyValue V>
constexpr auto pad(V x, Index before, Index after, Padding mode,
                   detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  Graph& graph = ref_of(x).context->graph;
  relate_padding<From, To>(graph, before, after);
  const Index needed =
      mode == Padding::replicate ? 1 : std::max(before, after) + (mode == Padding::reflect ? 1 : 0);
  graph.relations.intern({Relation::Kind::within, graph.dim(From::spec), {}, needed});
  const auto size = extent<From>(x), last = size - 1;
  auto index = iota<To>(x) - before;
  if (mode == Padding::reflect) index = last - tgraph::abs(last - tgraph::abs(index));
  if (mode == Padding::replicate) index = minimum(maximum(index, 0), last);
  if (mode == Padding::circular) index = index + size * (index < 0) - size * (index > last);
  return picked_along<From, To>(x, index, where);
}

/// As many indices of `From` as `To` has, `step` apart and beginning at `start`. It is a view.
template <Dimension From, Dimension To, AnyValue V>
constexpr auto slice(V x, Index start, Index step, detail::Where where = detail::Where::current()) {
  using namespace detail;
  return replace_dims<Dims<From>, From, Dims<To>>(x, where, [=](Ref ref, const Shape& shape) {
    const int at = position_in<From>(ref);
    return emit_windows<Unfold>(ref, shape,
                                in_steps(ref.context->graph, ref.shape()[at], shape[at], at, start, step));
  });
}

/// `x`, with `values` in the place of `slice<From, To>(x, start, step)`. They are broadcast to it.
template <Dimension From, Dimension To, AnyValue V, Operand Values>
constexpr V slice_scatter(V x, Values values, Index start = 0, Index step = 1,
                          detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Own = typename OperandType<Values>::dims;
  using Place = Replaced<typename V::dims, Dims<From>, Dims<From>, Dims<To>>;
  const CallSite site(ref_of(x), where);
  if constexpr (check_in_operand<Dims<From>, typename V::dims>() && check_operands<V, Values>() &&
                check_written<Place, Own>()) {
    Context& context = *ref_of(x).context;
    const Id whole = context.graph.dim(From::spec), part = context.graph.dim(To::spec);
    const auto spread = [&](Ref narrow) {
      const int at = narrow.shape().find(part);
      if (at == none) return narrow;
      return emit_windows<Fold>(narrow, spliced(narrow.shape(), at, {whole}),
                                in_steps(context.graph, whole, part, at, start, step));
    };
    const Ref is_written = spread(ref_of(full<bool, To>(x, true)));
    const Ref written = spread(operand_ref<T>(context, values));
    return typed<T, typename V::dims>(choose(is_written, arrange(written, ref_of(x).shape()), ref_of(x)));
  } else {
    return x;
  }
}

/// `x`, with `values` in the place of `take<D>(x, index)`. They are broadcast to it.
template <Dimension D, AnyValue V, Operand Values>
constexpr V select_scatter(V x, Values values, Index index, detail::Where where = detail::Where::current()) {
  return slice_scatter<D, detail::OneIndex>(x, values, index, 1, where);
}

}  // namespace tgraph
