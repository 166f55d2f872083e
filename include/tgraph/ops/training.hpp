// What differs between a trainer and a program: values that only training takes, and parameters that it sets
// instead of optimizing them.
#pragma once

#include <tgraph/ops/random.hpp>

namespace tgraph {
namespace detail {

constexpr Ref by_mode(Ref training, Ref otherwise) {
  Context& context = context_of(training, otherwise);
  if (context.eager) return otherwise;
  return context.emit<Choice>(training.dtype(), training.shape(), {otherwise.id, training.id});
}

constexpr void assign_to(Ref parameter, Ref value) {
  Context& context = context_of(parameter, value);
  if (context.eager) return;
  for (;; parameter = context[parameter.node().in[0]]) {
    const Role role = parameter.node().op->role;
    if (role == Role::parameter) break;
    if (role == Role::each && context.graph.encloses(value.node().scope, parameter.node().scope)) {
      value = stack(value, parameter.node().scope);
    } else if (role != Role::annotation) {
      fail("tgraph::assign: the first argument must be a parameter, or a layer of one in its own repeat.");
    }
  }
  if (value.node().scope != top_scope)
    fail("tgraph::assign: in a loop, only that loop's layer of a parameter can be assigned.");
  Id& assigned = context.graph.parameters[parameter.node().attrs.index].assigned;
  if (assigned != none) fail("tgraph::assign: a parameter is assigned twice.");
  assigned = value.id;
}

}  // namespace detail

/// `training` in a trainer, and `otherwise` elsewhere. Bind drops the work that only the other one needs.
template <AnyValue V>
constexpr V if_training(V training, std::type_identity_t<V> otherwise,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(training), where);
  return detail::Access::wrap<V>(detail::by_mode(detail::ref_of(training), detail::ref_of(otherwise)));
}

/// Makes `parameter` a statistic: it has no gradient, and a trainer sets it to `value` after each batch. The
/// model goes on reading the old value. Outside a trainer, this does nothing.
template <AnyValue V>
constexpr void assign(V parameter, std::type_identity_t<V> value,
                      detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(parameter), where);
  detail::assign_to(detail::ref_of(parameter), detail::ref_of(value));
}

}  // namespace tgraph
