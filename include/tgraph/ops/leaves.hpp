// Ops with no operand: inputs, parameters, constants and iota.
#pragma once

#include <limits>
#include <tgraph/graph/value.hpp>
#include <utility>

namespace tgraph {
namespace detail {

struct Input : Op {
  static constexpr std::string_view name = "input";
  static constexpr Behaviour does{.lies = Lies::with_caller};
};

struct Parameter : Op {
  static constexpr std::string_view name = "parameter";
  static constexpr Behaviour does{.lies = Lies::in_weights};
};

/// A literal, a setting or a dimension's size.
struct Constant : Op {
  static constexpr std::string_view name = "constant";
};

struct Iota : Op {
  static constexpr std::string_view name = "iota";
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, In> && !std::same_as<Out, bool>;
};

/// No loop changes a leaf, so each stands at the top, where every scope can read it.
template <class O>
constexpr Ref emit_leaf(Context& context, DType dtype, const Shape& shape, const Details& details = {}) {
  const InScope top(context, top_scope);
  return context.emit<O>(dtype, shape, {}, details);
}

/// Settings are held as doubles, which hold every integer up to this one.
inline constexpr double largest_exact_integer = 0x1p53;

/// Whether the integer type `T` holds `number`, without its fraction.
template <class T, class Number>
constexpr bool fits_in(Number number) {
  if constexpr (std::floating_point<Number>) {
    constexpr auto lowest = static_cast<Number>(std::numeric_limits<T>::min());
    return number >= lowest && number < -lowest;
  } else {
    return std::in_range<T>(+number);
  }
}

template <class Number>
  requires std::is_arithmetic_v<Number>
constexpr Ref constant(Context& context, DType dtype, Number number) {
  Literal attrs{.value = static_cast<double>(number)};
  if (dtype == DType::boolean) {
    attrs.integer = attrs.value == 0 ? 0 : 1;
  } else if (!is_floating(dtype)) {
    if (!(dtype == DType::i32 ? fits_in<i32>(number) : fits_in<i64>(number)))
      fail("tgraph: the constant ", +number, " must fit its element type, which is ", name_of(dtype), ".");
    attrs.integer = static_cast<i64>(number);
  } else if (std::integral<Number> && dtype == DType::f32) {
    attrs.value = double{static_cast<f32>(number)};  // by way of a double, it would be rounded twice
  }
  return emit_leaf<Constant>(context, dtype, {}, attrs);
}

/// The setting's place in the graph, added on first use. One with no name is a literal.
constexpr int setting_index(Graph& graph, Setting setting) {
  for (int i = 0; i < graph.settings.size() && !setting.name.empty(); ++i) {
    if (graph.settings[i].name != setting.name) continue;
    if (graph.settings[i].given != setting.value) {
      fail("tgraph: the setting ", setting.name, " has two default values.");
    }
    return i;
  }
  return graph.settings.add({setting.name, setting.value});
}

constexpr Setting as_setting(Setting setting) { return setting; }
template <class Number>
constexpr Setting as_setting(Number literal) {
  const auto value = static_cast<double>(literal);
  if constexpr (std::integral<Number> && sizeof(Number) >= sizeof(double)) {
    // Twice this is the least number that the type does not hold.
    constexpr auto half = static_cast<double>(Number{1} << (std::numeric_limits<Number>::digits - 1));
    if (value >= 2 * half || static_cast<Number>(value) != literal) {
      fail("tgraph: an attribute or a setting is a double, which cannot hold ", literal,
           ". Pass it as an i64 tensor.");
    }
  }
  return {"", value};
}

constexpr Ref constant(Context& context, DType dtype, Setting setting) {
  return emit_leaf<Constant>(context, dtype, {}, Literal{.setting = setting_index(context.graph, setting)});
}

constexpr Ref zeros_like(Ref x) { return arrange(constant(*x.context, x.dtype(), 0), x.shape()); }

/// What a call returns after it has reported a mistake, so that the model goes on without a second error.
/// It is the only constant with a position.
constexpr Ref stand_in_for(Context& context, DType dtype) {
  return emit_leaf<Constant>(context, dtype, {}, {Literal{}, {.position = 0}});
}

constexpr Ref stand_in_for(Ref x) { return stand_in_for(*x.context, x.dtype()); }

template <class T, class List>
constexpr auto stand_in(Ref anchor) {
  return typed<T, List>(stand_in_for(*anchor.context, dtype_of<T>));
}

constexpr bool has_stand_in(const Graph& graph) {
  for (const NodeRecord& node : graph.nodes) {
    if (node.attrs.are<Literal>() && node.at.position != none) return true;
  }
  return false;
}

template <class T, class Number>
constexpr auto check_number() {
  constexpr bool suits = std::floating_point<T> || !Scalar<Number> || std::integral<Number>;
  static_assert(suits, "tgraph: a fraction or a Setting needs a floating operand. Use tgraph::cast.");
  return suits;
}

}  // namespace detail

// `anchor` is any Value of the model. It only tells these calls which graph they belong to.

/// `number` at every index.
template <Element T, Dimension... Ds, Scalar S>
constexpr Value<T, Ds...> full(AnyValue auto anchor, S number,
                               detail::Where where = detail::Where::current()) {
  const detail::Ref ref = detail::ref_of(anchor);
  const detail::CallSite site(ref, where);
  detail::check_number<T, S>();
  return detail::typed<T, detail::Dims<Ds...>>(detail::constant(*ref.context, dtype_of<T>, number));
}

/// The global size of `D`, however it is sharded or chunked.
template <Dimension D, Element T = i64>
constexpr Value<T> extent(AnyValue auto anchor, detail::Where where = detail::Where::current()) {
  const detail::Ref ref = detail::ref_of(anchor);
  const detail::CallSite site(ref, where);
  const detail::Id dim = ref.context->graph.dim(D::spec);
  return detail::typed<T, detail::Dims<>>(detail::emit_leaf<detail::Constant>(
      *ref.context, dtype_of<T>, {}, detail::Literal{.size_of_dim = dim}));
}

/// 0, 1, 2, ... along `D`.
template <Dimension D, Element T = i64>
constexpr Value<T, D> iota(AnyValue auto anchor, detail::Where where = detail::Where::current()) {
  const detail::Ref ref = detail::ref_of(anchor);
  const detail::CallSite site(ref, where);
  if constexpr (detail::check_element_type<detail::Iota::accepts<T, T>, T>()) {
    const detail::Id dim = ref.context->graph.dim(D::spec);
    return detail::typed<T, detail::Dims<D>>(
        detail::emit_leaf<detail::Iota>(*ref.context, dtype_of<T>, {dim}));
  } else {
    return detail::stand_in<T, detail::Dims<D>>(ref);
  }
}

}  // namespace tgraph
