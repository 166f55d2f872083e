// The built-in update rules, with the defaults and the arithmetic of PyTorch, or else of their papers.
#pragma once

#include <tgraph/optim/rule.hpp>

namespace tgraph {
namespace detail {

inline void check_beta(const char* rule, const char* setting, double value) {
  if (!(value >= 0 && value < 1)) {
    fail("tgraph::", rule, ": ", setting, " is ", value, "; it must be at least 0 and below 1.");
  }
}

/// Checks those of the usual settings that the rule has.
void check_settings(const char* name, const auto& rule) {
  check_non_negative(name, "lr", rule.lr);
  check_non_negative(name, "weight_decay", rule.weight_decay);
  if constexpr (requires { rule.eps; }) check_non_negative(name, "eps", rule.eps);
  if constexpr (requires { rule.momentum; }) check_non_negative(name, "momentum", rule.momentum);
  if constexpr (requires { rule.lr_decay; }) check_non_negative(name, "lr_decay", rule.lr_decay);
  if constexpr (requires { rule.alpha; }) check_beta(name, "alpha", rule.alpha);
  if constexpr (requires { rule.beta1; }) check_beta(name, "beta1", rule.beta1);
  if constexpr (requires { rule.beta2; }) check_beta(name, "beta2", rule.beta2);
}

/// Adds weight decay. Zero is skipped rather than multiplied, so that an infinite weight does not turn NaN.
template <class T>
struct Decay {
  Decay(double rate, bool applies) : rate_(static_cast<T>(applies ? rate : 0)) {}

  template <class V>
  constexpr V operator()(V gradient, V weight) const {
    return rate_ == 0 ? gradient : gradient + rate_ * weight;
  }

 private:
  T rate_;
};

/// A running mean that keeps `beta` of itself.
template <class T>
struct Average {
  explicit Average(double beta) : kept_(static_cast<T>(beta)), rest_(static_cast<T>(1 - beta)) {}

  // Interpolating from the nearer end keeps a small value after a large one when beta is near 0.
  template <class V>
  constexpr V operator()(V mean, V x) const {
    return rest_ < kept_ ? mean + rest_ * (x - mean) : x - kept_ * (x - mean);
  }
  template <class V>
  [[nodiscard]] constexpr V of_squares(V mean, V x) const {
    return kept_ * mean + rest_ * x * x;
  }

 private:
  T kept_, rest_;
};

/// Takes a gradient into Adam's moments, and returns `rate` times their corrected quotient.
template <class T, bool KeepsMaximum = false>
auto adam_direction(const auto& rule, Index step, double rate) {
  const auto correction = [step](double beta) { return 1 - std::pow(beta, static_cast<double>(step)); };
  return [first = Average<T>(rule.beta1), second = Average<T>(rule.beta2), eps = T(rule.eps),
          size = T(rate / correction(rule.beta1)),
          root = T(1 / std::sqrt(correction(rule.beta2)))](auto gradient, auto* state) {
    state[0] = first(state[0], gradient);
    state[1] = second.of_squares(state[1], gradient);
    if constexpr (KeepsMaximum) state[2] = math::max(state[2], state[1]);
    return size * state[0] / (math::sqrt(state[KeepsMaximum ? 2 : 1]) * root + eps);
  };
}

}  // namespace detail

// Weight decay is added to the gradient, unless a rule calls it decoupled: then each step first scales the
// weight by `1 - lr * weight_decay`.

struct Sgd {
  double lr = 1e-3;
  double weight_decay = 0;

  static constexpr auto state = state_names();
  void validate() const { detail::check_settings("Sgd", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index /*step*/, bool decay) const {
    return [rate = T(lr), decayed = detail::Decay<T>(weight_decay, decay)](
               auto& weight, auto gradient, auto* /*kept*/) { weight -= rate * decayed(gradient, weight); };
  }
};

/// With no dampening.
struct Momentum {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;
  bool nesterov = false;

