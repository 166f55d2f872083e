// Typed handles: what a model function takes and returns. The types check dimensions and element types;
// the handle itself is only a context and an index.
#pragma once

#include <tgraph/graph/op.hpp>
#include <tgraph/graph/operators.hpp>
#include <tuple>
#include <utility>

namespace tgraph {

namespace detail {

/// Marks the nodes of a public call with the user's line, for as long as it lives.
class CallSite {
 public:
  constexpr CallSite(Ref anchor, Where where) : context_(anchor.context) {
    if (anchor.id == none) fail("tgraph: a Value was used before anything was assigned to it.");
    if (context_->calls++ == 0) context_->site = {where.file_name(), where.line(), context_->site.region};
  }
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;
  constexpr ~CallSite() { --context_->calls; }

 private:
  Context* context_;
};

/// For a call with a body, whose own calls mark its nodes: marks only those that come before the next call.
constexpr void mark_site(Ref anchor, Where where) { const CallSite site(anchor, where); }

template <class D, class... Ds>
inline constexpr bool is_among = ((D::spec.key == Ds::spec.key) || ...);

template <class D, class... Ds>
inline constexpr int count_among = (int{D::spec.key == Ds::spec.key} + ... + 0);

/// A list of dimension types, with the set operations that result types are made by.
template <class... Ds>
struct Dims {
  static constexpr bool distinct = ((count_among<Ds, Ds...> == 1) && ...);
  template <class... Others>
  static constexpr bool has = (is_among<Others, Ds...> && ...);
  template <class List>
  static constexpr bool inside = List::template has<Ds...>;
  template <class T>
  using ValueOf = Value<T, Ds...>;

