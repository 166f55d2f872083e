// From an index rule to loops and views.
#pragma once

#include <tgraph/lower/named_call.hpp>

namespace tgraph::detail {

/// A view of each result of a call, by its number.
class ResultViews {
 public:
  ResultViews() = default;
  ResultViews(const Graph& graph, Id call, const auto& view_of) : count_(graph[call].op->results) {
    for (auto [value, end] = values_of(graph, call); value < end; ++value)
      views_[result_number(graph[value])] = view_of(value);
  }

  [[nodiscard]] std::span<RawView> all() { return {views_, static_cast<std::size_t>(count_)}; }

 private:
  RawView views_[max_results];
  int count_ = 0;
};

/// One loop for each factor. `strides[t]` are those of tensor `t` by position, and are used up: the factors
/// that share a position divide its stride among them.
inline void fill_loops(Nest& nest, const Rule& rule, const Ranges& ranges,
                       Extents (&strides)[max_operands + 1]) {
  for (const Factor& factor : rule.factors) nest.loops.push_back({ranges[factor.dim]});
  for (int f = rule.factors.size() - 1; f >= 0; --f) {
    Loop& loop = nest.loops[f];
    for (int tensor = 0; tensor <= the_result; ++tensor) {
      const int position = rule.factors[f].at[tensor];
      if (position == none) continue;
      (tensor == the_result ? loop.out : loop.in[tensor]) = strides[tensor][position];
      strides[tensor][position] *= loop.range.size;
    }
  }
}

/// The view that tensor `to` of a rule has of the memory of tensor `from`. It has stride 0 along what
/// `from` lacks.
inline RawView view_through(const Rule& rule, const Ranges& ranges, RawView source, int from, int to,
                            const Shape& shape) {
  RawView view{source.data, source.dtype, ranges.extents(shape), {}};
  for (int p = 0; p < shape.size(); ++p) view.strides.push_back(0);
  for (int f = rule.factors.size() - 1; f >= 0; --f) {
    const Factor& factor = rule.factors[f];
    if (factor.at[from] == none) continue;
    view.strides[factor.at[to]] = source.strides[factor.at[from]];
    source.strides[factor.at[from]] *= ranges[factor.dim].size;
  }
  return view;
}

}  // namespace tgraph::detail
