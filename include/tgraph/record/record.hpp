// From a model function to its graph: the passes that run while the program compiles.
#pragma once

#include <tgraph/flow/forced.hpp>
#include <tgraph/graph/verify.hpp>
#include <tgraph/optim/fuse.hpp>
#include <tgraph/optim/labels.hpp>
#include <tgraph/shard/faults.hpp>

namespace tgraph::detail {

/// The parameters of a model that takes none.
struct NoParameters {};

template <class Function>
struct SignatureOf;

template <class A>
inline constexpr bool is_state = std::is_lvalue_reference_v<A> && is_value<std::remove_reference_t<A>> &&
                                 !std::is_const_v<std::remove_reference_t<A>>;

/// A model takes Values and parameter structs, in any order. A Value that it can change is state, and the
/// others are its inputs. Several structs are one tuple of parameters.
template <class Returned, class... Arguments>
struct SignatureOf<Returned (*)(Arguments...)> {
  template <class A>
  using IfInput = std::conditional_t<is_value<std::remove_cvref_t<A>> && !is_state<A>,
                                     std::tuple<std::remove_cvref_t<A>>, std::tuple<>>;
  template <class A>
  using IfParameters = std::conditional_t<is_value<A>, std::tuple<>, std::tuple<A>>;

  using All = std::tuple<std::remove_cvref_t<Arguments>...>;
  using Inputs = decltype(std::tuple_cat(IfInput<Arguments>{}...));
  using Structs = decltype(std::tuple_cat(IfParameters<std::remove_cvref_t<Arguments>>{}...));
  static constexpr bool has_several = std::tuple_size_v<Structs> > 1;
  using Parameters = std::conditional_t<
      has_several, Structs,
      std::tuple_element_t<0, decltype(std::tuple_cat(Structs{}, std::tuple<NoParameters>{}))>>;
  using Result = Returned;
  static constexpr std::array<bool, sizeof...(Arguments)> are_state = {is_state<Arguments>...};

