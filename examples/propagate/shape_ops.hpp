// Paddle's ops that move elements about, as tgraph's splits, merges, slices and gathers.
#pragma once

#include <numeric>

#include "sketch.hpp"

namespace propagate {

/// `x`, with the given sizes, none of which is 1. Each is put together from the factors that it shares with
/// the dimensions of `x`, so that a leading factor stays one.
inline DynValue refactored(Sketch& sketch, DynValue x, const Integers& sizes) {
  for (const DynDim& dim : x.dims()) {
    if (dim.size() == 1) x = tg::take(x, dim, 0);
  }
  const auto merge_with_next = [&](std::size_t p) {
    const DynDims dims = x.dims();
    x = tg::merge(x, sketch.new_dim(dims[p].size() * dims[p + 1].size()), {dims[p], dims[p + 1]});
  };
  for (std::size_t done = 0; done < sizes.size(); ++done) {
    for (Index missing = sizes[done]; missing > 1;) {
      const std::size_t p = missing == sizes[done] ? done : done + 1;
      const DynDim dim = x.dims()[p];
      const Index shared = std::gcd(dim.size(), missing);
      if (shared == 1) {
        merge_with_next(p);
        continue;
      }
      if (shared < dim.size()) x = tg::split(x, dim, sketch.new_dims({shared, dim.size() / shared}));
      if (p > done) merge_with_next(done);
      missing /= shared;
    }
  }
  return x;
}

inline void reshape_to(const Question& q, Sketch& sketch, const Integers& sizes) {
  if (count_of(sizes) != count_of(q.shapes[0]))
    fail("cannot reshape ", count_of(q.shapes[0]), " elements into ", count_of(sizes), ".");
  Integers proper = sizes;
  std::erase(proper, 1);
  const DynValue x = sketch.read_as(refactored(sketch, sketch.next_input(), proper));
  DynDims dims;
  std::size_t next = 0;
  for (const Index size : sizes) dims.push_back(size == 1 ? sketch.new_dim(1) : x.dims()[next++]);
  sketch.output(x, dims);
}

inline void reshape(const Question& q, Sketch& sketch) {
  Integers sizes = integers(q.attrs().at("shape"), "shape");
  for (std::size_t p = 0; p < sizes.size(); ++p) {
    if (sizes[p] != 0) continue;
    if (p >= q.shapes[0].size()) fail("a 0 in 'shape' copies a dimension that the input lacks.");
    sizes[p] = q.shapes[0][p];
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    *open = std::max<Index>(count_of(q.shapes[0]) / count_of(sizes), 1);
  }
  reshape_to(q, sketch, sizes);
}

inline void flatten(const Question& q, Sketch& sketch) {
  Integers sizes = q.shapes[0].empty() ? Integers{1} : q.shapes[0];
  const std::size_t first = position_of(q.number("start_axis", 0), std::ssize(sizes));
  const std::size_t last = position_of(q.number("stop_axis", -1), std::ssize(sizes));
  if (last < first) fail("stop_axis is before start_axis.");
  for (std::size_t p = first; p < last; ++p) sizes[last] *= std::exchange(sizes[p], 0);
  std::erase(sizes, 0);
  reshape_to(q, sketch, sizes);
}

/// Whether the attribute `axis` names `position`. An empty one names them all.
inline bool is_named(const Question& q, std::size_t position) {
  const Integers axes = q.numbers("axis");
  bool named = axes.empty();
  for (const Index axis : axes) named = position_of(axis, std::ssize(q.shapes[0])) == position || named;
  return named;
}

inline void squeeze(const Question& q, Sketch& sketch) {
  Integers sizes;
  std::size_t position = 0;
  for (const Index size : q.shapes[0]) {
    if (!is_named(q, position++) || size != 1) sizes.push_back(size);
  }
  reshape_to(q, sketch, sizes);
}

inline void unsqueeze(const Question& q, Sketch& sketch) {
  Integers sizes = q.shapes[0];
  for (const Index axis : q.numbers("axis"))
    sizes.insert(sizes.begin() + static_cast<Index>(position_of(axis, std::ssize(sizes) + 1)), 1);
  reshape_to(q, sketch, sizes);
}

/// The dimension of `x` that Paddle's `axis` counts to.
inline DynDim dim_at(const DynValue& x, Index axis) {
  return x.dims()[position_of(axis, std::ssize(x.dims()))];
}

inline void transpose(const Question& q, Sketch& sketch) {
  const DynValue x = sketch.next_input();
  DynDims order;
  for (const Index axis : q.numbers("perm")) order.push_back(dim_at(x, axis));
  sketch.output(tg::transpose(x, order));
}

inline constexpr Index most_sections = 1024;

inline void split_into(const Question& q, Sketch& sketch, Integers sections) {
  if (std::ssize(sections) > most_sections) fail("a split has at most ", most_sections, " sections.");
  const DynValue x = sketch.next_input();
  const DynDim dim = dim_at(x, q.number("axis", 0));
  const Index whole = dim.size();
  if (std::ranges::any_of(sections, [&](Index size) { return size < -1 || size > whole; }))
    fail("a section does not fit in a dimension of ", whole, ".");
  const auto total = [&] {
    Index sum = 0;
    for (const Index size : sections) sum = std::min(sum + size, whole + most_sections + 1);
    return sum;
  };
  if (const auto open = std::ranges::find(sections, -1); open != sections.end()) *open = whole - total() - 1;
  if (total() != whole || std::ranges::min(sections) < 1)
    fail("the sections must be positive, and add up to ", whole, ".");
  Index start = 0;
  for (const Index size : sections) {
    sketch.output(tg::slice(x, dim, sketch.new_dim(size), start));
    start += size;
  }
}

inline void split(const Question& q, Sketch& sketch) { split_into(q, sketch, q.numbers("sections")); }

inline void split_with_num(const Question& q, Sketch& sketch) {
  const Index count = q.number("num", 0);
  if (count < 1 || count > most_sections) fail("num must be from 1 to ", most_sections, ".");
  const Index whole = q.shapes[0][position_of(q.number("axis", 0), std::ssize(q.shapes[0]))];
  split_into(q, sketch, Integers(static_cast<std::size_t>(count), whole / count));
}

inline void gather(const Question& q, Sketch& sketch) {
  const DynValue x = sketch.next_input();
  DynValue index = sketch.next_input(DType::i64);
  // Paddle takes a column of indices for a vector.
  if (q.shapes[1].size() == 2 && q.shapes[1][1] == 1)
    index = sketch.read_as(tg::take(index, dim_at(index, 1), 0));
  const std::size_t position = position_of(q.number("axis", 0), std::ssize(q.shapes[0]));
  sketch.output(tg::gather(x, index, x.dims()[position]), spliced(x.dims(), position, index.dims()));
}

inline void embedding(const Question& q, Sketch& sketch) {
  if (q.shapes[1].size() != 2) fail("an embedding's table has 2 dimensions.");
  const DynValue ids = sketch.next_input(DType::i64), table = sketch.next_input();
  sketch.output(tg::gather(table, ids, dim_at(table, 0)));
}

}  // namespace propagate
