// The passes of `bind`, in constant evaluation, and the compile errors of a model that they cannot take.
#pragma once

#include <tgraph/lower/fold.hpp>
#include <tgraph/lower/unfuse.hpp>
#include <tgraph/plan/planner.hpp>
#include <tgraph/static/lanes.hpp>
#include <tgraph/static/resolve.hpp>

namespace tgraph {

/// The budget of a static program that has none.
inline constexpr Index no_budget = Index{1} << 62;

namespace detail::fixed {

constexpr GlobalSizes static_sizes(const Graph& graph) {
  GlobalSizes sizes;
  sizes.reset(graph);
  sizes.solve(graph);
  return sizes;
}

/// `frozen` has a mark for each parameter of a training step, and is otherwise empty. The code's arena is
/// above the budget if no plan meets that, and it then has no steps.
constexpr StaticCode<Table> static_code(Graph graph, const GlobalSizes& sizes, bool trains,
                                        const Marks& frozen, Index budget) {
  // A composite op's kernel is for tensors that outgrow the cache. Its parts can be chunked.
  if (has_composites(graph)) graph = unfused(std::move(graph));
  if (std::ranges::count(frozen, true) > 0) freeze(graph, frozen);
  graph = distributed(graph, ~0U);
  fold(graph, trains);
  Target target{{.mesh = {}, .kernels = {}, .is_static = true, .alignment = vector_bytes}, sizes};
  target.sizes.extend(graph);
  if (!graph.regions.empty()) {
    apply_forced_regions(graph, target.sizes);
    fold(graph, trains);
  }
  const Lowered plain(std::move(graph), target);
  if (plain.arena_bytes() <= budget) return Resolver(plain).run();
  const Lowered plan = Planner(plain).nearest(budget);
  if (plan.arena_bytes() <= budget) return Resolver(plan).run();
  StaticCode<Table> refused;
  refused.arena_bytes = plan.arena_bytes();
  return refused;
}

/// What keeps a model from being static.
struct Refusal {
  enum class Cause : std::uint8_t { none, size, op, mesh };
  Cause cause = Cause::none;
  std::string_view name = "";
};

constexpr Refusal refusal_of(const Graph& graph) {
  const GlobalSizes sizes = static_sizes(graph);
  for (Id dim = 0; dim < graph.dims.size(); ++dim) {
    if (sizes.of(graph, dim) == 0) return {Refusal::Cause::size, graph.dims[graph.dims[dim].extent].name};
  }
  for (const NodeRecord& node : graph.nodes) {
    if ((node.op->is_named || node.op->has_own_kernels) && !is_pointwise(*node.op))
      return {Refusal::Cause::op, node.op->name};
  }
  return {graph.meshes.size() > 1 ? Refusal::Cause::mesh : Refusal::Cause::none};
}

template <Refusal::Cause Cause, Name Of>
constexpr auto check_static() {
  static_assert(Cause != Refusal::Cause::size,
                "tgraph::bind_static: this dimension needs a static size, as in Dim<\"batch\", 1>.");
  static_assert(
      Cause != Refusal::Cause::op,
      "tgraph::bind_static: this op has a kernel of its own. Of those, only a Pointwise can be static.");
  static_assert(Cause != Refusal::Cause::mesh,
                "tgraph::bind_static: the model has several meshes, and a static program has one rank.");
  return Cause == Refusal::Cause::none;
}

template <Index Budget, Index LeastBytes>
constexpr auto check_budget() {
  static_assert(Budget >= LeastBytes,
                "tgraph::bind_static: the budget is below the least that the planner finds.");
  return Budget >= LeastBytes;
}

template <bool TrainsAny>
constexpr auto check_trains() {
  static_assert(TrainsAny,
                "tgraph::bind_static: every parameter that the loss depends on is frozen, so there is "
                "nothing to train.");
  return TrainsAny;
}

/// `Free::has(number)` says which parameters a trainer may change.
template <auto Model, bool Trains, Index Budget, class Free>
struct Planned {
  using Source = FrozenModel<Model, Trains>;
  static constexpr Refusal refusal = refusal_of(Source::graph.thaw());

  static constexpr StaticCode<Table> make() {
    if (refusal.cause != Refusal::Cause::none) return {};
    const Graph graph = Source::graph.thaw();
    Marks frozen;
    for (int i = 0; Trains && i < graph.parameters.size(); ++i) frozen.add(static_cast<char>(!Free::has(i)));
    return static_code(graph, static_sizes(graph), Trains, frozen, Budget);
  }
};

/// The code of a model, or none after it has reported a mistake.
template <class Plan, Index Budget, bool Trains>
struct Checked {
  static constexpr const auto& code = FrozenCode<Plan>::code;
  static constexpr bool trains_any = !Trains || code.gradient_bytes > 0;

  static constexpr auto check() {
    constexpr std::string_view name = Plan::refusal.name;
    if constexpr (!check_static<Plan::refusal.cause, Name<name.size() + 1>(name)>()) {
      return false;
    } else if constexpr (!check_budget<Budget, code.arena_bytes>()) {
      return false;
    } else {
      return check_trains<trains_any>();
    }
  }
};

}  // namespace detail::fixed
}  // namespace tgraph
