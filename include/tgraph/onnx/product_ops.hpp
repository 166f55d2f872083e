// ONNX's matrix products.
#pragma once

#include <tgraph/onnx/call.hpp>
#include <tgraph/onnx/patterns.hpp>

namespace tgraph::detail::onnx {

/// Summed over the labels that the result lacks.
inline Array multiplied(Array a, const Labels& of_a, Array b, const Labels& of_b, const Labels& of_result) {
  require_same_type(a, b);
  require_type<Div>(a);
  const bool is_weight = is_parameter(b.value().node());
  for (std::size_t p = 0; p < a.rank() && is_weight && a.scene().keeps_weights_whole; ++p) {
    if (a.axes[p].size() > 1 && std::ranges::count(of_b, of_a[p]) > 0) single(a, p);
  }
  std::vector<std::pair<Array*, Labels>> operands = {{&a, of_a}, {&b, of_b}};
  if (is_weight) std::swap(operands[0], operands[1]);
  const Array like{a.ref, a.dtype, {}, Alignment(operands).axes(of_result)};
  const Shape kept = like.factors(), shape = common_dims(in_order(a.ref.shape(), b.ref.shape()), kept);
  const auto with_own_sums = [&](Ref x, Ref other) {
    Shape needed;
    for (const Id dim : x.shape()) {
      if (kept.contains(dim) || other.shape().contains(dim)) needed.push_back(dim);
    }
    return sum_to(x, needed);
  };
  const Ref first = with_own_sums(a.ref, b.ref), second = with_own_sums(b.ref, a.ref);
  const Ref attention = AttentionSearch::fused(first, second, shape);
  return array_of(attention.id != none ? attention : product(first, second, shape), like.axes);
}

/// As NumPy's `matmul`.
inline Array matrix_product(const Array& a, const Array& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.sizes.back() != b.sizes[b.rank() < 2 ? 0 : b.rank() - 2])
    fail("the shapes ", sizes_text(a.sizes), " and ", sizes_text(b.sizes), " cannot be multiplied");
  constexpr int row = -1, depth = -2, column = -3;
  const std::size_t batch = std::max({a.rank(), b.rank(), std::size_t{2}}) - 2;
  const auto labels = [&](const Array& x, int first, int second) {
    if (x.rank() == 1) return Labels{depth};
    Labels own = labels_from(static_cast<int>(batch + 2 - x.rank()), x.rank() - 2);
    own.insert(own.end(), {first, second});
    return own;
  };
  Labels result = labels_from(0, batch);
  if (a.rank() > 1) result.push_back(row);
  if (b.rank() > 1) result.push_back(column);
  return multiplied(a, labels(a, row, depth), b, labels(b, depth, column), result);
}

inline Array swapped(const Array& x) {
  AxisList order = axes_from(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return transpose(x, order);
}

inline Array times(double factor, const Array& x) { return factor == 1 ? x : factor * x; }

/// A term of an equation. A letter is its own label, and the axes of an ellipsis count back from -1.
inline Labels einsum_labels(std::string_view term, std::size_t rank) {
  const std::size_t dots = term.find("..."), letters = term.size() - (dots == std::string_view::npos ? 0 : 3);
  if (letters > rank || (dots == std::string_view::npos && letters != rank))
    fail("the term '", term, "' does not suit a rank of ", rank);
  Labels labels;
  for (std::size_t at = 0; at < term.size(); ++at) {
    if (at != dots) {
      if (std::isalpha(static_cast<unsigned char>(term[at])) == 0 || std::ranges::count(term, term[at]) > 1)
        fail("the term '", term, "' is not supported");
      labels.push_back(term[at]);
      continue;
    }
    for (auto back = static_cast<int>(rank - letters); back > 0; --back) labels.push_back(-back);
    at += 2;
  }
  return labels;
}

inline Array einsum_node(NodeView& n) {
  const std::vector<std::string>& given = n.attribute("equation").texts;
  std::string equation = given.empty() ? "" : given[0];
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::istringstream terms(equation.substr(0, arrow));
  std::vector<Labels> labels;
  std::map<int, int> uses;
  for (std::string term; labels.size() < n.count();) {
    if (!std::getline(terms, term, ',')) term.clear();
    for (const int label : labels.emplace_back(einsum_labels(term, n[labels.size()].rank()))) ++uses[label];
  }
  Labels result;
  for (const auto& [label, count] : uses) {
    if (label < 0 || (count == 1 && arrow == std::string::npos)) result.push_back(label);
  }
  if (const std::string term = equation.substr(std::min(arrow, equation.size())); !term.empty())
    result = einsum_labels(term.substr(2), term.find("...") == std::string::npos
                                               ? term.size() - 2
                                               : term.size() - 5 + result.size());
  if (!std::ranges::all_of(result, [&](int label) { return uses.contains(label); }))
    fail("its result has a letter of its own");
  Array made = n[0];
  Labels own = labels[0];
  for (std::size_t i = 1; i < labels.size(); ++i) {
    std::set<int> needed(result.begin(), result.end()), present(own.begin(), own.end());
    for (std::size_t later = i + 1; later < labels.size(); ++later)
      needed.insert(labels[later].begin(), labels[later].end());
    present.insert(labels[i].begin(), labels[i].end());
    Labels kept;
    std::ranges::set_intersection(needed, present, std::back_inserter(kept));
    made = multiplied(made, own, n[i], labels[i], kept);
    own = kept;
  }
  AxisList order, summed;
  for (const int label : result)
    order.push_back(static_cast<std::size_t>(std::ranges::find(own, label) - own.begin()));
  for (std::size_t p = 0; p < own.size(); ++p) {
    if (std::ranges::count(result, own[p]) == 0) summed.push_back(order.size()), order.push_back(p);
  }
  return without_axes(total(transpose(made, order), summed), summed);
}

inline void add_products(Operators& all) {
  all.add("MatMul", [](NodeView& n) { return matrix_product(n[0], n[1]); });
  all.add("Gemm", [](NodeView& n) {
    const Array &a = n.of_rank(0, 2, 2), &b = n.of_rank(1, 2, 2);
    const Array made = times(n.real("alpha", 1), matrix_product(n.flag("transA") ? swapped(a) : a,
                                                                n.flag("transB") ? swapped(b) : b));
    const double beta = n.real("beta", 1);
    return n.has(2) ? made + times(beta, n[2]) : made;
  });
  all.add("Einsum", [](NodeView& n) { return einsum_node(n); });
}

}  // namespace tgraph::detail::onnx
