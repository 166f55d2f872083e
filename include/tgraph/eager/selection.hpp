// Ops for OpObject whose result has a size that depends on the data. `Found` is its dimension.
#pragma once

#include <cmath>
#include <tgraph/custom/op_contract.hpp>

namespace tgraph {
namespace detail {

template <template <class> class K>
inline constexpr auto for_every_element = boost::hana::tuple_t<K<f32>, K<f64>, K<i32>, K<i64>, K<bool>>;

template <class T>
Index count_of(const StridedView<const T>& x) {
  Index count = 1;
  for (int p = 0; p < x.rank(); ++p) count *= x.size(p);
  return count;
}

template <class T>
struct NonzeroKernel : OpKernel<T> {
  static void run(const KernelCall& call) {
    const auto x = call.input<T>("x");
    Index found = 0;
    x.for_each([&](T value) { found += value != T{} ? 1 : 0; });
    call.resize_output({found, x.rank()});
    i64* row = call.output<i64>().data();
    Index at = 0;
    x.for_each([&](T value) {
      Index rest = at++;
      if (value == T{}) return;
      for (int p = x.rank() - 1; p >= 0; --p) row[p] = std::exchange(rest, rest / x.size(p)) % x.size(p);
      row += x.rank();
    });
  }
};

template <class T>
struct UniqueKernel : OpKernel<T> {
  static Index scratch_bytes(const KernelCall& call) {
    return count_of(call.input<T>("x")) * Index{sizeof(T)};
  }

  static void run(const KernelCall& call) {
    T* const first = reinterpret_cast<T*>(call.scratch().data());
    T* end = first;
    call.input<T>("x").for_each([&](T value) { *end++ = value; });
    // NaN has no order, and equals no other.
    std::sort(first,
              std::partition(first, end, [](T value) { return !std::isnan(static_cast<f64>(value)); }));
    end = std::unique(first, end);
    call.resize_output({end - first});
    std::copy(first, end, call.output<T>().data());
  }
};

template <class T>
struct MaskedSelectKernel : OpKernel<T> {
  static std::string_view refuses(const KernelCall& call) {
    return call.items() == count_of(call.input<T>("x")) ? "" : "the mask has a dimension that x lacks";
  }

  static void run(const KernelCall& call) {
    Index found = 0;
    for (Index i = 0; i < call.items(); ++i) found += call.item(i).input<bool>(1)() ? 1 : 0;
    call.resize_output({found});
    T* out = call.output<T>().data();
    for (Index i = 0; i < call.items(); ++i) {
      const KernelCall item = call.item(i);
      if (item.input<bool>(1)()) *out++ = item.input<T>(0)();
    }
  }
};

}  // namespace detail

/// For each element that is not zero, in row-major order, its index along each dimension.
template <Dimension Found, Dimension Coordinate>
struct Nonzero : CustomOp {
  static constexpr std::string_view name = "nonzero";
  using inputs = std::tuple<In<"x">>;
  using output = SizedByKernel<Found, Coordinate>;
  template <class T>
  using element = i64;
  static constexpr auto kernels = detail::for_every_element<detail::NonzeroKernel>;
};

/// The distinct elements, ascending, and then every NaN.
template <Dimension Found>
struct Unique : CustomOp {
  static constexpr std::string_view name = "unique";
  using inputs = std::tuple<In<"x">>;
  using output = SizedByKernel<Found>;
  static constexpr auto kernels = detail::for_every_element<detail::UniqueKernel>;
};

/// The elements of `x` where `mask` holds, in the order of `x`. The mask has any of its dimensions.
template <Dimension Found>
struct MaskedSelect : CustomOp {
  static constexpr std::string_view name = "masked_select";
  using inputs = std::tuple<In<"x">, In<"mask">>;
  using output = SizedByKernel<Found>;
  static constexpr auto kernels = detail::for_every_element<detail::MaskedSelectKernel>;
};

}  // namespace tgraph
