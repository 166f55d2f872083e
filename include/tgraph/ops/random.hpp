// Random numbers in a graph, and dropout. A draw depends on the seed, the step, the call, the indices of
// the scans around it and the element's global index, so a recomputation draws the same again.
#pragma once

#include <tgraph/core/random.hpp>
#include <tgraph/ops/loop.hpp>
#include <tgraph/ops/math.hpp>

namespace tgraph {
namespace detail {

/// The key of one random stream in the current step.
struct Key : Op {
  static constexpr std::string_view name = "key";
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, i64> && std::same_as<In, i64>;
};

struct Mix : Elementwise<2> {
  static constexpr std::string_view name = "mix";
  template <class Out, class In>
  static constexpr bool accepts = Key::accepts<Out, In>;
  template <class Out>
  static constexpr i64 apply(i64 key, i64 counter) {
    return static_cast<i64>(
        random_bits(static_cast<std::uint64_t>(key), static_cast<std::uint64_t>(counter)));
  }
};

struct Uniform : Op {
  static constexpr std::string_view name = "uniform";
  template <class Out, class In>
  static constexpr bool accepts = std::floating_point<Out> && std::same_as<In, i64>;
};

struct Mode {
  int setting = none;
  int choice = none;       // a number that a choice shares with its gradients
  bool is_switch = false;  // it goes by its setting alone
};

/// Operand 1 in training, unless it has a setting that is 0; otherwise operand 0.
struct Choice : Op {
  static constexpr std::string_view name = "choice";
  static constexpr Behaviour does{.made_by = MadeBy::bind, .freedom = Freedom::repeats};
  static constexpr Ref gradient(const Backward& b) {
    const Id zero = number(b.grad, 0).id;
    return b.out.context->emit<Choice>(b.grad.dtype(), b.grad.shape(),
                                       {b.operand == 0 ? b.grad.id : zero, b.operand == 0 ? zero : b.grad.id},
                                       b.attrs());
  }
};

/// Of a new stream, in the current pass of each scan.
constexpr Ref random_key(Context& context) {
  Ref key = emit_leaf<Key>(context, DType::i64, {}, Numbered{context.streams++});
  for (Id scan = context.scope; scan != top_scope; scan = context.graph.scopes[scan].parent) {
    key = map<Mix>(key, each(emit_leaf<Iota>(context, DType::i64, {context.graph.scopes[scan].dim}), scan));
  }
  return key;
}

/// Values in [0, 1), of the type and shape of `like`.
constexpr Ref uniform_like(Ref like, Ref key) {
  return like.context->emit<Uniform>(like.dtype(), like.shape(), {key.id});
}

constexpr int rate_index(Graph& graph, Setting rate) {
  if (!(rate.value >= 0 && rate.value < 1)) {
    fail("tgraph::dropout: the rate is ", rate.value, "; it must be at least 0 and below 1.");
  }
  const int setting = setting_index(graph, rate);
  graph.settings[setting].is_rate = true;
  return setting;
}

constexpr Ref drop_with(Ref x, int setting, Ref key) {
  Context& context = *x.context;
  const Ref chance = emit_leaf<Constant>(context, x.dtype(), {}, Literal{.setting = setting});
  const Ref one = number(x, 1);
  const Ref scale = one / (one - chance);
  const Ref dropped = map<Less>(uniform_like(x, key), chance);
  const Ref mask = choose(dropped, number(x, 0), scale);
  // Bind folds a product with one away, here and in the gradient, so dropout that is off costs nothing.
  return x * context.emit<Choice>(x.dtype(), x.shape(), {one.id, mask.id}, Mode{.setting = setting});
}

constexpr Ref drop(Ref x, Setting rate) {
  const int setting = rate_index(x.context->graph, rate);
  return x.context->eager ? x : drop_with(x, setting, random_key(*x.context));
}

}  // namespace detail

/// Uniform values in [0, 1), with 24 random bits. Each run draws new ones, which depend on the seed and on an
/// element's global index, and not on the mesh or the chunks.
template <std::floating_point T, Dimension... Ds>
constexpr Value<T, Ds...> rand(AnyValue auto anchor, detail::Where where = detail::Where::current()) {
  using namespace detail;
  const CallSite site(ref_of(anchor), where);
  Context& context = *ref_of(anchor).context;
  const Id key = random_key(context).id;
  return Access::wrap<Value<T, Ds...>>(
      context.emit<Uniform>(dtype_of<T>, Dims<Ds...>::shape(context.graph), {key}));
}

/// Standard normal values, likewise.
template <std::floating_point T, Dimension... Ds>
constexpr Value<T, Ds...> randn(AnyValue auto anchor, detail::Where where = detail::Where::current()) {
  const detail::CallSite site(detail::ref_of(anchor), where);
  const auto radius = tgraph::sqrt(-2 * tgraph::log(1 - rand<T, Ds...>(anchor)));
  return radius * tgraph::cos(2 * std::numbers::pi * rand<T, Ds...>(anchor));
}

/// In a trainer, zeroes each element with probability `rate` and scales the others by `1 / (1 - rate)`.
/// Elsewhere it returns `x`. The rate lies in [0, 1).
template <AnyValue V, Scalar Rate>
constexpr auto dropout(V x, Rate rate, detail::Where where = detail::Where::current()) {
  using T = typename V::element_type;
  const detail::CallSite site(detail::ref_of(x), where);
  if constexpr (detail::check_element_type<std::floating_point<T>, T>()) {
    return detail::Access::wrap<V>(detail::drop(detail::ref_of(x), detail::as_setting(rate)));
  } else {
    return x;
  }
}

}  // namespace tgraph