  static_assert(is_tree<Result>,
                "tgraph: a model returns a Value, a parameter struct, or a std::tuple of those.");
};

template <auto Model>
using Signature = SignatureOf<decltype(+Model)>;

/// The loss is what a function returns, or the first of that.
template <class Result>
struct LossIn : std::type_identity<Result> {};
template <class First, class... Rest>
struct LossIn<std::tuple<First, Rest...>> : std::type_identity<First> {};
template <auto Loss>
using LossOf = typename LossIn<typename Signature<Loss>::Result>::type;

/// Adds the leaves of `Parameters` to the graph's table, and has `emit(index)` make the node of each.
template <class Parameters, class Emit>
constexpr Parameters declare_parameters(Graph& graph, const Emit& emit, const Path& around = {}) {
  Parameters parameters{};
  for_each_leaf(parameters,
                [&]<class V>(V& leaf, const LeafPlace& place) {
                  Shape shape;
                  for (const DimSpec& dim : stored_dims(leaf, place)) shape.push_back(graph.dim(dim));
                  const int index = graph.parameters.add(
                      {dtype_of<typename V::element_type>, shape, place.path, place.stacks});
                  graph.parameters[index].is_wide = place.is_statistic;
                  leaf = Access::wrap<V>(emit(index));
                },
                {around});
  return parameters;
}

template <class A>
constexpr A declare_argument(Context& context, [[maybe_unused]] const Path& around = {}) {
  Graph& graph = context.graph;
  if constexpr (AnyValue<A>) {
    const Argument input{dtype_of<typename A::element_type>, A::dims::shape(graph)};
    return Access::wrap<A>(
        context.emit<Input>(input.dtype, input.shape, {}, Numbered{graph.inputs.add(input)}));
  } else {
    return declare_parameters<A>(
        graph,
        [&](int index) {
          const Argument& parameter = graph.parameters[index];
          return context.emit<Parameter>(parameter.dtype, parameter.shape, {}, Numbered{index});
        },
        around);
  }
}

/// Completes a recorded graph, which still has its annotations: for training, the loss is its first result.
constexpr Graph finish_graph(Context& context, bool training) {
  Graph& graph = context.graph;
  for (Argument& input : graph.inputs) {
    if (input.assigned != none) input.assigned = graph.results.add(input.assigned);
  }
  if (training) add_label_count(context);
  for (Argument& parameter : graph.parameters) {
    if (parameter.assigned != none)
      parameter.assigned = training ? graph.results.add(parameter.assigned) : none;
  }
  find_obstacles(graph);
  fold_annotations(graph);
  if (training) add_training(context);
  tidy(graph);
  verify(graph);
  graph.fault = find_sharding_fault(graph);
  return std::move(graph);
}

/// A propagated graph, with its optimizer fused and its results on every rank.
constexpr Graph completed(Graph propagated, bool fuses) {
  Context context{std::move(propagated)};
  Graph& graph = context.graph;
  fuse_updates(context, fuses);
  deliver_results(graph);
  tidy(graph);
  verify_distributed(graph);
  return std::move(graph);
}

/// The program that each rank runs. Placements along the axes that have a bit in `idle` are dropped.
constexpr Graph distributed(Graph recorded, unsigned idle = 0, bool fuses = true) {
  propagate(recorded, idle);
  return completed(std::move(recorded), fuses);
}

template <class... As>
constexpr auto check_arguments(std::type_identity<std::tuple<As...>> /*arguments*/) {
  // A Value with a dimension twice has reported that itself.
  constexpr bool distinct = (OperandType<As>::dims::distinct && ...);
  constexpr bool known = (check_parameters<As>() && ...);
  return std::bool_constant<check_extents(decltype((Dims<>{} + ... + dims_in<As>())){}) && distinct &&
                            known>{};
}

constexpr Id next_state_of(const AnyValue auto& state) {
  if (ref_of(state).id == none || ref_of(state).node().scope != top_scope)
    fail("tgraph: a model leaves its state empty, or sets it inside a loop.");
  return ref_of(state).id;
}

template <auto Model, class... As, std::size_t... K>
constexpr bool record(Context& context, std::type_identity<std::tuple<As...>> /*arguments*/,
                      std::index_sequence<K...> /*all*/) {
  [[maybe_unused]] const auto path_of = []<std::size_t At>(std::index_sequence<At> /*argument*/) {
    constexpr auto& digits = digits_of<(std::size_t{0} + ... + std::size_t{K < At && !is_value<As>})>;
    return Signature<Model>::has_several ? Path{{digits.begin(), digits.end()}} : Path{};
  };
  std::tuple<As...> arguments{
      declare_argument<As>(context, path_of(std::index_sequence<K>{}))...};  // braces keep the order
  auto* model = +Model;
  auto results = model(std::get<K>(arguments)...);
  for_each_leaf(results, [&](const auto& result, const LeafPlace& /*place*/) {
    if (ref_of(result).id == none) fail("tgraph: a model returns a Value that nothing was assigned to.");
    context.graph.results.add(ref_of(result).id);
  });
  Id input = 0;
  [[maybe_unused]] const auto note_state = [&]<class A>(const A& argument, bool is_state) {
    if constexpr (is_value<A>)
      context.graph.inputs[input++].assigned = is_state ? next_state_of(argument) : none;
  };
  (note_state(std::get<K>(arguments), Signature<Model>::are_state[K]), ...);
  return true;
}

template <auto Model, class All = typename Signature<Model>::All>
constexpr bool record(Context& context) {
  return record<Model>(context, std::type_identity<All>{},
                       std::make_index_sequence<std::tuple_size_v<All>>{});
}

template <auto Model>
constexpr bool records() {
  Context context;
  return record<Model>(context);
}

/// The compiler gives the cause. It does so apart from the graph, whose users would each fail in turn.
template <auto Model>
void report_why_not() {
  [[maybe_unused]] constexpr bool a_model_must_be_constexpr = records<Model>();
}

template <auto Model>
constexpr Graph build_graph(bool training) {
  Context context;
  if constexpr (!check_arguments(std::type_identity<typename Signature<Model>::All>{})) {
    context.graph.results.add(stand_in_for(context, DType::f32).id);
  } else if constexpr (requires { typename std::bool_constant<records<Model>()>; }) {
    record<Model>(context);
  } else {
    static_cast<void>(&report_why_not<Model>);
    context.graph.results.add(stand_in_for(context, DType::f32).id);
  }
  // A mistake can cut the loss off from the parameters, which would be a second error.
  return finish_graph(context, training && !has_stand_in(context.graph));
}

}  // namespace tgraph::detail
