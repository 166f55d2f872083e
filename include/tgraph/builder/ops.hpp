// The ops on DynValues that name dimensions. Each means what its namesake in ops/ does, and takes that one's
// template arguments after its operands.
#pragma once

#include <tgraph/autodiff/grad.hpp>
#include <tgraph/builder/elementwise.hpp>

namespace tgraph {
namespace detail {

template <class O>
DynValue dyn_reduce(const DynValue& x, const DynDims& over) {
  const DynCall call(O::name, x);
  const Ref ref = call.operand(x);
  call.require_type(ref, ref.dtype() != DType::boolean);
  const Shape kept = call.rest(ref, over);
  return over.empty() ? x : call.result(emit_from<O>(ref, kept));
}

inline void check_factors(const DynCall& call, const DynDim& whole, const DynDims& parts) {
  if (parts.empty()) call.refuse(whole.name(), " needs at least one part.");
  Index size = 1;
  for (const DynDim& part : parts) size = checked_product(size, part.size());
  if (size != 0 && whole.size() != 0 && size != whole.size())
    call.refuse(whole.name(), " has ", whole.size(), " indices, but its parts have ", size, ".");
}

}  // namespace detail

// A reduction with no list takes all dimensions, and one with an empty list none.

inline DynValue sum(const DynValue& x, const DynDims& over) {
  return detail::dyn_reduce<detail::SumOver>(x, over);
}
inline DynValue max(const DynValue& x, const DynDims& over) {
  return detail::dyn_reduce<detail::MaxOver>(x, over);
}
inline DynValue min(const DynValue& x, const DynDims& over) {
  return detail::dyn_reduce<detail::MinOver>(x, over);
}

inline DynValue mean(const DynValue& x, const DynDims& over) {
  const detail::DynCall call("mean", x);
  static_cast<void>(call.rest(call.floating(x), over));
  if (over.empty()) return x;
  DynValue count = extent(x, over[0], x.dtype());
  for (std::size_t i = 1; i < over.size(); ++i) count = count * extent(x, over[i], x.dtype());
  return sum(x, over) / count;
}

inline DynValue sum(const DynValue& x) { return sum(x, x.dims()); }
inline DynValue max(const DynValue& x) { return max(x, x.dims()); }
inline DynValue min(const DynValue& x) { return min(x, x.dims()); }
inline DynValue mean(const DynValue& x) { return mean(x, x.dims()); }

inline DynValue contract(const DynValue& a, const DynValue& b, const DynDims& summed) {
  using namespace detail;
  const DynCall call("contract", a);
  const Ref first = call.floating(a), second = call.operand(b, a.dtype());
  return call.result(
      product(first, second, DynCall::chained(call.rest(first, summed), call.rest(second, summed))));
}

inline DynValue broadcast(const DynValue& x, const DynDims& dims) {
  const detail::DynCall call("broadcast", x);
  const detail::Ref ref = call.operand(x);
  const detail::Shape shape = call.shape(dims);
  if (!detail::is_subset(ref.shape(), shape))
    call.refuse("it must name every dimension of ", call.type_of(ref), ".");
  return call.result(detail::arrange(ref, shape));
}

inline DynValue transpose(const DynValue& x, const DynDims& order) {
  const detail::DynCall call("transpose", x);
  const detail::Ref ref = call.operand(x);
  if (!call.rest(ref, order).empty()) call.refuse("it must name every dimension of ", call.type_of(ref), ".");
  return broadcast(x, order);
}

inline DynValue rename(const DynValue& x, const DynDim& from, const DynDim& to) {
  using namespace detail;
  const DynCall call("rename", x);
  const Ref ref = call.operand(x);
  if (DynAccess::spec(from).extent_key != DynAccess::spec(to).extent_key)
    call.refuse("one of ", from.name(), " and ", to.name(), " must be an alias of the other.");
  return call.result(
      emit_from<Rename>(ref, call.distinct(spliced(ref.shape(), call.position(ref, from), {call.dim(to)}))));
}

inline DynValue split(const DynValue& x, const DynDim& whole, const DynDims& parts) {
  using namespace detail;
  const DynCall call("split", x);
  const Ref ref = call.operand(x);
  const int position = call.position(ref, whole);
  check_factors(call, whole, parts);
  static_cast<void>(call.distinct(spliced(ref.shape(), position, call.shape(parts))));
  return call.result(split_at(ref, position, call.shape(parts)));
}

inline DynValue merge(const DynValue& x, const DynDim& whole, const DynDims& parts) {
  using namespace detail;
  const DynCall call("merge", x);
  const Ref ref = call.operand(x);
  check_factors(call, whole, parts);
  const Shape factors = call.shape(parts);
  const Shape kept = call.rest(ref, DynDims(parts.begin() + 1, parts.end()));
  static_cast<void>(call.position(ref, parts[0]));
  const int position = kept.find(factors[0]);
  return call.result(
      merge_at(ref, call.distinct(spliced(kept, position, {call.dim(whole)})), position, factors));
}

inline DynValue slice(const DynValue& x, const DynDim& from, const DynDim& to, Index start = 0) {
  using namespace detail;
  const DynCall call("slice", x);
  const Ref ref = call.operand(x);
  const int position = call.position(ref, from);
  static_cast<void>(call.distinct(spliced(ref.shape(), position, {call.dim(to)})));
  return call.result(slice_at(ref, position, {call.dim(to)}, start));
}

inline DynValue take(const DynValue& x, const DynDim& dim, Index index) {
  const detail::DynCall call("take", x);
  const detail::Ref ref = call.operand(x);
  return call.result(detail::slice_at(ref, call.position(ref, dim), {}, index));
}

inline DynValue concat(const DynValue& a, const DynValue& b, const DynDim& whole, const DynDim& first,
                       const DynDim& second) {
  using namespace detail;
  const DynCall call("concat", a);
  const Ref head = call.operand(a), tail = call.operand(b, a.dtype());
  const Shape rest = call.rest(head, {first}), others = call.rest(tail, {second});
  if (rest.size() != others.size() || !is_subset(rest, others))
    call.refuse("apart from the two that are joined, the dimensions of ", call.type_of(head), " and ",
                call.type_of(tail), " must agree.");
  const int position = call.position(head, first);
  static_cast<void>(call.distinct(spliced(head.shape(), position, {call.dim(whole)})));
  return call.result(concat_at(head, position, tail, call.position(tail, second), call.dim(whole)));
}

inline DynValue gather(const DynValue& table, const DynValue& indices, const DynDim& dim) {
  const detail::DynCall call("gather", table);
  const detail::Ref ref = call.operand(table), by = call.operand(indices);
  call.require_type(by, by.dtype() == DType::i32 || by.dtype() == DType::i64);
  return call.result(detail::gather_at(ref, call.position(ref, dim), by));
}

/// As a `Slide`, with its part of a `Window`.
struct DynSlide {
  DynDim from, tap, to;
  Index stride = 1, dilation = 1, padding_before = 0, padding_after = 0;
};
using DynWindow = std::vector<DynSlide>;

inline DynValue unfold(const DynValue& x, const DynWindow& window, double fill = 0) {
  using namespace detail;
  const DynCall call("unfold", x);
  const Ref ref = call.floating(x);
  if (window.empty() || std::ssize(window) > max_slides)
    call.refuse("a window slides along 1 to ", max_slides, " dimensions, not ", window.size(), ".");
  InlineVector<WindowSpec, max_slides> specs;
  Shape sources, shape = ref.shape();
  for (const DynSlide& slide : window) {
    if (slide.tap.size() < 1 || slide.tap.size() > Index{1} << 20)
      call.refuse("the taps ", slide.tap.name(), " need a static size, of at most 2^20.");
    specs.push_back({call.position(ref, slide.from), call.dim(slide.tap), call.dim(slide.to), slide.stride,
                     slide.dilation, slide.padding_before, slide.padding_after});
    sources.push_back(call.dim(slide.from));
    shape[specs.back().position] = specs.back().to;
    shape.push_back(specs.back().tap);
  }
  static_cast<void>(call.distinct(sources));
  static_cast<void>(call.distinct(shape));
  return call.result(unfold_at(ref, specs, fill));
}

/// `body(inputs at one index, state)` returns the next state and the outputs. It is called once.
template <std::invocable<DynValues, DynValues> Body>
std::pair<DynValues, DynValues> scan(const DynValues& inputs, const DynValues& state, const DynDim& dim,
                                     const Body& body, Direction direction = Direction::forward) {
  using namespace detail;
  if (state.empty()) fail("tgraph::scan: it needs a state.");
  DynCall call("scan", state[0]);
  Context& context = call.context();
  const Id along = call.dim(dim);
  const Id loop = context.graph.scopes.add(
      {.parent = context.scope, .dim = along, .reverse = direction == Direction::backward});
  DynValues picked, carries;
  for (const DynValue& input : inputs) {
    const Ref all = call.operand(input);
    picked.push_back(call.result(each(arrange(all, DynCall::chained({along}, call.rest(all, {dim}))), loop)));
  }
  const InScope inside(context, loop);
  for (const DynValue& first : state) carries.push_back(call.result(map<Carry>(call.operand(first))));
  call.commit();
  std::pair<DynValues, DynValues> returned = body(std::move(picked), DynValues(carries));
  auto& [next, outputs] = returned;
  if (next.size() != state.size())
    call.refuse("the body takes a state of ", state.size(), " values, but returns one of ", next.size(), ".");
  for (DynValue& output : outputs) {
    const Ref all = stack(call.operand(output), loop);
    static_cast<void>(call.distinct(all.shape()));
    output = call.result(all);
  }
  for (std::size_t i = 0; i < next.size(); ++i) {
    const Ref carry = call.operand(carries[i]), value = call.operand(next[i]);
    if (value.dtype() != carry.dtype() || value.shape().size() != carry.shape().size() ||
        !is_subset(value.shape(), carry.shape()))
      call.refuse("the body takes the state ", call.type_of(carry), ", but returns ", call.type_of(value),
                  ".");
    next[i] = call.result(close_carry(carry, arrange(value, carry.shape())));
  }
  return returned;
}

/// The gradients of the scalar `y`.
inline DynValues grad(const DynValue& y, const DynValues& xs) {
  using namespace detail;
  const DynCall call("grad", y);
  const Ref of = call.floating(y);
  if (!of.shape().empty())
    call.refuse("it is taken of a value with no dimensions, not of ", call.type_of(of), ".");
  Table<Id> wanted;
  for (const DynValue& x : xs) wanted.add(call.floating(x).id);
  const Table<Id> found = gradients(of, wanted);
  DynValues results;
  for (int i = 0; i < found.size(); ++i)
    results.push_back(
        call.result(found[i] == none ? zeros_like(call.context()[wanted[i]]) : call.context()[found[i]]));
  return results;
}

}  // namespace tgraph
