// Convolution, pooling and batch normalization, composed from the public ops.
#pragma once

#include <limits>
#include <tgraph/ops/all.hpp>

namespace tgraph {
namespace detail {

template <class V, class... Slides>
using Slid = decltype(slid<Slides...>(typename V::dims{}));

/// The result of a pooling that has reported a mistake.
template <class V, class... Slides>
constexpr auto stand_in_for_pool(V x) {
  return stand_in<typename V::element_type,
                  std::conditional_t<Slid<V, Slides...>::distinct, Slid<V, Slides...>, typename V::dims>>(
      ref_of(x));
}

}  // namespace detail

/// Each window of `x` times `weight`, summed over the taps and the channels `In`. A further dimension that
/// both have divides the channels into groups. The result has the dimensions of `x` but `In`, then the new
/// ones of `weight`. It is fastest with the channels last in `x`, and `weight` as [taps..., In, Out].
template <Dimension... In, AnyValue X, AnyValue W, class... Slides>
constexpr auto conv(X x, W weight, const Window<Slides...>& window,
                    detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  if constexpr (check_windows<X, Slides...>()) {
    return contract<In..., typename Slides::tap...>(unfold(x, window), weight);
  } else {
    using Own = typename decltype(stand_in_for_pool<X, Slides...>(x))::dims;
    return stand_in<typename X::element_type,
                    Without<Union<Own, typename W::dims>, Dims<In..., typename Slides::tap...>>>(ref_of(x));
  }
}

/// The transpose of `conv`: each element of `x` times `weight`, summed over `In`, is added to its window in
/// the result. A slide goes from a dimension of `x` to one of the result, and the padding is cut off that.
template <Dimension... In, AnyValue X, AnyValue W, class... Slides>
constexpr auto conv_transpose(X x, W weight, const Window<Slides...>& window,
                              detail::PerSlide<sizeof...(Slides)> output_padding = 0,
                              detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename X::element_type;
  using Taps = Dims<typename Slides::tap...>;
  using Own = typename X::dims;
  using Kept = Without<Without<decltype(Own{} + Without<typename W::dims, Own>{}), Dims<In...>>, Taps>;
  using Result = decltype(slid<Slides...>(Kept{}));
  const CallSite site(ref_of(x), where);
  if constexpr (!check_windows<X, Slides...>()) {
    return stand_in<T, Kept>(ref_of(x));
  } else if constexpr (!check_distinct<Result>()) {
    return stand_in<T, Kept>(ref_of(x));
  } else if constexpr (check_contraction<Dims<In...>, Own, typename W::dims>() && check_operands<X, W>() &&
                       check_in_operand<Taps, typename W::dims>() &&
                       check_in_operand<Dims<typename Slides::from...>, Kept>()) {
    Graph& graph = context_of(ref_of(x), ref_of(weight)).graph;
    const Shape kept = Kept::shape(graph);
    return typed<T, Result>(
        fold_at(ref_of(x), ref_of(weight), kept, specs_of(window, graph, kept), output_padding.of));
  } else {
    return stand_in<T, Result>(ref_of(x));
  }
}

/// The largest value in each window. Padding does not count, and the gradient goes to the first maximum.
template <AnyValue V, class... Slides>
constexpr auto max_pool(V x, const Window<Slides...>& window,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_windows<V, Slides...>()) {
    return detail::reduce<detail::MaxPool, detail::Dims<typename Slides::tap...>>(
        unfold(x, window, -std::numeric_limits<double>::infinity()), where);
  } else {
    return detail::stand_in_for_pool<V, Slides...>(x);
  }
}

/// The mean of each window. Padding counts as zeros.
template <AnyValue V, class... Slides>
constexpr auto avg_pool(V x, const Window<Slides...>& window,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_windows<V, Slides...>()) {
    return mean<typename Slides::tap...>(unfold(x, window));
  } else {
    return detail::stand_in_for_pool<V, Slides...>(x);
  }
}

/// The parameters of `batch_norm`. `weight` and `running_var` usually start as ones.
template <Dimension Channel, std::floating_point T = f32>
struct BatchNorm {
  BOOST_HANA_DEFINE_STRUCT(BatchNorm, (Value<T, Channel>, weight), (Value<T, Channel>, bias),
                           (Value<T, Channel>, running_mean), (Value<T, Channel>, running_var));
};

template <class Channel, class T>
struct detail::StatisticsOf<BatchNorm<Channel, T>> {
  static constexpr bool has(std::string_view member) { return member.starts_with("running_"); }
};

/// Normalizes each channel, then scales and shifts it. A trainer takes the statistics over all the other
/// dimensions, whatever their shards, and moves the running ones toward them. Elsewhere, and if they
/// are frozen, the running ones count.
template <class T, class... Ds, class Channel, Scalar Epsilon = double, Scalar Momentum = double>
constexpr Value<T, Ds...> batch_norm(Value<T, Ds...> x, const BatchNorm<Channel, T>& w,
                                     Epsilon epsilon = 1e-5, Momentum momentum = 0.1,
                                     detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(x), where);
  if constexpr (check_in_operand<Dims<Channel>, Dims<Ds...>>()) {
    return [&]<class... Others>(Dims<Others...> others) {
      static_assert(sizeof...(Others) > 0, "tgraph::batch_norm: x needs a dimension besides the channels.");
      const auto count = count_of<T>(others, x);
      const auto center = mean<Others...>(x);
      const auto centered = x - center;
      const auto squares = contract<Others...>(centered, centered);
      assign(w.running_mean, w.running_mean + (center - w.running_mean) * momentum);
      // One sample says nothing of the variance.
      const auto variance = tgraph::where(count > 1, squares / (count - 1), w.running_var);
      assign(w.running_var, w.running_var + (variance - w.running_var) * momentum);
      const auto scale =
          w.weight * rsqrt(if_learning(w.running_var, squares / count, w.running_var) + epsilon);
      // Far from 0, a batch's values lose fewer bits if its mean goes first. The running mean joins the bias.
      return if_learning(w.running_mean, centered, x) * scale +
             if_learning(w.running_mean, w.bias, w.bias - w.running_mean * scale);
    }(Without<Dims<Ds...>, Dims<Channel>>{});
  } else {
    return x;
  }
}

}  // namespace tgraph
