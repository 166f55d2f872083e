// Normalizations that keep no statistics.
#pragma once

#include <tgraph/ops/all.hpp>

namespace tgraph {
namespace detail {

template <class Channel, class Group>
constexpr auto name_within_group() {
  constexpr auto first = suffixed<Channel::spec.name.size()>(Channel::spec.name, "_per_");
  return suffixed<first.view().size()>(first.view(),
                                       Name<Group::spec.name.size() + 1>(Group::spec.name).chars);
}

template <class Channel, class Group>
struct WithinGroup : Dim<name_within_group<Channel, Group>()> {};

/// For each channel, the mean of its group.
template <class Channel, class Group, class V>
constexpr V group_mean(V x) {
  using Within = WithinGroup<Channel, Group>;
  auto grouped = split<Channel, Group, Within>(x);
  grouped = typed<typename V::element_type, typename decltype(grouped)::dims>(ref_of(mean<Within>(grouped)));
  return merge<Channel, Group, Within>(grouped);
}

}  // namespace detail

/// Gives `x` mean 0 and variance 1 along `D`, then scales and shifts it.
template <Dimension D, AnyValue V, Scalar Epsilon = double>
constexpr auto layer_norm(V x, Value<typename V::element_type, D> gain,
                          Value<typename V::element_type, D> bias, Epsilon epsilon = 1e-5,
                          detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    const V centered = x - mean<D>(x);
    const auto squares = contract<D>(centered, centered);
    return centered * rsqrt(squares / extent<D, typename V::element_type>(x) + epsilon) * gain + bias;
  } else {
    return x;
  }
}

/// Gives `x` a root mean square of 1 along `D`, then scales it.
template <Dimension D, AnyValue V, Scalar Epsilon = double>
constexpr auto rms_norm(V x, Value<typename V::element_type, D> gain, Epsilon epsilon = 1e-6,
                        detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_in_operand<detail::Dims<D>, typename V::dims>()) {
    return x * rsqrt(contract<D>(x, x) / extent<D, typename V::element_type>(x) + epsilon) * gain;
  } else {
    return x;
  }
}

/// Divides `Channel` into as many groups as `Group` has. Gives each group mean 0 and variance 1 over its
/// channels and `Over`, then scales and shifts each channel.
template <Dimension Channel, Dimension Group, Dimension... Over, AnyValue V, Scalar Epsilon = double>
constexpr V group_norm(V x, Value<typename V::element_type, Channel> gain,
                       Value<typename V::element_type, Channel> bias, Epsilon epsilon = 1e-5,
                       detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Kept = Without<typename V::dims, Dims<Over...>>;
  const CallSite site(ref_of(x), where);
  if constexpr (check_in_operand<Dims<Channel, Over...>, typename V::dims>() &&
                check_element_type<std::floating_point<T>, T>()) {
    const auto count = count_of<T>(Dims<Over...>{}, x);
    const auto sums = typed<T, Kept>(sum_to(ref_of(x), Kept::shape(ref_of(x).context->graph)));
    const V centered = x - group_mean<Channel, Group>(sums / count);
    const auto spread = group_mean<Channel, Group>(contract<Over...>(centered, centered) / count);
    return centered * (rsqrt(spread + epsilon) * gain) + bias;
  } else {
    return x;
  }
}

}  // namespace tgraph
