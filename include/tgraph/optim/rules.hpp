// The optimizers' update rules, with PyTorch's defaults and arithmetic. Each is one small function of one
// element, whose lines serve scalars and SIMD batches alike.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>

namespace tgraph {

/// What an optimizer needs of a rule:
///  - `slots`: how many state values an element has. They start at zero.
///  - `validate()`: throws an `Error` that names a setting out of range.
///  - `at_step<T>(step, decay)`: works out in double what all elements share at `step`, counted from 1, and
///    returns the update as plain data of type `T`. Without `decay`, weight decay is left out.
///  - `update(weight, gradient, state)`: changes `weight` and `state[0 .. slots)`. They are `T`s or batches
///    of `T`, so it must not branch on them.
template <class Rule>
concept UpdateRule = std::copyable<Rule> && requires(const Rule& rule, Index step, f32& single, f64& wide) {
  requires Rule::slots >= 0;
  rule.validate();
  rule.template at_step<f32>(step, true)(single, f32{}, &single);
  rule.template at_step<f64>(step, true)(wide, f64{}, &wide);
};

namespace detail {

inline void check_non_negative(const char* rule, const char* setting, double value) {
  if (!(value >= 0 && value <= std::numeric_limits<double>::max())) {
    fail("tgraph::", rule, ": ", setting, " is ", value, "; it must be finite and not negative.");
  }
}

inline void check_beta(const char* rule, const char* setting, double value) {
  if (!(value >= 0 && value < 1)) {
    fail("tgraph::", rule, ": ", setting, " is ", value, "; it must be at least 0 and below 1.");
  }
}

template <class Rule>
void check_adam(const char* name, const Rule& rule) {
  check_non_negative(name, "lr", rule.lr);
  check_beta(name, "beta1", rule.beta1);
  check_beta(name, "beta2", rule.beta2);
  check_non_negative(name, "eps", rule.eps);
  check_non_negative(name, "weight_decay", rule.weight_decay);
}

/// Coupled decay. Zero is skipped rather than multiplied, so that an infinite weight does not turn NaN.
template <class V, class T>
constexpr V with_decay(V gradient, V weight, T decay) {
  return decay == 0 ? gradient : gradient + decay * weight;
}

template <class T>
struct SgdUpdate {
  T lr, decay;

  template <class V>
  constexpr void operator()(V& weight, V gradient, V* /*state*/) const {
    weight -= lr * with_decay(gradient, weight, decay);
  }
};

template <class T>
struct MomentumUpdate {
  T lr, momentum, decay;

  template <class V>
  constexpr void operator()(V& weight, V gradient, V* state) const {
    V& velocity = state[0];
    velocity = momentum * velocity + with_decay(gradient, weight, decay);
    weight -= lr * velocity;
  }
};

/// Adam's decay joins the gradient; AdamW's shrinks the weight, to `kept` times its value.
template <class T>
struct AdamUpdate {
  T step_size, beta1, rest1, beta2, rest2, root_correction, eps, decay, kept;

  template <class V>
  constexpr void operator()(V& weight, V gradient, V* state) const {
    using std::sqrt;
    V& mean = state[0];
    V& square = state[1];
    gradient = with_decay(gradient, weight, decay);
    // Interpolating from the nearer end keeps a small gradient after a large one when beta1 is near 0.
    mean = rest1 < beta1 ? mean + rest1 * (gradient - mean) : gradient - beta1 * (gradient - mean);
    square = beta2 * square + rest2 * gradient * gradient;
    weight = kept * weight - step_size * mean / (sqrt(square) / root_correction + eps);
  }
};

template <class T, class Rule>
AdamUpdate<T> adam_update(const Rule& rule, Index step, double decay, double kept) {
  const auto correction = [step](double beta) { return 1 - std::pow(beta, static_cast<double>(step)); };
  return {.step_size = static_cast<T>(rule.lr / correction(rule.beta1)),
          .beta1 = static_cast<T>(rule.beta1),
          .rest1 = static_cast<T>(1 - rule.beta1),
          .beta2 = static_cast<T>(rule.beta2),
          .rest2 = static_cast<T>(1 - rule.beta2),
          .root_correction = static_cast<T>(std::sqrt(correction(rule.beta2))),
          .eps = static_cast<T>(rule.eps),
          .decay = static_cast<T>(decay),
          .kept = static_cast<T>(kept)};
}

}  // namespace detail

/// Plain gradient descent. Weight decay is added to the gradient.
struct Sgd {
  double lr = 1e-3;
  double weight_decay = 0;

  static constexpr int slots = 0;

  void validate() const {
    detail::check_non_negative("Sgd", "lr", lr);
    detail::check_non_negative("Sgd", "weight_decay", weight_decay);
  }

  template <class T>
  [[nodiscard]] detail::SgdUpdate<T> at_step(Index /*step*/, bool decay) const {
    return {static_cast<T>(lr), static_cast<T>(decay ? weight_decay : 0)};
  }
};

/// Gradient descent with momentum and no dampening. Weight decay is added to the gradient.
struct Momentum {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;

  static constexpr int slots = 1;  // the velocity

  void validate() const {
    detail::check_non_negative("Momentum", "lr", lr);
    detail::check_non_negative("Momentum", "momentum", momentum);
    detail::check_non_negative("Momentum", "weight_decay", weight_decay);
  }

  template <class T>
  [[nodiscard]] detail::MomentumUpdate<T> at_step(Index /*step*/, bool decay) const {
    return {static_cast<T>(lr), static_cast<T>(momentum), static_cast<T>(decay ? weight_decay : 0)};
  }
};

/// Adam. Weight decay is added to the gradient, and so passes through the moments.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr int slots = 2;  // running means of the gradient and of its square

  void validate() const { detail::check_adam("Adam", *this); }

  template <class T>
  [[nodiscard]] detail::AdamUpdate<T> at_step(Index step, bool decay) const {
    return detail::adam_update<T>(*this, step, decay ? weight_decay : 0, 1);
  }
};

/// Adam with decoupled weight decay: each step first scales the weight by `1 - lr * weight_decay`.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr int slots = 2;  // running means of the gradient and of its square

  void validate() const { detail::check_adam("AdamW", *this); }

  template <class T>
  [[nodiscard]] detail::AdamUpdate<T> at_step(Index step, bool decay) const {
    return detail::adam_update<T>(*this, step, 0, decay ? 1 - lr * weight_decay : 1);
  }
};

}  // namespace tgraph
