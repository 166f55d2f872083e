// ONNX's tensors, whose axes go by position, over values whose dimensions go by name. An axis is a list of
// dimensions, its factors, and has none if its size is 1. So a transpose makes no node, a reshape at most a
// view, and chunks and shards pass through both.
#pragma once

#include <numeric>
#include <set>
#include <tgraph/onnx/scene.hpp>

namespace tgraph::detail::onnx {

struct Array {
  Ref ref;  // it has no node if there are no elements
  DType dtype = DType::f32;
  Lengths sizes = {};
  std::vector<Shape> axes = {};
  std::optional<Stored> known = {};  // its values, if it is a constant that has needed no work

  [[nodiscard]] Scene& scene() const { return scene_of(ref); }
  [[nodiscard]] std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] Index count() const { return count_of(sizes); }
  [[nodiscard]] bool is_empty() const { return ref.id == none; }

  [[nodiscard]] Ref value() const {
    if (is_empty()) fail("it does not take a tensor with no elements");
    return ref;
  }

  /// In row-major order.
  [[nodiscard]] Shape factors() const {
    Shape all;
    for (const Shape& axis : axes) {
      for (const Id dim : axis) all.push_back(dim);
    }
    return all;
  }

  /// Of a constant.
  [[nodiscard]] Stored stored() const {
    if (is_empty()) return {dtype, sizes, {}};
    return known ? Stored{dtype, sizes, known->bytes, known->owner}
                 : scene().evaluate(arrange(ref, factors()), sizes);
  }
};

using Arrays = std::vector<Array>;

inline std::string sizes_text(const Lengths& sizes) {
  std::string all;
  for (const Index size : sizes) all += text(all.empty() ? "" : ", ", size);
  return "[" + all + "]";
}

inline Array empty_array(Scene& scene, DType dtype, const Lengths& sizes) {
  return {{&scene, none}, dtype, sizes, std::vector<Shape>(sizes.size())};
}

/// It drops dimensions of size 1, and repeats `x` along those that it lacks.
inline Array array_of(Ref x, std::vector<Shape> axes) {
  Array made{x, x.dtype()};
  for (Shape& axis : axes) {
    Index size = 1;
    for (const Id dim : std::exchange(axis, {})) {
      const int position = made.ref.shape().find(dim);
      size = checked_product(size, made.scene().size(dim));
      if (made.scene().size(dim) > 1) axis.push_back(dim);
      if (made.scene().size(dim) == 1 && position != none) made.ref = slice_at(made.ref, position, {}, 0);
    }
    made.sizes.push_back(size);
  }
  made.axes = std::move(axes);
  static_cast<void>(made.count());
  if (made.factors().size() > made.ref.shape().size()) made.ref = arrange(made.ref, made.factors());
  return made;
}

/// `make(shape)` gives the node of a dense tensor. An axis with a name gets a dimension of that name.
Array dense_array(Scene& scene, DType dtype, const Lengths& sizes, const auto& make,
                  std::span<const std::string> names = {}) {
  if (count_of(sizes) == 0) return empty_array(scene, dtype, sizes);
  Shape shape;
  std::vector<Shape> axes(sizes.size());
  for (std::size_t p = 0; p < sizes.size(); ++p) {
    if (sizes[p] == 1) continue;
    const Id named = p < names.size() && !names[p].empty() ? scene.named(names[p], sizes[p]) : none;
    shape.push_back(named == none || shape.contains(named) ? scene.fresh(sizes[p], {shape}) : named);
    axes[p] = {shape.back()};
  }
  return array_of(make(shape), axes);
}

inline Array constant_array(Scene& scene, const Stored& stored) {
  Array made = dense_array(scene, stored.dtype, stored.sizes,
                           [&](const Shape& shape) { return scene.add_constant(stored, shape); });
  made.known = stored;
  return made;
}

inline Array scalar_like(const Array& like, auto number) {
  return array_of(constant(like.scene(), like.dtype, number), {});
}

