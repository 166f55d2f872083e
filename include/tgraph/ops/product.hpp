// Sums and products, which are each other's gradients: `sum`, `*` and `contract`.
#pragma once

#include <tgraph/ops/elementwise.hpp>

namespace tgraph {
namespace detail {

struct SumOver : Op {
  static constexpr std::string_view name = "sum";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::first;
  static constexpr Reduction reduction = Reduction::sum;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<1>::accepts<Out, In>;
  static constexpr Ref gradient(const Backward& b) { return b.grad; }
};

/// Those of `wanted` that are in `present`.
constexpr Shape common_dims(const Shape& wanted, const Shape& present) {
  Shape common;
  for (const Id dim : wanted) {
    if (present.contains(dim)) common.push_back(dim);
  }
  return common;
}

/// Sums away the dimensions that `shape` lacks.
constexpr Ref sum_to(Ref x, const Shape& shape) {
  const Shape kept = common_dims(shape, x.shape());
  return kept.size() == x.shape().size() ? x : emit_from<SumOver>(x, kept);
}

/// `a * b`, summed over the dimensions that `shape` lacks.
constexpr Ref product(Ref a, Ref b, const Shape& shape);

struct Bilinear {
  static constexpr Ref gradient(const Backward& b) {
    return product(b.grad, b.in(1 - b.operand), b.in(b.operand).shape());
  }
};

struct Mul : OnNumbers<2> {
  static constexpr std::string_view name = "mul";
  static constexpr bool is_exact = true;
  static constexpr Linear linear = Linear::each;
  static constexpr bool neutral_one = true;
  template <class Out, class V>
  static constexpr V apply(V a, V b) {
    return static_cast<V>(wrapping(a) * wrapping(b));
  }
  static constexpr Ref gradient(const Backward& b) { return Bilinear::gradient(b); }
};

/// A product of matrices: each element of one operand meets many of the other.
struct Contract : Op {
  static constexpr std::string_view name = "contract";
  static constexpr bool reads_narrow = true;
  static constexpr Linear linear = Linear::each;
  static constexpr Work work = Work::products;
  template <class Out, class In>
  static constexpr bool accepts = OnFloats<2>::accepts<Out, In>;
  static constexpr Ref gradient(const Backward& b) { return Bilinear::gradient(b); }
};

/// A contraction whose operands have the same dimensions, so that it only streams through them.
struct Dot : Contract {
  static constexpr std::string_view name = "dot";
  static constexpr Work work = Work::stream;
};

constexpr Ref product(Ref a, Ref b, const Shape& shape) {
  Context& context = context_of(a, b);
  const Shape first = a.shape();
  const Shape second = b.shape();
  Shape kept;
  for (const Id dim : shape) {
    if (first.contains(dim) || second.contains(dim)) kept.push_back(dim);
  }
  if (is_subset(first, kept) && is_subset(second, kept))
    return context.emit<Mul>(a.dtype(), kept, {a.id, b.id});
  if (is_subset(kept, first) && is_subset(kept, second))
    return context.emit<Dot>(a.dtype(), kept, {a.id, b.id});
  return context.emit<Contract>(a.dtype(), kept, {a.id, b.id});
}

template <class Summed, class First, class Second>
constexpr auto check_contraction() {
  constexpr bool shared = Summed::template inside<First> && Summed::template inside<Second>;
  static_assert(shared, "tgraph::contract: each contracted dimension must be in both operands.");
  return shared;
}

}  // namespace detail

/// The product, summed over `Summed`. Other dimensions that both have are batch dimensions.
/// The result has the rest of `a`'s dimensions, then the new ones of `b`.
template <Dimension... Summed, AnyValue A, AnyValue B>
constexpr auto contract(A a, B b, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename A::element_type;
  using Over = Dims<Summed...>;
  using First = typename A::dims;
  using Second = typename B::dims;
  using Result = Without<decltype(First{} + Without<Second, First>{}), Over>;
  const CallSite site(ref_of(a), where);
  if constexpr (!check_contraction<Over, First, Second>() || !check_operands<A, B>()) {
    return stand_in<T, Result>(ref_of(a));
  } else if constexpr (check_element_type<std::floating_point<T>, T>()) {
    return typed<T, Result>(product(ref_of(a), ref_of(b), Result::shape(ref_of(a).context->graph)));
  } else {
    return stand_in<T, Result>(ref_of(a));
  }
}

}  // namespace tgraph
