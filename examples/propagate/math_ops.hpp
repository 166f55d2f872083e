// Paddle's ops that compute, as tgraph's. The layers repeat the compositions of <tgraph/nn/layers.hpp>,
// whose own calls need their dimensions at compile time.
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
    for (const auto& [label, size] : sizes) dims_[label] = sketch.new_dim(size);
    for (std::size_t i = 0; i < labels.size(); ++i)
      operands.push_back(operand(sketch, shape(labels[i]), q.shapes[i], i == 0 ? first : DType::f32));
  }

  [[nodiscard]] Shape shape(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) {
      if (!dims_.contains(label)) fail("the result has a label that no input has.");
      shape.push_back(dims_.at(label));
    }
    return shape;
  }

  /// Of operands that are only broadcast.
  [[nodiscard]] Shape whole() const { return shape(broadcast_labels(std::ssize(dims_))); }

  std::vector<Ref> operands;

 private:
  static Ref operand(Sketch& sketch, const Shape& named, const Integers& sizes, DType dtype) {
    Shape own;
    for (const Index size : sizes) {
      const Id dim = named[own.size()];
      if (size != 1 && size != sketch.size(dim))
        fail("the sizes ", size, " and ", sketch.size(dim), " do not broadcast.");
      own.push_back(size == sketch.size(dim) && !own.contains(dim) ? dim : sketch.new_dim(size));
    }
    Ref x = sketch.input(own, dtype);
    // What is broadcast along a dimension lacks it.
    for (int p = own.size() - 1; p >= 0; --p) {
      if (own[p] != named[p] && sketch.size(own[p]) == 1) x = sketch.read_as(ir::slice_at(x, p, {}, 0));
    }
    // A label that comes twice takes the diagonal.
    for (int p = 0; p < own.size(); ++p) {
      if (own[p] == named[p] || sketch.size(own[p]) == 1) continue;
      x = ir::gather_at(x, x.shape().find(own[p]),
                        ir::emit_leaf<ir::Iota>(*x.context, DType::i64, {named[p]}));
    }
    return x;
  }

  std::map<int, Id> dims_;
};

inline Aligned broadcast_inputs(const Question& q, Sketch& sketch, DType first = DType::f32) {
  std::vector<Labels> labels;
  labels.reserve(q.shapes.size());
  for (const Integers& shape : q.shapes) labels.push_back(broadcast_labels(std::ssize(shape)));
  return {q, sketch, labels, first};
}

inline void elementwise_unary(const Question& q, Sketch& sketch) {
  sketch.output(ir::map<ir::Exp>(sketch.input(sketch.new_dims(q.shapes[0]))));
}

inline void elementwise_binary(const Question& q, Sketch& sketch) {
  const Aligned in = broadcast_inputs(q, sketch);
  sketch.output(in.operands[0] + in.operands[1], in.whole());
}

inline void where(const Question& q, Sketch& sketch) {
  const Aligned in = broadcast_inputs(q, sketch, DType::boolean);
  sketch.output(ir::choose(in.operands[0], in.operands[1], in.operands[2]), in.whole());
}

inline void contract(const Question& q, Sketch& sketch, const std::vector<Labels>& labels,
                     const Labels& out) {
  const Aligned in(q, sketch, labels);
  const Shape shape = in.shape(out);
  if (std::set(out.begin(), out.end()).size() != out.size()) fail("the result has a label twice.");
  Ref result = in.operands[0];
  for (std::size_t i = 1; i < in.operands.size(); ++i) {
    Shape needed = shape;
    for (std::size_t later = i + 1; later < in.operands.size(); ++later)
      needed = ir::union_of(needed, in.operands[later].shape());
    result = ir::product(result, in.operands[i], needed);
  }
  sketch.output(ir::sum_to(result, shape), shape);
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
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  Shape kept;
  Shape with_ones;
  for (int p = 0; p < x.shape().size(); ++p) {
    const bool reduced = is_named(q, p) || q.flag("reduce_all");
    if (!reduced) kept.push_back(x.shape()[p]);
    with_ones.push_back(reduced ? none : x.shape()[p]);
  }
  sketch.output(ir::emit_from<ir::MaxOver>(x, kept),
                q.flag("keep_dim", q.flag("keepdim")) ? with_ones : kept);
}

inline Ref largest(Ref x, const Shape& rows) {
  return ir::emit_from<ir::MaxOver>(ir::map<ir::StopGradient>(x), rows);
}

inline void softmax(const Question& q, Sketch& sketch) {
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  const Shape rows = ir::spliced(x.shape(), position_of(q.number("axis", -1), x.shape().size()), {});
  const Ref powers = ir::map<ir::Exp>(x - largest(x, rows));
  sketch.output(powers / ir::sum_to(powers, rows));
}

inline void layer_norm(const Question& q, Sketch& sketch) {
  const Ref x = sketch.input(sketch.new_dims(q.shapes[0]));
  const int begin = position_of(q.number("begin_norm_axis", 1), x.shape().size());
  Shape rows;
  Shape features;
  for (const Id dim : x.shape()) (rows.size() < begin ? rows : features).push_back(dim);
  const Index width = count_of(Integers(q.shapes[0].begin() + begin, q.shapes[0].end()));
  // Paddle's scale and bias are flat.
  const auto parameter = [&](std::size_t i) {
    if (std::ssize(q.shapes[i]) == features.size()) return sketch.input(features);
    return sketch.read_as(ir::split_at(sketch.input({sketch.new_dim(width)}), 0, features));
  };
  const Ref count = ir::number(x, static_cast<double>(width));
  const Ref centered = x - ir::sum_to(x, rows) / count;
  Ref y = centered * ir::map<ir::Rsqrt>(ir::product(centered, centered, rows) / count);
  if (q.shapes.size() > 1) y = y * parameter(1);
  if (q.shapes.size() > 2) y = y + parameter(2);
  sketch.output(y, x.shape());
}

inline void cross_entropy_with_softmax(const Question& q, Sketch& sketch) {
  const Ref logits = sketch.input(sketch.new_dims(q.shapes[0]));
  const int axis = position_of(q.number("axis", -1), logits.shape().size());
  const Shape rows = ir::spliced(logits.shape(), axis, {});
  const auto pick = [&](Ref scores) {
    if (q.flag("soft_label")) return ir::product(scores, sketch.input(logits.shape()), rows);
    if (std::ssize(q.shapes[1]) == rows.size())
      return ir::gather_at(scores, axis, sketch.input(rows, DType::i64));
    const Ref labels = sketch.input(ir::spliced(logits.shape(), axis, {sketch.new_dim(1)}), DType::i64);
    return ir::gather_at(scores, axis, sketch.read_as(ir::slice_at(labels, axis, {}, 0)));
  };
  const Shape shape = ir::spliced(logits.shape(), axis, {none});
  if (!q.flag("use_softmax", true)) {
    sketch.output(ir::map<ir::Neg>(pick(ir::map<ir::Log>(logits))), shape);
    return;
  }
  const Ref picked = pick(logits);
  const Ref top = largest(logits, rows);
  sketch.output(ir::map<ir::Log>(ir::sum_to(ir::map<ir::Exp>(logits - top), rows)) - (picked - top), shape);
}

}  // namespace propagate
