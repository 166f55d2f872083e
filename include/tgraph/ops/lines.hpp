// Ops that need a whole line along one dimension: running sums and sorting. Each has `line`, its meaning on
// one of them, which is all that a static program and a GPU need.
#pragma once

#include <tgraph/ops/gather.hpp>
#include <tgraph/ops/scan.hpp>

namespace tgraph {

enum class Order : std::uint8_t { ascending, descending };

namespace detail {

struct AlongLines : Op {
  static constexpr Behaviour does = overwriting;
  static constexpr Rule rule(const Graph& graph, const NodeRecord& node) {
    Rule rule = rule_by_name(graph, node);
    rule.indexed = node.at.position;
    rule.factors[rule.indexed].use = Use::whole;
    return rule;
  }
};

template <class T>
struct StridedLine {
  T* first;
  Index step;

  constexpr T& operator[](Index i) const { return first[i * step]; }
};

/// As in PyTorch, f32 is summed in f64.
template <class T>
using RunningTotal = std::conditional_t<std::floating_point<T>, f64, T>;

template <bool Reversed>
struct RunningSum : AlongLines {
  static constexpr std::string_view name = Reversed ? "cumsum_backward" : "cumsum";
  static constexpr bool is_reversed = Reversed;
  static constexpr Linear linear = Linear::first;
  template <class Out, class In>
  static constexpr bool accepts = OnNumbers<1>::accepts<Out, In>;

  template <class T>
  static constexpr void line(StridedLine<T> out, StridedLine<const T> in, Index count) {
    RunningTotal<T> total = 0;
    for (Index k = 0; k < count; ++k) {
      const Index i = Reversed ? count - 1 - k : k;
      total = added(total, RunningTotal<T>{in[i]});
      out[i] = static_cast<T>(total);
    }
  }
  static constexpr Ref gradient(const Backward& b) {
    return emit_from<RunningSum<!Reversed>>(b.grad, b.grad.shape(), b.at());
  }
};
using Cumsum = RunningSum<false>;
using CumsumBackward = RunningSum<true>;

/// The indices of a stable sort, in which NaN is the largest.
template <bool Descends>
struct SortedOrder : AlongLines {
  static constexpr std::string_view name = Descends ? "argsort_descending" : "argsort";
  static constexpr bool descends = Descends;
  template <class Out, class In>
  static constexpr bool accepts = std::same_as<Out, i64> && !std::same_as<In, bool>;

  /// A heap sort, which needs no memory.
  template <class T>
  static constexpr void line(StridedLine<i64> out, StridedLine<const T> in, Index count) {
    const auto is_less = [](T a, T b) {
      return a < b || (a == a && b != b);
    };  // NOLINT(misc-redundant-expression)
    const auto precedes = [&](i64 i, i64 j) {
      const T a = in[Descends ? j : i], b = in[Descends ? i : j];
      return is_less(a, b) || (!is_less(b, a) && i < j);
    };
    const auto sink = [&](i64 index, Index at, Index end) {
      for (Index child = 2 * at + 1; child < end; at = child, child = 2 * at + 1) {
        if (child + 1 < end && precedes(out[child], out[child + 1])) ++child;
        if (!precedes(index, out[child])) break;
        out[at] = out[child];
      }
      out[at] = index;
    };
    for (Index i = count - 1; i >= 0; --i) sink(i, i, count);
    for (Index end = count - 1; end > 0; --end) {
      const i64 last = out[end];
      out[end] = out[0];
      sink(last, 0, end);
    }
  }
};
using Argsort = SortedOrder<false>;
using ArgsortDescending = SortedOrder<true>;

}  // namespace detail

/// The running sum along `D`, from its start or from its end. That of a mask counts, in i64.
template <Dimension D, AnyValue V>
constexpr auto cumsum(V x, Direction direction = Direction::forward,
                      detail::Where where = detail::Where::current()) {
  using namespace detail;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (is_mask<V>) {
    return cumsum<D>(cast<i64>(x), direction);
  } else if constexpr (check_in_operand<Dims<D>, typename V::dims>()) {
    const Indexing along{.position = position_in<D>(ref)};
    return Access::wrap<V>(direction == Direction::forward
                               ? emit_from<Cumsum>(ref, ref.shape(), along)
                               : emit_from<CumsumBackward>(ref, ref.shape(), along));
  } else {
    return x;
  }
}

/// The sorted values, and their indices along `D`. Equal ones keep their order, and NaN is the largest.
template <Dimension D, AnyValue V>
constexpr auto sort(V x, Order order = Order::ascending, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using Indices = typename V::dims::template ValueOf<i64>;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_in_operand<Dims<D>, typename V::dims>()) {
    const Indexing along{.position = position_in<D>(ref)};
    const Id keys = (is_mask<V> ? convert(ref, DType::i32) : ref).id;
    const Ref indices = order == Order::ascending
                            ? ref.context->emit<Argsort>(DType::i64, ref.shape(), {keys}, along)
                            : ref.context->emit<ArgsortDescending>(DType::i64, ref.shape(), {keys}, along);
    return std::tuple{Access::wrap<V>(gather_at(ref, along.position, indices)),
                      Access::wrap<Indices>(indices)};
  } else {
    return std::tuple{x, stand_in<i64, typename V::dims>(ref)};
  }
}

}  // namespace tgraph
