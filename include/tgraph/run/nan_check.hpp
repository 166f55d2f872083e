// What `Options::check_nan` does after each step.
#pragma once

#include <tgraph/run/cursor.hpp>

namespace tgraph::detail {

inline bool has_nan(const RawView& view) {
  bool found = false;
  const auto search = [&]<class T>(T /*type*/) {
    view.for_each_offset([&](Index at) {
      const std::conditional_t<std::same_as<T, f64>, f64, f32> value =
          reinterpret_cast<const T*>(view.data)[at];
      found = found || std::isnan(value);
    });
  };
  if (view.dtype == DType::f32) search(f32{});
  if (view.dtype == DType::f64) search(f64{});
  if (view.dtype == DType::bf16) search(bf16{});
  if (view.dtype == DType::f16) search(f16{});
  return found;
}

/// Throws if the step has left a NaN. No earlier one has, so any that it read came from outside the graph.
inline void check_for_nan(const Schedule& schedule, Cursor& cursor, const Memories& memories, int number) {
  const Graph& graph = schedule.graph;
  const Step& step = schedule.steps[number];
  const NodeRecord& node = graph[step.node];
  if (cursor.discards(step) || !schedule.facts[step.node].here) return;
  const auto holds_nan = [&](Id value) {
    Place place = cursor.place_of(value);
    place.view.data = offset_from(memories.addresses[place.memory], place.offset);
    return has_nan(place.view);
  };
  bool found = false;
  if (step.action == Step::Action::kernel) {
    for (auto [value, end] = values_of(graph, step.node); value < end; ++value)
      found = found || holds_nan(value);
  } else if (step.action == Step::Action::copy ? cursor.adds(step.adds)
                                               : step.action == Step::Action::ranks && !has_effect(node) &&
                                                     bucket_group(graph, step.node) == none) {
    found = has_nan(cursor.ready(number).to);
  }
  if (!found) return;
  const std::string site = site_text(node.site);
  const std::string op = text(node.op->name, node.site.backward ? ", in the gradient of " : ", at ",
                              site.empty() ? "a line that is not known" : site);
  for (const Id operand : node.in) {
    const NodeRecord& source = graph[owner_of(graph, operand)];
    if ((is_input(source) || is_parameter(source)) && holds_nan(operand)) {
      fail("tgraph: ", op, ", reads a NaN from ",
           is_parameter(source) ? text("the parameter ", path_text(graph.parameters[source.index()].path))
           : graph.is_eager     ? "an operand"
                                : text("input ", source.index()),
           ".");
    }
  }
  fail("tgraph: ", op, ", makes a NaN.");
}

}  // namespace tgraph::detail
