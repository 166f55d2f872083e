// Losses. Each takes a `Reduction` as a template argument: `mean`, `sum`, or `none` for every element's own.
#pragma once

#include <tgraph/nn/reductions.hpp>

namespace tgraph {
namespace detail {

template <class Rows, class Labels>
constexpr auto check_labels() {
  constexpr bool same = Rows::template inside<Labels> && Labels::template inside<Rows>;
  static_assert(same, "tgraph::cross_entropy: labels need every dimension of the logits but the classes.");
  return same;
}

template <class Weight, class Wanted>
constexpr auto check_class_weights() {
  constexpr bool fits = !AnyValue<Weight> || std::same_as<Weight, Wanted>;
  static_assert(fits,
                "tgraph::cross_entropy: the weight needs the logits' element type, and the classes alone.");
  return fits;
}

template <Reduction R>
constexpr auto reduced(AnyValue auto losses) {
  static_assert(R == Reduction::mean || R == Reduction::sum || R == Reduction::none,
                "tgraph: a loss takes the reduction mean, sum or none.");
  if constexpr (R == Reduction::none) {
    return losses;
  } else if constexpr (R == Reduction::sum) {
    return sum(losses);
  } else {
    return mean(losses);
  }
}

constexpr bool is_zero(Setting number) { return number.name.empty() && number.value == 0; }

/// For weights that are all 1.
struct Unweighted {};

}  // namespace detail

/// The label of a position that `cross_entropy` leaves out.
inline constexpr i64 ignored_label = -100;

namespace detail {

template <class Class, Reduction R, class Logits, class Labels, class Weight>
constexpr auto classification_loss(Logits logits, Labels labels, [[maybe_unused]] Weight weight,
                                   Setting smoothing) {
  using T = typename Logits::element_type;
  constexpr bool weighs = AnyValue<Weight>;
  if (!(smoothing.value >= 0 && smoothing.value <= 1))
    fail("tgraph::cross_entropy: the label smoothing is ", smoothing.value, "; it must be from 0 to 1.");
  const auto counts = not_equal(labels, ignored_label);
  const auto classes = tgraph::where(counts, labels, 0);
  // Picked first, so that the logits are dead by the time that their exponentials need room.
  const auto picked = gather<Class>(logits, classes);
  const auto top = tgraph::max<Class>(stop_gradient(logits));
  const auto shifted = logits - top;
  const auto normalizer = tgraph::log(sum<Class>(tgraph::exp(shifted)));
  auto losses = normalizer - (picked - top);
  Value<T> count;
  if constexpr (weighs) {
    const auto own = tgraph::where(counts, gather<Class>(weight, classes), 0);
    losses = losses * own;
    count = sum(own);
  }
  if (!is_zero(smoothing)) {
    auto uniform = normalizer;
    if constexpr (weighs) {
      uniform = normalizer * mean(weight) - mean<Class>(shifted * weight);
    } else {
      uniform = normalizer - mean<Class>(shifted);
    }
    // A Setting may be 0, and a masked logit makes the other term infinite.
    const auto share = full<T>(logits, smoothing);
    losses = losses * (1 - share) + tgraph::where(share > 0, uniform, 0) * share;
  }
  if constexpr (R == Reduction::mean) {
    const auto total = sum(tgraph::where(counts, losses, 0));
    if constexpr (!weighs) count = cast<T>(sum(cast<i64>(counts)));
    return Access::wrap<Value<T>>(mean_over_labels(ref_of(total), ref_of(count)));
  } else {
    return reduced<R>(tgraph::where(counts, losses, 0));
  }
}

template <class Class, Reduction R, class Logits, class Labels, class Weight>
constexpr auto checked_classification(Logits logits, Labels labels, Weight weight, Setting smoothing,
                                      Where where) {
  using Rows = Without<typename Logits::dims, Dims<Class>>;
  using Shown = std::conditional_t<R == Reduction::none, Rows, Dims<>>;
  const CallSite site(ref_of(logits), where);
  if constexpr (!check_in_operand<Dims<Class>, typename Logits::dims>()) {
    return stand_in<typename Logits::element_type, Shown>(ref_of(logits));
  } else if constexpr (check_labels<Rows, typename Labels::dims>() &&
                       check_class_weights<Weight, Value<typename Logits::element_type, Class>>()) {
    return classification_loss<Class, R>(logits, labels, weight, smoothing);
  } else {
    return stand_in<typename Logits::element_type, Shown>(ref_of(logits));
  }
}

}  // namespace detail

/// -log softmax(logits)[label], for the labels that are not `ignored_label`. If all are, the mean is NaN, but
/// in a trainer 0.
template <Dimension Class, Reduction R = Reduction::mean, AnyValue Logits, AnyValue Labels,
          Scalar Smoothing = double>
constexpr auto cross_entropy(Logits logits, Labels labels, Smoothing label_smoothing = 0,
                             detail::Where where = detail::Where::current()) {
  return detail::checked_classification<Class, R>(logits, labels, detail::Unweighted{},
                                                  detail::as_setting(label_smoothing), where);
}

/// With a weight for each class. The mean then divides by the sum of the labels' weights.
template <Dimension Class, Reduction R = Reduction::mean, AnyValue Logits, AnyValue Labels,
          Scalar Smoothing = double>
constexpr auto cross_entropy(Logits logits, Labels labels, AnyValue auto weight,
                             Smoothing label_smoothing = 0, detail::Where where = detail::Where::current()) {
  return detail::checked_classification<Class, R>(logits, labels, weight, detail::as_setting(label_smoothing),
                                                  where);
}

/// `pos_weight` multiplies the loss of the positive targets.
template <Reduction R = Reduction::mean, AnyValue V, class Weight = detail::Unweighted>
constexpr auto binary_cross_entropy_with_logits(V logits, Operand auto targets,
                                                [[maybe_unused]] Weight pos_weight = {},
                                                detail::Where where = detail::Where::current()) {
  using T = typename V::element_type;
  const detail::CallSite site(detail::ref_of(logits), where);
  const auto truth = full<T>(logits, 1) * targets;
  const auto positive = log_sigmoid(logits);
  if constexpr (std::same_as<Weight, detail::Unweighted>) {
    return detail::reduced<R>((1 - truth) * logits - positive);
  } else {
    return detail::reduced<R>((truth - 1) * log_sigmoid(-logits) - truth * pos_weight * positive);
  }
}

template <Reduction R = Reduction::mean>
constexpr auto mse_loss(AnyValue auto x, Operand auto targets,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  const auto error = x - targets;
  return detail::reduced<R>(error * error);
}

/// Half the squared error up to `delta`, and from there a straight line.
template <Reduction R = Reduction::mean, AnyValue V, Scalar Delta = double>
constexpr auto huber_loss(V x, Operand auto targets, Delta delta = 1,
                          detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if (const double given = detail::as_setting(delta).value; !(given > 0))
    detail::fail("tgraph::huber_loss: delta is ", given, "; it must be above 0.");
  const auto error = x - targets;
  const auto limit = full<typename V::element_type>(x, delta);
  const auto slope = tgraph::clamp(error, -limit, limit);
  return detail::reduced<R>(slope * (error - 0.5 * slope));
}

/// targets * (log(targets) - log_probabilities). With `log_target`, the targets are logarithms too.
template <Reduction R = Reduction::mean>
constexpr auto kl_div(AnyValue auto log_probabilities, AnyValue auto targets, bool log_target = false,
                      detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(targets), where);
  if (log_target) return detail::reduced<R>((targets - log_probabilities) * tgraph::exp(targets));
  const auto logarithms = tgraph::log(tgraph::where(equal(targets, 0), 1, targets));
  return detail::reduced<R>((logarithms - log_probabilities) * targets);
}

}  // namespace tgraph