  static constexpr Shape shape([[maybe_unused]] Graph& graph) { return {graph.dim(Ds::spec)...}; }
};

template <class... As, class... Bs>
Dims<As..., Bs...> operator+(Dims<As...>, Dims<Bs...>);

/// `List`, with the dimensions of `Old` replaced: `At` by those of `New`, and the others by nothing.
template <class Old, class At, class New, class... Ds>
auto replaced(Dims<Ds...> /*list*/)
    -> decltype((Dims<>{} + ... +
                 std::conditional_t<Old::template has<Ds>,
                                    std::conditional_t<At::template has<Ds>, New, Dims<>>, Dims<Ds>>{}));

template <class List, class Old, class At = Dims<>, class New = Dims<>>
using Replaced = decltype(replaced<Old, At, New>(List{}));

template <class List, class Old>
using Without = Replaced<List, Old>;

/// The dimensions of both. One that holds the other's keeps its order; otherwise `A`'s come first.
template <class A, class B>
using Union =
    std::conditional_t<A::template inside<B> && !B::template inside<A>, B, decltype(A{} + Without<B, A>{})>;

constexpr bool clash(const DimSpec& a, const DimSpec& b) {
  return a.key == b.key && (a.fixed != b.fixed || a.extent_key != b.extent_key);
}

/// The positions of two dimensions that clash, or equal positions. Their order does not depend on the list's,
/// so that the compiler reports a pair once, however often it is met.
constexpr std::pair<std::size_t, std::size_t> find_clash(std::initializer_list<DimSpec> list) {
  const DimSpec* dims = list.begin();
  for (std::size_t i = 0; i < list.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (!clash(dims[i], dims[j])) continue;
      const bool less =
          std::pair(dims[i].fixed, dims[i].extent_key) < std::pair(dims[j].fixed, dims[j].extent_key);
      return less ? std::pair(i, j) : std::pair(j, i);
    }
  }
  return {};
}

// Each `check_` function reports one kind of mistake, with the offending types as its template arguments, and
// returns whether all is well. The op then goes on as if it were right, and no second error follows.
// They return `auto` so that they are instantiated at the call. They are not classes, since Clang discards a
// class whose assertion fails, and with it the model.

template <class Wanted, class Operand>
constexpr auto check_in_operand() {
  constexpr bool present = Wanted::template inside<Operand>;
  static_assert(present, "tgraph: a dimension named in this call is not one of the operand's.");
  return present;
}

template <class List>
constexpr auto check_distinct() {
  static_assert(List::distinct, "tgraph: a dimension would appear twice in one tensor. Give one an Alias.");
  return List::distinct;
}

template <class First, class Second>
constexpr auto check_same_element_type() {
  constexpr bool same = std::is_same_v<First, Second>;
  static_assert(same, "tgraph: the operands' element types differ. Convert one with tgraph::cast.");
  return same;
}

template <bool Supported, class T>
constexpr auto check_element_type() {
  static_assert(Supported, "tgraph: this call does not take this element type. Convert with tgraph::cast.");
  return Supported;
}

template <class First, class Second>
constexpr auto check_same_extent() {
  constexpr bool same = !clash(First::spec, Second::spec);
  static_assert(same, "tgraph: two dimensions have one name but different extents.");
  return same;
}

template <class... Ds>
constexpr auto check_extents(Dims<Ds...> /*list*/) {
  constexpr auto pair = find_clash({Ds::spec...});
  if constexpr (pair.first == pair.second) {
    return true;
  } else {
    using All = std::tuple<Ds...>;
    return check_same_extent<std::tuple_element_t<pair.first, All>, std::tuple_element_t<pair.second, All>>();
  }
}

/// The handle's inside, for the library alone.
struct Access {
  template <class V>
  static constexpr Ref ref(const V& value) {
    if (value.epoch_.now != nullptr && *value.epoch_.now != value.epoch_.then)
      fail("tgraph: this Value is of an Eager that has been reset or destroyed.");
    return value.ref_;
  }
  template <class V>
  static constexpr V wrap(Ref ref) {
    V value;
    value.ref_ = ref;
    if (ref.context != nullptr) value.epoch_ = ref.context->epoch;
    return value;
  }
  template <class S>
  static constexpr auto& block(S& stacked) {
    return stacked.stacked_;
  }
};

template <class V>
constexpr Ref ref_of(const V& value) {
  return Access::ref(value);
}

/// Reorders and broadcasts, with no data moved.
struct Arrange : Op {
  static constexpr std::string_view name = "arrange";
  static constexpr Behaviour does = viewing;
  static constexpr Linear linear = Linear::first;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

constexpr Ref arrange(Ref x, const Shape& shape) {
  return x.node().shape == shape ? x : emit_from<Arrange>(x, shape);
}

/// The handle of `ref`, whose dimensions are among those of `List`.
template <class T, class List>
constexpr typename List::template ValueOf<T> typed(Ref ref) {
  return Access::wrap<typename List::template ValueOf<T>>(arrange(ref, List::shape(ref.context->graph)));
}

}  // namespace detail

/// A tensor in a model function. Operands align by the names of their dimensions, not by their order.
template <Element T, Dimension... Ds>
class Value : detail::Operators<Value<T, Ds...>> {
 public:
  using element_type = T;
  using dims = detail::Dims<Ds...>;
  static_assert(sizeof...(Ds) <= detail::max_rank, "tgraph::Value: a tensor has at most 9 dimensions.");
  static_assert(dims::distinct, "tgraph::Value: a dimension appears twice in one tensor. Give one an Alias.");

  constexpr Value() = default;

  /// From the same dimensions in another order.
  template <class... Others>
    requires(sizeof...(Others) == sizeof...(Ds) && dims::template has<Others...>)
  constexpr Value(Value<T, Others...> other, detail::Where where = detail::Where::current()) {
    const detail::Ref ref = detail::ref_of(other);
    const detail::CallSite site(ref, where);
    ref_ = detail::arrange(ref, dims::shape(ref.context->graph));
    epoch_ = ref.context->epoch;
  }

  /// A mistake. With no such conversion, g++ would drop the model's `return`, and report that as well.
  template <class... Forgotten>
    requires(sizeof...(Ds) == 0 && sizeof...(Forgotten) > 0)
  constexpr Value(Value<T, Forgotten...> other) : ref_(stand_in_for(detail::ref_of(other))) {
    static_assert(sizeof...(Forgotten) == 0,
                  "tgraph: this Value must have no dimensions, but still has some. Use tgraph::sum or mean.");
  }

  constexpr explicit operator bool() const {
    static_assert(sizeof(T) == 0,
                  "tgraph: a model cannot branch on a Value. Choose by tgraph::where(condition, a, b).");
    return false;
  }

 private:
  friend struct detail::Access;
  detail::Ref ref_;
  detail::Epoch epoch_;
};

}  // namespace tgraph
