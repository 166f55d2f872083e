// `bind_static`: from a model whose sizes are all static to a program that needs no heap, threads, exceptions
// or RTTI.
#pragma once

#include <tgraph/static/trainer.hpp>

namespace tgraph {

template <class Parameters>
class Weights;

namespace detail::fixed {

template <class W, class Parameters>
inline constexpr bool are_for = false;
template <class Parameters>
inline constexpr bool are_for<Weights<Parameters>, Parameters> = true;
template <class Parameters, Name... Held>
inline constexpr bool are_for<StaticWeights<Parameters, Held...>, Parameters> = true;

/// `W` is as a forwarding reference deduces it.
template <class W, auto Model>
concept WeightsFor = are_for<std::remove_cvref_t<W>, typename Signature<Model>::Parameters>;

template <class W, bool Trains>
constexpr auto check_weights() {
  constexpr bool lasts = std::is_lvalue_reference_v<W> || !is_static_weights<std::remove_cvref_t<W>>;
  constexpr bool may_change = !Trains || !std::is_const_v<std::remove_reference_t<W>>;
  static_assert(
      lasts, "tgraph::bind_static: the program only points to StaticWeights, so they cannot be a temporary.");
  static_assert(may_change,
                "tgraph::bind_static: a trainer cannot change const weights. Give it "
                "StaticWeights<Parameters, \"name\">, made from them.");
  return lasts && may_change;
}

/// The parameters that these weights hold, and that no name freezes.
template <class W, class Named>
struct Free {
  static constexpr bool has(int parameter) { return Holding<W>::has(parameter) && !Named::has(parameter); }
};

/// What `bind_static` returns after it has reported a mistake, so that the program goes on without a second
/// error.
struct Refused {
  static constexpr Index arena_bytes = 0;
  [[nodiscard]] Refused operator()(const auto&... /*inputs*/) const { return {}; }
  static StepResult step(const auto&... /*inputs*/) { return {}; }
  static double accumulate(const auto&... /*inputs*/) { return 0; }
  static void reset_state() {}
  [[nodiscard]] static std::span<const f32> values() { return {}; }
  operator f32() const { return 0; }  // NOLINT(google-explicit-constructor)
};

/// `Made<First..., an input type for each of Vs>`.
template <class Source, template <class...> class Made, class... First, class... Vs, int... K>
auto with_inputs(std::type_identity<std::tuple<Vs...>> /*inputs*/,
                 std::integer_sequence<int, K...> /*numbers*/)
    -> Made<Source, First..., Given<Vs, Source, given_input(Source::code, K)>...>;

template <auto Model, class Source, template <class...> class Made, class... First>
using MadeFor = decltype(with_inputs<Source, Made, First...>(
    std::type_identity<typename Signature<Model>::Inputs>{},
    std::make_integer_sequence<int, std::tuple_size_v<typename Signature<Model>::Inputs>>{}));

template <auto Model, Index Budget>
using ForProgram = Checked<Planned<Model, false, Budget, Holding<void>>, Budget, false>;

}  // namespace detail::fixed

/// Plans a model while the program compiles. `Budget` is the most bytes that its arena may have. `weights`
/// are StaticWeights, which must outlive the program, or Weights.
template <auto Model, Index Budget = no_budget, detail::fixed::WeightsFor<Model> W>
constexpr auto bind_static(W&& weights) {
  using namespace detail::fixed;
  using Source = ForProgram<Model, Budget>;
  if constexpr (check_weights<W, false>() && Source::check()) {
    using Reached = Reaching<const std::remove_cvref_t<W>, Source>;
    return MadeFor<Model, Source, StaticProgram, Reached, typename detail::Signature<Model>::Result>(
        Reached(weights));
  } else {
    return Refused{};
  }
}

/// For a model with no parameters.
template <auto Model, Index Budget = no_budget>
  requires std::same_as<typename detail::Signature<Model>::Parameters, detail::NoParameters>
constexpr auto bind_static() {
  using namespace detail::fixed;
  using Source = ForProgram<Model, Budget>;
  if constexpr (Source::check()) {
    return MadeFor<Model, Source, StaticProgram, NoWeights, typename detail::Signature<Model>::Result>({});
  } else {
    return Refused{};
  }
}

/// Plans the training of `weights` on a loss function, but for the `Frozen` parameters.
template <auto Loss, Index Budget = no_budget, detail::Name... Frozen, detail::fixed::WeightsFor<Loss> W,
          UpdateRule Rule>
auto bind_static(W&& weights, const Rule& rule, const StaticOptions& options = {}) {
  using namespace detail::fixed;
  using Signature = detail::Signature<Loss>;
  using Named = Chosen<typename Signature::Parameters, Frozen...>;
  using Source = Checked<Planned<Loss, true, Budget, Free<std::remove_cvref_t<W>, Named>>, Budget, true>;
  if constexpr (!detail::check_scalar<detail::LossOf<Loss>>() || !Named::check() ||
                !check_weights<W, true>()) {
    return Refused{};
  } else if constexpr (Source::check()) {
    using Reached = Reaching<std::remove_cvref_t<W>, Source>;
    return MadeFor<Loss, Source, StaticTrainer, Reached, typename Signature::Parameters, Rule,
                   typename Signature::Result>(Reached(weights), rule, options);
  } else {
    return Refused{};
  }
}

}  // namespace tgraph
