// Index rules. An op says once how its factors run through its operands and result; loop nests, views,
// chunk legality, shard propagation and cost all derive from that.
#pragma once

#include <tgraph/graph/records.hpp>

namespace tgraph::detail {

/// Names the result where an operand's number is expected.
inline constexpr int the_result = max_operands;

enum class Use : std::uint8_t {
  pass,     // a piece of the operands gives the same piece of the result
  reduced,  // a piece of the operands gives a share of the whole result
  slide,    // a piece of the result needs a halo of the operand, as the node's windows say
  whole,    // cannot be split
};

/// A position in each operand, and in the result.
struct Positions {
  struct Leading {
    int first = none, second = none, third = none;
  };
  int of[max_operands + 1] = {none, none, none, none, none, none, none};

  constexpr Positions() = default;
  constexpr Positions(Leading in, int out = none)
      : of{in.first, in.second, in.third, none, none, none, out} {}
  constexpr int& operator[](int tensor) { return of[tensor]; }
  constexpr int operator[](int tensor) const { return of[tensor]; }
};

struct Factor {
  Id dim = none;  // gives the factor its size and offset
  Use use = Use::pass;
  Positions at = {};  // factors that share one are listed leading first
};

struct Rule {
  InlineVector<Factor, max_factors> factors;
  Reduction reduction = Reduction::sum;
  int indexed = none;  // the factor that an index operand selects along

  /// The factor that splitting `position` of `tensor` splits, or `none` if it must stay whole.
  [[nodiscard]] constexpr int factor_at(int tensor, int position) const {
    for (int f = 0; f < factors.size(); ++f) {
      if (factors[f].at[tensor] == position) return factors[f].use == Use::whole ? none : f;
    }
    return none;
  }

  /// The position at which splitting `factor` (which may be `none`) splits `tensor`, or `none`.
  [[nodiscard]] constexpr int position_of(int factor, int tensor) const {
    return factor == none ? none : factors[factor].at[tensor];
  }

  [[nodiscard]] constexpr bool reduces(int factor) const {
    return factor != none && factors[factor].use == Use::reduced;
  }

  [[nodiscard]] constexpr bool slides(int factor) const {
    return factor != none && factors[factor].use == Use::slide;
  }
};

/// Operands align by name; the names that the result lacks are reduced. The result's factors come first.
/// The dimension at `position` of `tensor`, if those are given, is left out.
constexpr Rule rule_by_name(const Graph& graph, const NodeRecord& node, int tensor = none,
                            int position = none) {
  Rule rule;
  for (int p = 0; p < node.shape.size(); ++p) {
    if (tensor == the_result && p == position) continue;
    rule.factors.push_back({node.shape[p], Use::pass, {{}, p}});
  }
  for (int i = 0; i < node.in.size(); ++i) {
    const Shape& shape = graph[node.in[i]].shape;
    for (int p = 0; p < shape.size(); ++p) {
      if (tensor == i && p == position) continue;
      int f = 0;
      while (f < rule.factors.size() && rule.factors[f].dim != shape[p]) ++f;
      if (f == rule.factors.size()) rule.factors.push_back({shape[p], Use::reduced});
      rule.factors[f].at[i] = p;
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
    Factor factor{fine[p], p < position || p >= end ? Use::pass : p == position ? first : rest};
    factor.at[fine_tensor] = p;
    factor.at[coarse_tensor] = p < position ? p : p < end ? position : p - end + position + 1;
    rule.factors.push_back(factor);
  }
  return rule;
}

/// Positions correspond. Those whose dimensions differ between operand and result must stay whole.
constexpr Rule rule_of_relabelling(const Graph& graph, const NodeRecord& node) {
  Rule rule;
  for (int p = 0; p < node.shape.size(); ++p) {
    const Use use = graph[node.in[0]].shape[p] == node.shape[p] ? Use::pass : Use::whole;
    rule.factors.push_back({node.shape[p], use, {{p}, p}});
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
    Factor factor{narrow[p], p < taps && slides.folds ? Use::reduced : Use::pass};
    factor.at[slides.folds ? 0 : the_result] = p;
    factor.at[slides.folds ? the_result : 0] = p < taps ? none : p - taps;
    rule.factors.push_back(factor);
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

/// The same rule, with nothing that may be split.
constexpr Rule needing_whole(Rule rule) {
  for (Factor& factor : rule.factors) factor.use = Use::whole;
  return rule;
}

}  // namespace tgraph::detail
