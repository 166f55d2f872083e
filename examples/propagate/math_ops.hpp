// Paddle's ops that compute, as tgraph's.
#pragma once

#include <cctype>
#include <map>
#include <set>

#include "shape_ops.hpp"

namespace propagate {

/// Paddle aligns dimensions by position and tgraph by name, so each position gets a label: a letter, or a
/// negative number that counts broadcast dimensions from the right.
using Labels = std::vector<int>;

inline Labels broadcast_labels(Index count) {
  Labels labels(static_cast<std::size_t>(std::max<Index>(count, 0)));
  std::iota(labels.begin(), labels.end(), -static_cast<int>(labels.size()));
  return labels;
}

inline bool has(const DynDims& dims, const DynDim& dim) { return std::ranges::count(dims, dim) > 0; }

/// The inputs, in which equal labels are one dimension.
class Aligned {
 public:
  Aligned(const Question& q, Sketch& sketch, const std::vector<Labels>& labels, DType first = DType::f32) {
    std::map<int, Index> sizes;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      if (labels[i].size() != q.shapes[i].size()) fail("input ", i, " has the wrong number of dimensions.");
      for (std::size_t p = 0; p < labels[i].size(); ++p)
        sizes[labels[i][p]] = std::max(sizes[labels[i][p]], q.shapes[i][p]);
    }
    for (const auto& [label, size] : sizes) dims_.emplace(label, sketch.new_dim(size));
    for (std::size_t i = 0; i < labels.size(); ++i)
      operands.push_back(operand(sketch, shape(labels[i]), q.shapes[i], i == 0 ? first : DType::f32));
  }

  [[nodiscard]] DynDims shape(const Labels& labels) const {
    DynDims shape;
    for (const int label : labels) {
      if (!dims_.contains(label)) fail("the result has a label that no input has.");
      shape.push_back(dims_.at(label));
    }
    return shape;
  }

  /// Of operands that are only broadcast.
  [[nodiscard]] DynDims whole() const { return shape(broadcast_labels(std::ssize(dims_))); }

  tg::DynValues operands;

 private:
  static DynValue operand(Sketch& sketch, const DynDims& named, const Integers& sizes, DType dtype) {
    DynDims own;
    for (const Index size : sizes) {
      const DynDim& dim = named[own.size()];
      if (size != 1 && size != dim.size())
        fail("the sizes ", size, " and ", dim.size(), " do not broadcast.");
      own.push_back(size == dim.size() && !has(own, dim) ? dim : sketch.new_dim(size));
    }
    DynValue x = sketch.input(own, dtype);
    // What is broadcast along a dimension lacks it.
    for (std::size_t p = 0; p < own.size(); ++p) {
      if (own[p] != named[p] && own[p].size() == 1) x = sketch.read_as(tg::take(x, own[p], 0));
    }
    // A label that comes twice takes the diagonal.
    for (std::size_t p = 0; p < own.size(); ++p) {
      if (own[p] != named[p] && own[p].size() != 1) x = tg::gather(x, tg::iota(x, named[p]), own[p]);
    }
    return x;
  }

  std::map<int, DynDim> dims_;
};

inline Aligned broadcast_inputs(const Question& q, Sketch& sketch, DType first = DType::f32) {
  std::vector<Labels> labels;
  labels.reserve(q.shapes.size());
  for (const Integers& shape : q.shapes) labels.push_back(broadcast_labels(std::ssize(shape)));
  return {q, sketch, labels, first};
}

inline void elementwise_unary(const Question& /*q*/, Sketch& sketch) {
  sketch.output(tg::exp(sketch.next_input()));
}

inline void elementwise_binary(const Question& q, Sketch& sketch) {
  const Aligned in = broadcast_inputs(q, sketch);
  sketch.output(in.operands[0] + in.operands[1], in.whole());
}

inline void where(const Question& q, Sketch& sketch) {
  const Aligned in = broadcast_inputs(q, sketch, DType::boolean);
  sketch.output(tg::where(in.operands[0], in.operands[1], in.operands[2]), in.whole());
}

inline void contract(const Question& q, Sketch& sketch, const std::vector<Labels>& labels,
                     const Labels& out) {
  const Aligned in(q, sketch, labels);
  const DynDims shape = in.shape(out);
  if (std::set(out.begin(), out.end()).size() != out.size()) fail("the result has a label twice.");
  DynValue result = in.operands[0];
  // Each dimension is summed once no later operand has it.
  const auto finished = [&](auto later) {
    DynDims dims = result.dims();
    std::erase_if(dims, [&](const DynDim& dim) {
      return has(shape, dim) ||
             std::any_of(later, in.operands.end(), [&](const DynValue& x) { return has(x.dims(), dim); });
    });
    return dims;
  };
  for (auto next = in.operands.begin() + 1; next != in.operands.end(); ++next) {
    DynDims shared = finished(next + 1);
    std::erase_if(shared, [&](const DynDim& dim) { return !has(next->dims(), dim); });
    result = tg::contract(result, *next, shared);
    result = tg::sum(result, finished(next + 1));
  }
  sketch.output(tg::sum(result, finished(in.operands.end())), shape);
}