/// 0, 1, 2, ... along one of `rank` axes.
inline Array counting(Scene& scene, Index count, std::size_t axis = 0, std::size_t rank = 1) {
  Lengths sizes(rank, 1);
  sizes[axis] = count;
  return dense_array(scene, DType::i64, sizes, [&](const Shape& shape) {
    return shape.empty() ? constant(scene, DType::i64, 0) : emit_leaf<Iota>(scene, DType::i64, shape);
  });
}

inline Array counting_along(const Array& x, std::size_t axis) {
  return counting(x.scene(), x.sizes[axis], axis, x.rank());
}

/// `first`, and then the new ones of `second`.
inline Shape in_order(Shape first, const Shape& second) {
  for (const Id dim : second) {
    if (!first.contains(dim)) first.push_back(dim);
  }
  return first;
}

/// One dimension, which is not among the `taken` ones, comes to stand for these. That takes a copy, unless
/// it undoes a split.
inline Id merge_factors(Ref& x, const Shape& parts, std::span<const Id> taken = {}) {
  Scene& scene = scene_of(x);
  Index size = 1;
  for (const Id dim : parts) size *= scene.size(dim);
  Shape shape = x.shape();
  const Id whole = scene.fresh(size, {shape, taken});
  for (int p = 1; p < parts.size(); ++p) shape.erase(shape.find(parts[p]));
  const int position = shape.find(parts[0]);
  x = arrange(x, spliced(shape, position, parts));
  const NodeRecord maker = is_op<Rename>(x.node()) ? scene.graph[x.node().in[0]] : x.node();
  const bool undoes = is_op<Split>(maker) && maker.at.position == position &&
                      scene.graph[maker.in[0]].shape.size() == shape.size();
  shape = spliced(shape, position, {whole});
  x = undoes ? emit_from<Rename>(scene[maker.in[0]], shape)
             : emit_from<Merge>(x, shape, Indexing{.position = position});
  return whole;
}

inline Array reshape(const Array& x, const Lengths& sizes) {
  if (count_of(sizes) != x.count())
    fail("the shape ", sizes_text(x.sizes), " cannot become ", sizes_text(sizes));
  if (x.is_empty()) return empty_array(x.scene(), x.dtype, sizes);
  Scene& scene = x.scene();
  Array made{x.ref, x.dtype, sizes, std::vector<Shape>(sizes.size()), x.known};
  Shape rest = x.factors();
  for (std::size_t p = 0; p < sizes.size(); ++p) {
    for (Index wanted = sizes[p]; wanted > 1;) {
      const Index size = scene.size(rest[0]);
      if (wanted % size == 0) {
        made.axes[p].push_back(rest[0]);
        rest.erase(0);
        wanted /= size;
      } else if (size % wanted == 0) {
        const Shape shape = made.ref.shape(), first = {scene.fresh(wanted, {shape})};
        const Shape parts = {first[0], scene.fresh(size / wanted, {shape, first})};
        const int position = shape.find(rest[0]);
        made.ref =
            emit_from<Split>(made.ref, spliced(shape, position, parts), Indexing{.position = position});
        rest = spliced(rest, 0, parts);
      } else {
        rest[1] = merge_factors(made.ref, {rest[0], rest[1]});
        rest.erase(0);
      }
    }
  }
  return made;
}

/// With the axes [first, end) replaced by others of these sizes.
inline Array regroup(const Array& x, std::size_t first, std::size_t end, const Lengths& sizes) {
  Lengths all(x.sizes.begin(), x.sizes.begin() + static_cast<Index>(first));
  all.insert(all.end(), sizes.begin(), sizes.end());
  all.insert(all.end(), x.sizes.begin() + static_cast<Index>(end), x.sizes.end());
  return reshape(x, all);
}

/// With the axes [first, end) as one.
inline Array flatten(const Array& x, std::size_t first, std::size_t end) {
  return regroup(x, first, end, {count_of(std::span(x.sizes).subspan(first, end - first))});
}

inline Array transpose(const Array& x, const std::vector<std::size_t>& order) {
  if (order.size() != x.rank() || std::set(order.begin(), order.end()).size() != x.rank() ||
      std::ranges::any_of(order, [&](std::size_t from) { return from >= x.rank(); }))
    fail("an order of axes does not suit the shape ", sizes_text(x.sizes));
  Array made{x.ref, x.dtype};
  for (const std::size_t from : order) made.sizes.push_back(x.sizes[from]), made.axes.push_back(x.axes[from]);
  return made;
}

