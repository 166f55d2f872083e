// Index rules. An op says once how its factors run through its operands and result; loop nests, views,
// chunk legality, shard propagation and cost all derive from that.
#pragma once

#include <tgraph/graph/records.hpp>

namespace tgraph::detail {

/// Names the result where an operand's number is expected.
inline constexpr int the_result = -1;

enum class Use : std::uint8_t {
  pass,     // a piece of the operands gives the same piece of the result
  reduced,  // a piece of the operands gives a share of the whole result
  slide,    // a piece of the result needs a halo of the operand, as the node's windows say
  whole,    // cannot be split
};

struct Factor {
  Id dim = none;  // gives the factor its size and offset
  Use use = Use::pass;
};

class Rule {
 public:
  InlineVector<Factor, max_factors> factors;  // those that share a position are listed leading first
  Reduction reduction = Reduction::sum;
  int indexed = none;  // the factor that an index operand selects along, or that lines run along

  /// Adds a factor, with its positions in the first operands and in the result. Returns its number.
  constexpr int add(Factor factor, std::initializer_list<int> in = {}, int out = none) {
    const int number = factors.size();
    factors.push_back(factor);
    for (int operand = 0; const int position : in) place(number, operand++, position);
    place(number, the_result, out);
    return number;
  }

  constexpr void place(int factor, int tensor, int position) {
    while (tensors_.size() <= tensor + 1) tensors_.push_back({});
    tensors_[tensor + 1].after[factor] = static_cast<std::uint8_t>(position + 1);
  }

  /// The factor that splitting `position` of `tensor` splits, or `none` if it must stay whole.
  [[nodiscard]] constexpr int factor_at(int tensor, int position) const {
    if (tensor + 1 >= tensors_.size()) return none;
    const Positions& in_tensor = tensors_[tensor + 1];
    for (int f = 0; f < factors.size(); ++f) {
      if (in_tensor.after[f] == position + 1) return factors[f].use == Use::whole ? none : f;
    }
    return none;
  }

  /// The position at which splitting `factor` (which may be `none`) splits `tensor`, or `none`.
  [[nodiscard]] constexpr int position_of(int factor, int tensor) const {
    return factor == none || tensor + 1 >= tensors_.size() ? none : tensors_[tensor + 1].after[factor] - 1;
  }

  [[nodiscard]] constexpr bool reduces(int factor) const {
    return factor != none && factors[factor].use == Use::reduced;
  }

  [[nodiscard]] constexpr bool slides(int factor) const {
    return factor != none && factors[factor].use == Use::slide;
  }

 private:
  struct Positions {
    std::uint8_t after[max_factors] = {};  // for each factor, one past its position
  };
  SmallVector<Positions, Operands::room + 1> tensors_;  // the result, then the operands
};

/// Operands align by name; the names that the result lacks are reduced. The result's factors come first.
/// The dimension at `position` of `tensor`, if those are given, is left out.
constexpr Rule rule_by_name(const Graph& graph, const NodeRecord& node, int tensor = none,
                            int position = none) {
  Rule rule;
  for (int p = 0; p < node.shape.size(); ++p) {
    if (tensor == the_result && p == position) continue;
    rule.add({node.shape[p]}, {}, p);
  }
  for (int i = 0; i < node.in.size(); ++i) {
    const Shape& shape = graph[node.in[i]].shape;
    for (int p = 0; p < shape.size(); ++p) {
      if (tensor == i && p == position) continue;
      int f = 0;
      while (f < rule.factors.size() && rule.factors[f].dim != shape[p]) ++f;
      if (f == rule.factors.size()) rule.factors.push_back({shape[p], Use::reduced});
      rule.place(f, i, p);
    }
  }
  return rule;
}

/// For an op between a `coarse` tensor and a `fine` one that differ only at `position`, where one
/// dimension of the first stands for any number of the second. Those get `first` and `rest` as their use.
constexpr Rule rule_by_position(const Shape& fine, int fine_tensor, int coarse_rank, int position, Use first,
                                Use rest) {
  const int coarse_tensor = fine_tensor == the_result ? 0 : the_result;
  const int end = position + fine.size() - coarse_rank + 1;
  Rule rule;
  for (int p = 0; p < fine.size(); ++p) {
    const int f = rule.add({fine[p], p < position || p >= end ? Use::pass : p == position ? first : rest});
    rule.place(f, fine_tensor, p);
    rule.place(f, coarse_tensor, p < position ? p : p < end ? position : p - end + position + 1);
  }
  return rule;
}

/// Positions correspond. Those whose dimensions differ between operand and result must stay whole.
constexpr Rule rule_of_relabelling(const Graph& graph, const NodeRecord& node) {
  Rule rule;
  for (int p = 0; p < node.shape.size(); ++p) {
    const Use use = graph[node.in[0]].shape[p] == node.shape[p] ? Use::pass : Use::whole;
    rule.add({node.shape[p], use}, {p}, p);
  }
  return rule;
}

/// For a node with windows. There is a factor for each position of the narrow tensor, in their order. A
/// merged dimension has no halos, since it breaks only between grains.
constexpr Rule rule_of_windows(const Graph& graph, const NodeRecord& node) {
  const Slides& slides = graph.slides[node.at.slides];
  const Shape& narrow = slides.folds ? graph[node.in[0]].shape : node.shape;
  const Shape& wide = slides.folds ? node.shape : graph[node.in[0]].shape;
  const int taps = narrow.size() - wide.size();
  Rule rule;
  for (int p = 0; p < narrow.size(); ++p) {
    rule.add({narrow[p], p < taps && slides.folds ? Use::reduced : Use::pass});
    rule.place(p, slides.folds ? 0 : the_result, p);
    rule.place(p, slides.folds ? the_result : 0, p < taps ? none : p - taps);
  }
  const auto is_plain = [&](Id dim) { return graph.grain(dim) == graph.dims[dim].extent; };
  for (const Sliding& slide : slides.along) {
    Factor& factor = rule.factors[slide.narrow];
    factor.dim = node.shape[slides.in_result(slide)];
    factor.use = is_plain(narrow[slide.narrow]) && is_plain(wide[slide.wide]) ? Use::slide : Use::whole;
  }
  return rule;
}

/// What a piece of the result at `position` needs of the operand.
constexpr Reach reach_at(const Graph& graph, const NodeRecord& node, int position) {
  const Slides& slides = graph.slides[node.at.slides];
  for (const Sliding& slide : slides.along) {
    if (slides.in_result(slide) == position) return Reach::of(slide, slides.folds);
  }
  return {};
}

}  // namespace tgraph::detail
