// Paddle's ops that move elements about, as tgraph's splits, merges, slices and gathers.
#pragma once

#include <numeric>

#include "sketch.hpp"

namespace propagate {

/// `x`, with the given sizes, none of which is 1. Each is put together from the factors that it shares with
/// the dimensions of `x`, so that a leading factor stays one.
inline Ref refactored(Sketch& sketch, Ref x, const Integers& sizes) {
  for (int p = x.shape().size() - 1; p >= 0; --p) {
    if (sketch.size(x.shape()[p]) == 1) x = ir::slice_at(x, p, {}, 0);
  }
  const auto merge_with_next = [&](int p) {
    const Shape parts = {x.shape()[p], x.shape()[p + 1]};
    const Id whole = sketch.new_dim(sketch.size(parts[0]) * sketch.size(parts[1]));
    x = ir::merge_at(x, ir::spliced(ir::spliced(x.shape(), p + 1, {}), p, {whole}), p, parts);
  };
  int done = 0;
  for (const Index size : sizes) {
    for (Index missing = size; missing > 1;) {
      const int p = missing == size ? done : done + 1;
      const Index have = sketch.size(x.shape()[p]);
      const Index shared = std::gcd(have, missing);
      if (shared == 1) {
        merge_with_next(p);
        continue;
      }
      if (shared < have) x = ir::split_at(x, p, sketch.new_dims({shared, have / shared}));
      if (p > done) merge_with_next(done);
      missing /= shared;
    }
    ++done;
  }
  return x;
}

inline void reshape_to(const Question& q, Sketch& sketch, const Integers& sizes) {
  if (count_of(sizes) != count_of(q.shapes[0]))
    fail("cannot reshape ", count_of(q.shapes[0]), " elements into ", count_of(sizes), ".");
  Integers proper = sizes;
  std::erase(proper, 1);
  const Ref x = sketch.read_as(refactored(sketch, sketch.input(sketch.new_dims(q.shapes[0])), proper));
  Shape shape;
  int next = 0;
  for (const Index size : sizes) shape.push_back(size == 1 ? none : x.shape()[next++]);
  sketch.output(x, shape);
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
  const auto first = sizes.begin() + position_of(q.number("start_axis", 0), std::ssize(sizes));
  const auto last = sizes.begin() + position_of(q.number("stop_axis", -1), std::ssize(sizes));
  if (last < first) fail("stop_axis is before start_axis.");
  *first = count_of(Integers(first, last + 1));
  sizes.erase(first + 1, last + 1);
  reshape_to(q, sketch, sizes);
}

/// Whether the attribute `axis` names `position`. An empty one names them all.
inline bool is_named(const Question& q, int position) {
  const Integers axes = q.numbers("axis");
  bool named = axes.empty();
  for (const Index axis : axes) named = position_of(axis, std::ssize(q.shapes[0])) == position || named;
  return named;
}

inline void squeeze(const Question& q, Sketch& sketch) {
  Integers sizes;
  int position = 0;
  for (const Index size : q.shapes[0]) {
    if (!is_named(q, position++) || size != 1) sizes.push_back(size);
  }
  reshape_to(q, sketch, sizes);
}

inline void unsqueeze(const Question& q, Sketch& sketch) {
  Integers sizes = q.shapes[0];
  for (const Index axis : q.numbers("axis"))
    sizes.insert(sizes.begin() + position_of(axis, std::ssize(sizes) + 1), 1);
  reshape_to(q, sketch, sizes);
}

inline void transpose(const Question& q, Sketch& sketch) {
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  Shape order;
  for (const Index axis : q.numbers("perm")) order.push_back(x.shape()[position_of(axis, x.shape().size())]);
  if (order.size() != x.shape().size() || !ir::is_subset(x.shape(), order))
    fail("perm must name each dimension once.");
  sketch.output(ir::arrange(x, order));
}

inline constexpr Index most_sections = 1024;

inline void split_into(const Question& q, Sketch& sketch, Integers sections) {
  if (std::ssize(sections) > most_sections) fail("a split has at most ", most_sections, " sections.");
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  const int position = position_of(q.number("axis", 0), x.shape().size());
  const Index whole = sketch.size(x.shape()[position]);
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
    sketch.output(ir::slice_at(x, position, {sketch.new_dim(size)}, start));
    start += size;
  }
}

inline void split(const Question& q, Sketch& sketch) { split_into(q, sketch, q.numbers("sections")); }

inline void split_with_num(const Question& q, Sketch& sketch) {
  const Index count = q.number("num", 0);
  if (count < 1 || count > most_sections) fail("num must be from 1 to ", most_sections, ".");
  const Index whole = *(q.shapes[0].begin() + position_of(q.number("axis", 0), std::ssize(q.shapes[0])));
  split_into(q, sketch, Integers(static_cast<std::size_t>(count), whole / count));
}

inline void gather(const Question& q, Sketch& sketch) {
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  Ref index = sketch.input(sketch.new_dims(q.shapes[1]), DType::i64);
  // Paddle takes a column of indices for a vector.
  if (q.shapes[1].size() == 2 && q.shapes[1][1] == 1) index = sketch.read_as(ir::slice_at(index, 1, {}, 0));
  const int position = position_of(q.number("axis", 0), x.shape().size());
  sketch.output(ir::gather_at(x, position, index), ir::spliced(x.shape(), position, index.shape()));
}

inline void embedding(const Question& q, Sketch& sketch) {
  if (q.shapes[1].size() != 2) fail("an embedding's table has 2 dimensions.");
  const Ref ids = sketch.input(sketch.new_dims(q.shapes[0]), DType::i64);
  sketch.output(ir::gather_at(sketch.input(sketch.new_dims(q.shapes[1])), 0, ids));
}

}  // namespace propagate
