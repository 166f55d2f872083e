// Data going into a program and coming out: dense, row-major, with typed dimensions.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <tgraph/graph/extents.hpp>
#include <tgraph/graph/operators.hpp>
#include <valarray>
#include <version>

#ifdef __cpp_lib_mdspan
#include <mdspan>
#endif

namespace tgraph {
namespace detail {

/// Says that the library has made the sizes and the values fit.
struct Unchecked {};

template <std::size_t Rank>
constexpr std::array<Index, Rank> to_array(const Extents& extents) {
  std::array<Index, Rank> sizes{};
  std::copy_n(extents.begin(), Rank, sizes.begin());
  return sizes;
}

inline Extents to_extents(std::span<const Index> sizes) {
  Extents extents;
  for (const Index size : sizes) extents.push_back(size);
  return extents;
}

auto span_of(auto& values) { return std::span(values.size() == 0 ? nullptr : &values[0], values.size()); }

/// The values of a tensor that is about to end: a span that keeps them.
template <class T>
class KeptValues : public std::span<T> {
 public:
  explicit KeptValues(std::shared_ptr<std::valarray<T>> values)
      : std::span<T>(span_of(*values)), values_(std::move(values)) {}

 private:
  std::shared_ptr<std::valarray<T>> values_;
};

template <class... Ds>
Index checked_count(const std::array<Index, sizeof...(Ds)>& sizes) {
  constexpr std::array<DimSpec, sizeof...(Ds)> dims = {Ds::spec...};
  Index count = 1;
  for (std::size_t p = 0; p < dims.size(); ++p) {
    if (sizes[p] < 0 || (dims[p].fixed != 0 && dims[p].fixed != sizes[p])) {
      fail("tgraph: a tensor gives ", dims[p].name, " the size ", sizes[p], "; it must be ",
           dims[p].fixed == 0 ? "at least 0" : text(dims[p].fixed), ".");
    }
    count = checked_product(count, sizes[p]);
  }
  return count;
}

}  // namespace detail

/// A view of memory that someone else owns. `T` is const for one that only reads.
template <class T, Dimension... Ds>
  requires Element<std::remove_const_t<T>>
class TensorView {
 public:
  using Shape = std::array<Index, sizeof...(Ds)>;

  TensorView(const Shape& sizes, std::span<T> values) : sizes_(sizes), values_(values) {
    const Index count = detail::checked_count<Ds...>(sizes);
    if (count != std::ssize(values)) {
      detail::fail("tgraph: a tensor of ", count, " elements was given ", values.size(), " values.");
    }
  }

  TensorView(detail::Unchecked /*tag*/, const Shape& sizes, std::span<T> values)
      : sizes_(sizes), values_(values) {}
  template <class Writable>
    requires std::same_as<const Writable, T>
  TensorView(const TensorView<Writable, Ds...>& other) : sizes_(other.sizes()), values_(other.values()) {}

#ifdef __cpp_lib_mdspan
  template <class U, class Extents>
    requires(std::convertible_to<U (*)[], T (*)[]> && Extents::rank() == sizeof...(Ds))
  TensorView(std::mdspan<U, Extents> row_major)
      : TensorView(
            [&]<std::size_t... P>(std::index_sequence<P...>) {
              return Shape{static_cast<Index>(row_major.extent(P))...};
            }(std::index_sequence_for<Ds...>{}),
            {row_major.data_handle(), static_cast<std::size_t>(row_major.size())}) {}

  [[nodiscard]] auto to_mdspan() const {
    return std::mdspan<T, std::dextents<Index, sizeof...(Ds)>>(values_.data(), sizes_);
  }
#endif

  [[nodiscard]] const Shape& sizes() const { return sizes_; }
  [[nodiscard]] std::span<T> values() const { return values_; }

  /// Checks its indices.
  template <std::integral... Is>
    requires(sizeof...(Is) == sizeof...(Ds))
  T& operator()(Is... indices) const {
    const Shape at = {static_cast<Index>(indices)...};
    Index offset = 0;
    for (std::size_t p = 0; p < at.size(); ++p) {
      if (at[p] < 0 || at[p] >= sizes_[p]) {
        detail::fail("tgraph: the index ", at[p], " is out of range for a dimension of size ", sizes_[p],
                     ".");
      }
      offset = offset * sizes_[p] + at[p];
    }
    return values_[static_cast<std::size_t>(offset)];
  }

 private:
  Shape sizes_;
  std::span<T> values_;
};

/// Owns its elements.
template <Element T, Dimension... Ds>
class Tensor {
 public:
  using Shape = std::array<Index, sizeof...(Ds)>;

  /// Zeros.
  explicit Tensor(const Shape& sizes)
      : sizes_(sizes), values_(static_cast<std::size_t>(detail::checked_count<Ds...>(sizes))) {}

  Tensor(TensorView<const T, Ds...> view) : sizes_(view.sizes()), values_(view.values().size()) {
    std::ranges::copy(view.values(), values().begin());
  }
  Tensor(const Shape& sizes, std::initializer_list<T> values)
      : Tensor(TensorView<const T, Ds...>(sizes, std::span(values))) {}

  [[nodiscard]] const Shape& sizes() const { return sizes_; }
  [[nodiscard]] std::span<T> values() & { return detail::span_of(values_); }
  [[nodiscard]] std::span<const T> values() const& { return detail::span_of(values_); }
  [[nodiscard]] TensorView<T, Ds...> view() & { return {sizes_, values()}; }
  [[nodiscard]] TensorView<const T, Ds...> view() const& { return *this; }

  // A tensor that is about to end hands its elements on.
  [[nodiscard]] detail::KeptValues<T> values() && {
    return detail::KeptValues<T>(std::make_shared<std::valarray<T>>(std::move(values_)));
  }
  [[nodiscard]] Tensor view() && { return std::move(*this); }

  operator TensorView<const T, Ds...>() const { return {sizes_, values()}; }

  T& operator()(std::integral auto... indices) { return TensorView<T, Ds...>(sizes_, values())(indices...); }
  const T& operator()(std::integral auto... indices) const {
    return TensorView<const T, Ds...>(*this)(indices...);
  }

 private:
  Shape sizes_;
  std::valarray<T> values_;  // not std::vector, which packs bool
};

namespace detail {

template <class T, class... Ds>
RawView raw_view(const TensorView<const T, Ds...>& view) {
  return dense_view(const_cast<T*>(view.values().data()), dtype_of<T>, to_extents(view.sizes()));
}

/// The tensor types that go with a Value type.
template <class V>
struct TensorsOf;
template <class T, class... Ds>
struct TensorsOf<Value<T, Ds...>> {
  using View = TensorView<const T, Ds...>;
  using Owner = Tensor<T, Ds...>;

  /// `dense` is row-major.
  static View view(const RawView& dense) {
    const auto sizes = to_array<sizeof...(Ds)>(dense.sizes);
    std::size_t count = 1;
    for (const Index size : sizes) count *= static_cast<std::size_t>(size);
    return {Unchecked{}, sizes, {reinterpret_cast<const T*>(dense.data), count}};
  }
};

}  // namespace detail
}  // namespace tgraph