inline void matmul(const Question& q, Sketch& sketch) {
  Labels out = broadcast_labels(std::max(std::ssize(q.shapes[0]), std::ssize(q.shapes[1])) - 2);
  const auto operand = [&](const Integers& shape, int own, bool own_first) {
    Labels labels = broadcast_labels(std::ssize(shape) - 2);
    labels.push_back('k');
    if (shape.size() < 2) return labels;  // a vector has nothing to transpose
    labels.insert(own_first ? labels.end() - 1 : labels.end(), own);
    out.push_back(own);
    return labels;
  };
  const Labels x = operand(q.shapes[0], 'm', !q.flag("trans_x", q.flag("transpose_x")));
  const Labels y = operand(q.shapes[1], 'n', q.flag("trans_y", q.flag("transpose_y")));
  contract(q, sketch, {x, y}, out);
}

/// One term of an equation, in which "..." stands for `hidden` dimensions.
inline Labels term_labels(std::string_view term, Index hidden) {
  Labels labels;
  const std::size_t dots = term.find("...");
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (const int label : broadcast_labels(hidden)) labels.push_back(label);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("cannot read the term '", term, "' of the equation.");
    }
  }
  return labels;
}

inline void einsum(const Question& q, Sketch& sketch) {
  std::string equation = q.attrs().at("equation").get<std::string>();
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::istringstream terms(equation.substr(0, arrow) + ",");
  std::vector<Labels> labels;
  std::map<int, int> uses;
  for (std::string term; std::getline(terms, term, ',');) {
    if (labels.size() == q.shapes.size()) fail("the equation has more terms than there are inputs.");
    labels.push_back(term_labels(term, std::ssize(q.shapes[labels.size()]) - std::ssize(term) + 3));
    for (const int label : labels.back()) ++uses[label];
  }
  if (labels.size() != q.shapes.size()) fail("the equation has fewer terms than there are inputs.");
  Labels out;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) out.push_back(label);
  }
  const Index hidden = std::ranges::count_if(out, [](int label) { return label < 0; });
  if (arrow != std::string::npos) out = term_labels(equation.substr(arrow + 2), hidden);
  contract(q, sketch, labels, out);
}

inline void max(const Question& q, Sketch& sketch) {
  const DynValue x = sketch.next_input();
  DynDims reduced, with_ones = x.dims();
  for (std::size_t p = 0; p < with_ones.size(); ++p) {
    if (is_named(q, p) || q.flag("reduce_all"))
      reduced.push_back(std::exchange(with_ones[p], sketch.new_dim(1)));
  }
  const DynValue y = tg::max(x, reduced);
  sketch.output(y, q.flag("keep_dim", q.flag("keepdim")) ? with_ones : y.dims());
}

inline void softmax(const Question& q, Sketch& sketch) {
  const DynValue x = sketch.next_input();
  sketch.output(tg::softmax(x, dim_at(x, q.number("axis", -1))));
}

/// Paddle's may span several dimensions, and lack its scale or its bias.
inline void layer_norm(const Question& q, Sketch& sketch) {
  const DynValue x = sketch.next_input();
  DynDims features = x.dims();
  features.erase(features.begin(), std::ranges::find(features, dim_at(x, q.number("begin_norm_axis", 1))));
  const Index width = count_of(Integers(q.shapes[0].end() - std::ssize(features), q.shapes[0].end()));
  const auto parameter = [&](std::size_t i) {
    if (q.shapes[i].size() == features.size()) return sketch.input(features);
    const DynDim flat = sketch.new_dim(width);
    return sketch.read_as(tg::split(sketch.input({flat}), flat, features));
  };
  const DynValue centered = x - tg::mean(x, features);
  DynValue y = centered * tg::rsqrt(tg::contract(centered, centered, features) / width);
  if (q.shapes.size() > 1) y = y * parameter(1);
  if (q.shapes.size() > 2) y = y + parameter(2);
  sketch.output(y, x.dims());
}

/// Paddle's gives each row's loss, and not their mean.
inline void cross_entropy_with_softmax(const Question& q, Sketch& sketch) {
  const DynValue logits = sketch.next_input();
  const std::size_t axis = position_of(q.number("axis", -1), std::ssize(q.shapes[0]));
  const DynDim classes = logits.dims()[axis], one = sketch.new_dim(1);
  const DynDims rows = spliced(logits.dims(), axis, {}), shape = spliced(logits.dims(), axis, {one});
  const auto pick = [&](const DynValue& scores) {
    if (q.flag("soft_label")) return tg::contract(scores, sketch.input(logits.dims()), {classes});
    if (q.shapes[1].size() == rows.size()) return tg::gather(scores, sketch.input(rows, DType::i64), classes);
    return tg::gather(scores, sketch.read_as(tg::take(sketch.input(shape, DType::i64), one, 0)), classes);
  };
  if (!q.flag("use_softmax", true)) {
    sketch.output(-pick(tg::log(logits)), shape);
    return;
  }
  const DynValue picked = pick(logits), top = tg::max(tg::stop_gradient(logits), {classes});
  sketch.output(tg::log(tg::sum(tg::exp(logits - top), {classes})) - (picked - top), shape);
}

}  // namespace propagate
