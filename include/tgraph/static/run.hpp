// Straight-line code from a static program's steps. Each becomes a call of a kernel that is made for its
// nest.
#pragma once

#include <array>
#include <tgraph/static/kernels.hpp>

namespace tgraph::detail::fixed {

/// One run of `Source::code`. `Weights` gives the parameters' addresses.
template <class Source, class Weights>
struct Run {
  static constexpr const auto& code = Source::code;

  const Weights& weights;
  std::byte* arena;
  std::byte* gradients = nullptr;
  std::array<const void*, std::size_t{code.inputs.size()}> inputs = {};
  std::uint64_t key = 0;  // of its random numbers
  double loss_weight = 1;
  bool discards = false;  // it leaves the gradients alone
  BadIndex fault = {};

  /// With `adds`, to the gradients that are there.
  [[gnu::always_inline]] void all(bool adds = false) {
    Offset slots[std::size_t{code.slots}] = {0, adds ? 1 : 0};
    body<top_scope>(slots, std::make_integer_sequence<int, code.steps.size()>{});
  }

  template <Address At>
  [[gnu::always_inline]] auto* tensor(Slots slots = nullptr) const {
    using T = ElementOf<At.dtype>;
    const Offset offset = value_of<At.offset>(slots);
    if constexpr (At.memory == In::arena) {
      return reinterpret_cast<T*>(arena + offset);
    } else if constexpr (At.memory == In::gradient) {
      constexpr Offset start = code.parameters[At.number].offset;
      return reinterpret_cast<T*>(gradients + start + offset);
    } else if constexpr (At.memory == In::input) {
      return static_cast<const T*>(std::get<At.number>(inputs)) + offset / Offset{sizeof(T)};
    } else {
      return static_cast<const T*>(weights.template address<At.number>(offset / Offset{sizeof(T)}));
    }
  }

  template <Id Scope, int... I>
  [[gnu::always_inline]] void body([[maybe_unused]] Offset* slots, std::integer_sequence<int, I...> /*all*/) {
    [[maybe_unused]] const int in_order[] = {
        0, (step < code.steps[I].scope == Scope ? I : none > (slots), 0)...};
  }

  template <int I>
  [[gnu::always_inline]] void step([[maybe_unused]] Offset* slots) {
    if constexpr (I == none) {
      return;
    } else if constexpr (code.steps[I].does == Does::loop) {
      loop<code.steps[I].loop>(slots);
    } else {
      StepCode<Run, I>{*this, slots}.compute();
    }
  }

  template <Id Scope>
  [[gnu::always_inline]] void loop(Offset* slots) {
    constexpr StaticLoop own = code.loops[Scope];
    // A loop over an empty piece still has to write its sums.
    const auto passes = static_cast<Offset>(std::max<Index>(1, ceil_div(own.size(slots), own.each)));
    for (Offset pass = 0; pass < passes; ++pass) {
      slots[own.pass_slot] = pass;
      [&]<int... K>(std::integer_sequence<int, K...>) __attribute__((always_inline)) {
        (recut < code.recuts[K].loop == Scope ? K : none > (slots), ...);
      }(std::make_integer_sequence<int, code.recuts.size()>{});
      body<Scope>(slots, std::make_integer_sequence<int, code.steps.size()>{});
    }
  }

  template <int K>
  [[gnu::always_inline]] static void recut([[maybe_unused]] Offset* slots) {
    if constexpr (K != none) {
      constexpr Recut cut = code.recuts[K];
      const Range piece = cut(slots);
      slots[cut.own.offset_slot] = static_cast<Offset>(piece.offset);
      if constexpr (cut.own.size.slot != 0) slots[cut.own.size.slot] = static_cast<Offset>(piece.size);
    }
  }
};

}  // namespace tgraph::detail::fixed