  static constexpr auto state = state_names("momentum_buffer");
  void validate() const { detail::check_settings("Momentum", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index /*step*/, bool decay) const {
    return [rate = T(lr), mu = T(momentum), ahead = nesterov,
            decayed = detail::Decay<T>(weight_decay, decay)](auto& weight, auto gradient, auto* velocity) {
      gradient = decayed(gradient, weight);
      *velocity = mu * *velocity + gradient;
      weight -= rate * (ahead ? gradient + mu * *velocity : *velocity);
    };
  }
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto state = state_names("exp_avg", "exp_avg_sq");
  void validate() const { detail::check_settings("Adam", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return [move = detail::adam_direction<T>(*this, step, lr),
            decayed = detail::Decay<T>(weight_decay, decay)](auto& weight, auto gradient, auto* moments) {
      weight -= move(decayed(gradient, weight), moments);
    };
  }
};

/// Adam with decoupled weight decay.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr auto state = Adam::state;
  void validate() const { detail::check_settings("AdamW", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return
        [move = detail::adam_direction<T>(*this, step, lr), kept = T(decay ? 1 - lr * weight_decay : 1)](
            auto& weight, auto gradient, auto* moments) { weight = kept * weight - move(gradient, moments); };
  }
};

/// AdamW whose moments take 8 bits each. It keeps no master of a bf16 weight. Both round at random, so that
/// changes too small for their bits still count on average.
struct AdamW8 {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr auto state = Adam::state;
  /// For the library.
  static constexpr std::array small_state_signs = {true, false};
  void validate() const { detail::check_settings("AdamW8", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return AdamW{lr, beta1, beta2, eps, weight_decay}.at_step<T>(step, decay);
  }
};

/// Adam that divides by the largest second moment so far.
struct AmsGrad {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto state = state_names("exp_avg", "exp_avg_sq", "max_exp_avg_sq");
  void validate() const { detail::check_settings("AmsGrad", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return [move = detail::adam_direction<T, true>(*this, step, lr),
            decayed = detail::Decay<T>(weight_decay, decay)](auto& weight, auto gradient, auto* moments) {
      weight -= move(decayed(gradient, weight), moments);
    };
  }
};

/// Not centered, and with no momentum.
struct RmsProp {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto state = state_names("square_avg");
  void validate() const { detail::check_settings("RmsProp", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index /*step*/, bool decay) const {
    return [rate = T(lr), mean = detail::Average<T>(alpha), floor = T(eps),
            decayed = detail::Decay<T>(weight_decay, decay)](auto& weight, auto gradient, auto* square) {
      gradient = decayed(gradient, weight);
      *square = mean.of_squares(*square, gradient);
      weight -= rate * gradient / (math::sqrt(*square) + floor);
    };
  }
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double eps = 1e-10;
  double weight_decay = 0;

  static constexpr auto state = state_names("sum");
  void validate() const { detail::check_settings("Adagrad", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return [rate = T(lr / (1 + static_cast<double>(step - 1) * lr_decay)), floor = T(eps),
            decayed = detail::Decay<T>(weight_decay, decay)](auto& weight, auto gradient, auto* sum) {
      gradient = decayed(gradient, weight);
      *sum += gradient * gradient;
      weight -= rate * gradient / (math::sqrt(*sum) + floor);
    };
  }
};

/// Chen et al. 2023 (arXiv 2302.06675). Weight decay is decoupled.
struct Lion {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;

  static constexpr auto state = state_names("exp_avg");
  void validate() const { detail::check_settings("Lion", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index /*step*/, bool decay) const {
    return [rate = T(lr), fast = detail::Average<T>(beta1), slow = detail::Average<T>(beta2),
            kept = T(decay ? 1 - lr * weight_decay : 1)](auto& weight, auto gradient, auto* mean) {
      weight = kept * weight - rate * math::sign(fast(*mean, gradient));
      *mean = slow(*mean, gradient);
    };
  }
};

/// You et al. 2019 (arXiv 1904.00962). Weight decay joins Adam's direction, and each tensor then moves by
/// `lr` times its own norm. One layer of a stacked parameter is a tensor.
struct Lamb {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 1e-2;

  static constexpr auto state = Adam::state;
  void validate() const { detail::check_settings("Lamb", *this); }

  template <class T>
  [[nodiscard]] auto at_step(Index step, bool decay) const {
    return [direction = detail::adam_direction<T>(*this, step, 1),
            decayed = detail::Decay<T>(weight_decay, decay)](auto weight, auto gradient, auto* moments) {
      return decayed(direction(gradient, moments), weight);
    };
  }

  [[nodiscard]] constexpr double rate(double weight_norm, double direction_norm) const {
    return weight_norm > 0 && direction_norm > 0 ? lr * weight_norm / direction_norm : lr;
  }
};

}  // namespace tgraph
