// A strided window on memory whose element type and rank are known only at run time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tgraph/core/nest.hpp>

namespace tgraph::detail {

using Extents = InlineVector<Index, max_rank>;

struct RawView {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Extents sizes;
  Extents strides;  // in elements

  [[nodiscard]] constexpr Index count() const {
    Index total = 1;
    for (const Index size : sizes) total *= size;
    return total;
  }

  constexpr void advance(int position, Index steps) { data += steps * strides[position] * size_of(dtype); }

  /// The view at `index` along the dimension at `position`, which it drops.
  [[nodiscard]] constexpr RawView at(int position, Index index) const {
    RawView part = *this;
    part.advance(position, index);
    part.sizes.erase(position);
    part.strides.erase(position);
    return part;
  }

  /// Calls `visit(offset)`, in elements, for each element in row-major order.
  template <class Visit>
  void for_each_offset(Visit&& visit, int position = 0, Index base = 0) const {
    if (position == sizes.size()) {
      visit(base);
    } else if (position + 1 == sizes.size()) {
      for (Index i = 0; i < sizes[position]; ++i) visit(base + i * strides[position]);
    } else {
      for (Index i = 0; i < sizes[position]; ++i) {
        for_each_offset(visit, position + 1, base + i * strides[position]);
      }
    }
  }
};

/// A layout with no memory.
constexpr RawView dense_view(std::nullptr_t, DType dtype, const Extents& sizes) {
  RawView view{nullptr, dtype, sizes, sizes};
  Index stride = 1;
  for (int i = sizes.size() - 1; i >= 0; --i) {
    view.strides[i] = stride;
    stride *= std::max<Index>(sizes[i], 1);  // to a kernel, stride 0 means that the dimension is absent
  }
  return view;
}

inline RawView dense_view(void* data, DType dtype, const Extents& sizes) {
  RawView view = dense_view(nullptr, dtype, sizes);
  view.data = static_cast<std::byte*>(data);
  return view;
}

}  // namespace tgraph::detail
