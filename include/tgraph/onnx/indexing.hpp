// Parts of arrays: slices, padding, joins and look-ups.
#pragma once

#include <tgraph/onnx/arithmetic.hpp>

namespace tgraph::detail::onnx {

inline Array with_size(const Array& x, std::size_t axis, Index size) {
  Lengths sizes = x.sizes;
  sizes[axis] = size;
  return empty_array(x.scene(), x.dtype, sizes);
}

inline Array part(Array x, std::size_t axis, Index start, Index count) {
  if (start < 0 || count < 0 || count > x.sizes[axis] - start)
    fail(count, " indices from ", start, " on do not fit in an axis of ", x.sizes[axis]);
  if (count == x.sizes[axis]) return x;
  if (count == 0 || x.is_empty()) return with_size(x, axis, count);
  if (x.known && x.count() == x.sizes[axis]) {
    const auto width = static_cast<std::size_t>(size_of(x.dtype));
    const Bytes bytes = x.known->bytes.subspan(static_cast<std::size_t>(start) * width,
                                               static_cast<std::size_t>(count) * width);
    return constant_array(x.scene(), {x.dtype, with_size(x, axis, count).sizes, bytes, x.known->owner});
  }
  const int position = single(x, axis);
  x.axes[axis] = count == 1 ? Shape{} : Shape{x.scene().fresh(count, {x.ref.shape()})};
  return array_of(slice_at(x.ref, position, x.axes[axis], start), x.axes);
}

/// With zeros around it. A negative number of them takes indices away.
inline Array padded(Array x, std::size_t axis, Index before, Index after) {
  if (std::min(before, after) < -max_elements || std::max(before, after) > max_elements)
    fail("its padding is too large");
  x = part(x, axis, std::max<Index>(-before, 0),
           x.sizes[axis] + std::min<Index>(before, 0) + std::min<Index>(after, 0));
  before = std::max<Index>(before, 0);
  const Index size = before + x.sizes[axis] + std::max<Index>(after, 0);
  if (size == x.sizes[axis]) return x;
  if (x.is_empty()) return expand(scalar_like(x, 0), with_size(x, axis, size).sizes);
  const int position = single(x, axis);
  x.axes[axis] = {x.scene().fresh(size, {x.ref.shape()})};
  return array_of(emit_from<Pad>(x.ref, spliced(x.ref.shape(), position, x.axes[axis]),
                                 Indexing{.position = position, .start = {before}}),
                  x.axes);
}

inline Array joined(const Arrays& parts, std::size_t axis) {
  Index size = 0;
  for (const Array& x : parts) {
    require_same_type(x, parts[0]);
    if (x.rank() != parts[0].rank() || with_size(x, axis, 0).sizes != with_size(parts[0], axis, 0).sizes)
      fail("the shapes ", sizes_text(parts[0].sizes), " and ", sizes_text(x.sizes), " cannot be joined");
    size = checked_product(size + x.sizes[axis], 1);
  }
  Array whole = with_size(parts[0], axis, size);
  // Lists of sizes stay known. Larger constants are not copied, since each node could double them.
  constexpr Index most_known = 64;
  if (axis == 0 && whole.count() <= most_known &&
      std::ranges::all_of(parts, [](const Array& x) { return x.known.has_value(); })) {
    std::vector<std::byte> bytes;
    for (const Array& x : parts) std::ranges::copy(x.stored().bytes, std::back_inserter(bytes));
    return constant_array(whole.scene(), stored_copy(whole.dtype, whole.sizes, bytes));
  }
  for (Index start = 0; const Array& x : parts) {
    if (x.is_empty()) continue;
    const Array own = padded(x, axis, start, size - start - x.sizes[axis]);
    whole = start == 0 ? own : x.dtype == DType::boolean ? whole | own : whole + own;
    start += x.sizes[axis];
  }
  return whole;
}

/// As i64. A negative one counts from the end.
inline Array from_start(const Array& indices, Index size) {
  if (indices.dtype != DType::i32 && indices.dtype != DType::i64)
    fail("its indices are ", name_of(indices.dtype));
  const Array wide = as(DType::i64, indices);
  return either(wide < 0, wide + static_cast<double>(size), wide);
}

/// The elements of `table` at `indices` along `axis`, whose label no other axis has.
inline Array look_up(Array table, const Labels& of_table, std::size_t axis, Array indices,
                     const Labels& of_indices, const Labels& of_result) {
  if (table.axes[axis].size() > 1) single(table, axis);
  const Alignment aligned({{&table, of_table}, {&indices, of_indices}});
  const int position = single(table, axis, indices.ref.shape());
  return array_of(gather_at(table.ref, position, indices.ref), aligned.axes(of_result));
}

/// The axes of `indices` take the place of `axis`.
inline Array taken(const Array& table, std::size_t axis, const Array& indices) {
  Labels result = labels_from(0, table.rank());
  const Labels own = labels_from(static_cast<int>(table.rank()), indices.rank());
  result.insert(result.erase(result.begin() + static_cast<Index>(axis)), own.begin(), own.end());
  return look_up(table, labels_from(0, table.rank()), axis, indices, own, result);
}

/// As NumPy's `take_along_axis`.
inline Array taken_along(Array table, std::size_t axis, const Array& indices) {
  if (indices.rank() != table.rank()) fail("its indices and its data differ in rank");
  for (std::size_t p = 0; p < table.rank(); ++p)
    table = p == axis ? table : part(table, p, 0, indices.sizes[p]);
  Labels of_table = labels_from(0, table.rank());
  of_table[axis] = none;
  return look_up(table, of_table, axis, indices, labels_from(0, table.rank()), labels_from(0, table.rank()));
}

/// Zeros with `size` indices along `axis`, to which each of `values` is added at its index. `indices` has
/// their shape, or a 1 for an axis along which it stays the same.
inline Array scattered(Array values, std::size_t axis, Array indices, Index size) {
  require_type<Add>(values);
  const Labels labels = labels_from(0, values.rank());
  std::vector<Shape> axes = Alignment({{&values, labels}, {&indices, labels}}).axes(labels);
  Shape shape = values.ref.shape();
  for (const Id dim : axes[axis]) shape.erase(shape.find(dim));
  axes[axis] = {values.scene().fresh(size, {values.ref.shape()})};
  shape.insert(0, axes[axis][0]);
  return array_of(values.scene().emit<Scatter>(values.dtype, shape, {values.ref.id, indices.ref.id},
                                               Indexing{.position = 0}),
                  axes);
}

/// `O` is an op that takes whole lines.
template <class O>
Array along_lines(Array x, std::size_t axis, DType dtype) {
  require_type<Add>(x);
  const int position = single(x, axis);
  return array_of(x.scene().emit<O>(dtype, x.ref.shape(), {x.ref.id}, Indexing{.position = position}),
                  x.axes);
}

}  // namespace tgraph::detail::onnx
