// What differs from one bind to another: values that only training or a setting takes, and parameters that a
// trainer sets instead of optimizing them.
#pragma once

#include <tgraph/graph/tidy.hpp>
#include <tgraph/ops/math.hpp>
#include <tgraph/ops/random.hpp>

namespace tgraph {
namespace detail {

constexpr Ref by_mode(Ref training, Ref otherwise) {
  Context& context = context_of(training, otherwise);
  if (context.eager) return otherwise;
  return context.emit<Choice>(training.dtype(), training.shape(), {otherwise.id, training.id},
                              Mode{.choice = context.graph.size()});
}

/// If the node `source` shows a parameter, notes that freezing it as a statistic settles `choice`.
constexpr void note_source(Ref choice, Id source) {
  Graph& graph = choice.context->graph;
  const NodeRecord& owner = graph[owner_of(graph, source)];
  if (is_parameter(owner)) graph.choice_sources.add({choice.id, owner.index()});
}

/// Notes the parameters that a choice's `otherwise` reads by itself: not through a value that `training`
/// needs too, or through another choice.
constexpr void note_sources(Ref choice) {
  const Graph& graph = choice.context->graph;
  Marks shared(choice.id), own(choice.id);
  own[choice.node().in[0]] = shared[choice.node().in[1]] = true;
  for (Id id = choice.id - 1; id >= 0; --id) {
    if (own[id]) note_source(choice, id);
    if (!shared[id] && (!own[id] || is_op<Choice>(graph[id]))) continue;
    for (const Id operand : graph[id].in) (shared[id] ? shared : own)[operand] = true;
  }
}

/// `training` in a trainer that has not frozen `statistic`, and `otherwise` elsewhere.
template <AnyValue V>
constexpr V if_learning(AnyValue auto statistic, V training, std::type_identity_t<V> otherwise) {
  const Ref choice = by_mode(ref_of(training), ref_of(otherwise));
  if (!choice.context->eager) note_source(choice, ref_of(statistic).id);
  return Access::wrap<V>(choice);
}

/// `total / count`. In a trainer, a term with no labels is 0, so that it does not spoil the other terms.
constexpr Ref mean_over_labels(Ref total, Ref count) {
  Context& context = context_of(total, count);
  if (context.eager) return total / count;
  const Ref mean =
      total / by_mode(choose(map<Equal>(count, number(count, 0)), number(count, 1), count), count);
  context.label_means.add({mean.id, count.id});
  return mean;
}

constexpr void assign_to(Ref parameter, Ref value) {
  Context& context = context_of(parameter, value);
  if (context.eager) return;
  for (;; parameter = context[parameter.node().in[0]]) {
    if (is_parameter(parameter.node())) break;
    if (enters_loop(parameter.node()) && context.graph.encloses(value.node().scope, parameter.node().scope)) {
      value = stack(value, parameter.node().scope);
    } else if (!is_annotation(parameter.node())) {
      fail("tgraph::assign: the first argument must be a parameter, or a layer of one in its own repeat.");
    }
  }
  if (value.node().scope != top_scope)
    fail("tgraph::assign: in a loop, only that loop's layer of a parameter can be assigned.");
  Argument& statistic = context.graph.parameters[parameter.node().index()];
  if (statistic.assigned != none) fail("tgraph::assign: a parameter is assigned twice.");
  statistic.assigned = value.id;
  statistic.is_wide = true;
}

}  // namespace detail

/// `training` in a trainer, and `otherwise` elsewhere. Bind drops the work that only the other one needs.
/// A trainer takes `otherwise` too if that reads a frozen statistic.
template <AnyValue V>
constexpr V if_training(V training, std::type_identity_t<V> otherwise,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(training), where);
  const detail::Ref choice = detail::by_mode(detail::ref_of(training), detail::ref_of(otherwise));
  if (!choice.context->eager) detail::note_sources(choice);
  return detail::Access::wrap<V>(choice);
}

/// `set` if bind finds `when` other than 0, and else `otherwise`. Bind drops the work that only the other one
/// needs, and `weights_for` leaves out the parameters that only that one reads.
template <AnyValue V>
constexpr V if_set(Setting when, V set, std::type_identity_t<V> otherwise,
                   detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(set), where);
  Context& context = context_of(ref_of(set), ref_of(otherwise));
  if (context.eager) return when.value != 0 ? set : otherwise;
  return Access::wrap<V>(
      context.emit<Choice>(ref_of(set).dtype(), ref_of(set).shape(), {ref_of(otherwise).id, ref_of(set).id},
                           Mode{.setting = setting_index(context.graph, when), .is_switch = true}));
}

/// Makes `parameter` a statistic: it has no gradient, and a trainer sets it to `value` after each batch. The
/// model goes on reading the old value. Outside a trainer, or if it is frozen, this does nothing.
template <AnyValue V>
constexpr void assign(V parameter, std::type_identity_t<V> value,
                      detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(parameter), where);
  detail::assign_to(detail::ref_of(parameter), detail::ref_of(value));
}

}  // namespace tgraph