/// Makes an axis one dimension, even if its size is 1, and returns its position in the value. `array_of`
/// undoes the latter.
inline int single(Array& x, std::size_t axis, const Shape& taken = {}) {
  Shape shape = x.value().shape();
  if (x.axes[axis].size() > 1) x.axes[axis] = {merge_factors(x.ref, x.axes[axis])};
  if (x.axes[axis].empty()) {
    shape.push_back(x.scene().fresh(1, {shape, taken}));
    x.axes[axis] = {shape.back()};
    x.ref = arrange(x.ref, shape);
  }
  return x.ref.shape().find(x.axes[axis][0]);
}

/// A number for each axis of an operand. Axes with the same number are to be the same, or of size 1.
using Labels = std::vector<int>;

inline Labels labels_from(int first, std::size_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

/// Gives some operands the same dimensions wherever they have the same label, and otherwise different ones.
class Alignment {
 public:
  /// The earlier operands keep their dimensions if they can.
  explicit Alignment(const std::vector<std::pair<Array*, Labels>>& operands) {
    for (const auto& [x, labels] : operands) note_cuts(*x, labels);
    for (const auto& [x, labels] : operands) refine(*x, labels);
    for (const auto& [x, labels] : operands) rename(*x, labels);
  }

  /// Those of an array that has these labels.
  [[nodiscard]] std::vector<Shape> axes(const Labels& labels) const {
    std::vector<Shape> all;
    for (const int label : labels) all.push_back(factors_.contains(label) ? factors_.at(label) : Shape{});
    return all;
  }

 private:
  void note_cuts(const Array& x, const Labels& labels) {
    static_cast<void>(x.value());
    for (std::size_t p = 0; p < labels.size(); ++p) {
      if (x.sizes[p] == 1) continue;
      std::set<Index>& cuts = cuts_[labels[p]];
      if (!cuts.empty() && *cuts.rbegin() != x.sizes[p])
        fail("the size ", x.sizes[p], " in the shape ", sizes_text(x.sizes), " meets the size ",
             *cuts.rbegin());
      for (Index before = 1; const Id dim : x.axes[p]) cuts.insert(before *= x.scene().size(dim));
    }
  }

  /// Splits each axis wherever any operand's is split. If those do not nest, it is merged instead.
  void refine(Array& x, const Labels& labels) {
    for (std::size_t p = 0; p < labels.size(); ++p) {
      if (x.sizes[p] == 1) continue;
      Lengths parts;
      bool nests = true;
      for (Index before = 1; const Index cut : cuts_[labels[p]]) {
        nests = nests && cut % before == 0;
        parts.push_back(cut / std::exchange(before, cut));
      }
      if (!nests) single(x, p);
      if (nests && std::ssize(parts) > x.axes[p].size()) x = reshape(regroup(x, p, p + 1, parts), x.sizes);
    }
  }

  void rename(Array& x, const Labels& labels) {
    const Shape before = x.ref.shape();
    Shape after = before;
    for (std::size_t p = 0; p < labels.size(); ++p) {
      if (x.sizes[p] == 1) continue;
      const auto [entry, is_new] = factors_.try_emplace(labels[p], x.axes[p]);
      for (int k = 0; k < x.axes[p].size(); ++k) {
        Id& dim = entry->second[k];
        if (is_new && std::ranges::count(taken_, dim) > 0)
          dim = x.scene().fresh(x.scene().size(dim), {taken_, before});
        taken_.push_back(after[before.find(x.axes[p][k])] = dim);
      }
      x.axes[p] = entry->second;
    }
    if (after != before) x.ref = emit_from<Rename>(x.ref, after);
  }

  std::map<int, std::set<Index>> cuts_;  // by label: the products of its leading factors
  std::map<int, Shape> factors_;
  std::vector<Id> taken_;
};

}  // namespace tgraph::detail::onnx
