// An update rule's pass over one tensor of a static trainer.
#pragma once

#include <cmath>
#include <span>
#include <tgraph/cpu/vector_math.hpp>
#include <tgraph/optim/rule.hpp>
#include <tgraph/static/lanes.hpp>

namespace tgraph::detail::fixed {

/// In double, where no square of an f32 overflows.
template <class T>
double square_norm(const T* values, Offset count) {
  constexpr Offset parts = 2 * widest<f64>;
  double sums[parts] = {};
  const Offset whole = count / parts * parts;
  for (Offset i = 0; i < whole; i += parts) {
    for (Offset k = 0; k < parts; ++k) sums[k] += double{values[i + k]} * double{values[i + k]};
  }
  double total = 0;
  for (const T value : std::span(values + whole, values + count)) total += double{value} * double{value};
  for (const double sum : sums) total += sum;
  return total;
}

template <class T, UpdateRule Rule>
struct Updating {
  T* weights;
  T* gradients;  // each value of the rule's state follows at a `pitch`
  Offset pitch;
  Offset count;
  T scale;

  void run(const Rule& rule, Index step, bool decay) const {
    const auto update = rule.template at_step<T>(step, decay);
    Offset i = 0;
    for (; i + widest<T> <= count; i += widest<T>) piece<widest<T>>(update, i);
    for (; widest<T> > 1 && i < count; ++i) piece<1>(update, i);
    if constexpr (LayerwiseRule<Rule>) {
      const auto rate = static_cast<T>(
          rule.rate(std::sqrt(square_norm(weights, count)), std::sqrt(square_norm(gradients, count))));
      for (i = 0; i < count; ++i) weights[i] -= rate * gradients[i];
    }
  }

 private:
  /// A layerwise rule leaves its direction in place of the gradient.
  template <Offset Width>
  [[gnu::always_inline]] void piece(const auto& update, Offset i) const {
    using L = Lanes<T, Width>;
    constexpr Offset slots = std::ssize(Rule::state);
    typename L::Vector weight = L::template load<1>(weights + i), state[std::size_t{slots + 1}] = {};
    const typename L::Vector gradient = L::template load<1>(gradients + i) * scale;
    for (Offset s = 0; s < slots; ++s) state[s] = L::template load<1>(gradients + (s + 1) * pitch + i);
    if constexpr (LayerwiseRule<Rule>) {
      L::template store<1>(gradients + i, update(weight, gradient, state));
    } else {
      update(weight, gradient, state);
      L::template store<1>(weights + i, weight);
    }
    for (Offset s = 0; s < slots; ++s) L::template store<1>(gradients + (s + 1) * pitch + i, state[s]);
  }
};

}  // namespace tgraph::detail::fixed
