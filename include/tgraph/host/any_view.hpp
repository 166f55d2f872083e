// A dense, row-major tensor in someone else's memory, whose element type and rank are known only at run time.
#pragma once

#include <memory>
#include <ranges>
#include <span>
#include <tgraph/core/view.hpp>

namespace tgraph {

namespace detail {
struct AnyAccess;
}

class AnyView {
 public:
  /// `values` is a vector, an array or a span: `AnyView({2, 3}, six_floats)`.
  template <std::ranges::contiguous_range Values>
    requires Element<std::ranges::range_value_t<Values>>
  AnyView(std::span<const Index> sizes, const Values& values) {
    using T = std::ranges::range_value_t<Values>;
    detail::Extents extents;
    double count = 1;  // which cannot overflow
    for (const Index size : sizes) {
      if (size < 0) detail::fail("tgraph::AnyView: a size is ", size, ".");
      extents.push_back(size);
      count *= static_cast<double>(size);
    }
    if (count != static_cast<double>(std::size(values)))
      detail::fail("tgraph: a tensor of ", count, " elements was given ", std::size(values), " values.");
    view_ = detail::dense_view(const_cast<T*>(std::data(values)), dtype_of<T>, extents);
  }
  AnyView(std::initializer_list<Index> sizes, const std::ranges::contiguous_range auto& values)
      : AnyView(std::span(sizes), values) {}

  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] std::span<const Index> sizes() const { return {view_.sizes.begin(), view_.sizes.end()}; }

  template <Element T = f32>
  [[nodiscard]] std::span<const T> values() const {
    if (dtype() != dtype_of<T>)
      detail::fail("tgraph::AnyView: it holds ", detail::name_of(dtype()), ", not ",
                   detail::name_of(dtype_of<T>), ".");
    return {reinterpret_cast<const T*>(view_.data), static_cast<std::size_t>(view_.count())};
  }

 private:
  friend struct detail::AnyAccess;
  explicit AnyView(const detail::RawView& view) : view_(view) {}

  detail::RawView view_;
  std::shared_ptr<const void> owner_;  // of a result whose program has ended
};

}  // namespace tgraph
