// Finds GELU and attention in the ops that an exporter has written them out as, so that they get our kernels.
#pragma once

#include <numbers>
#include <tgraph/onnx/arithmetic.hpp>

namespace tgraph::detail::onnx {

inline Ref exact_gelu(Ref x) { return x * (0.5 + 0.5 * map<Erf>(x * number(x, 1 / std::numbers::sqrt2))); }

/// A node as a product: its constant numbers, and its other factors.
struct Factors {
  explicit Factors(Ref x) { add(x, 0); }

  /// Exporters round their constants to f32.
  [[nodiscard]] bool is(double number, const std::vector<Id>& those) const {
    return std::abs(scale / number - 1) < 1e-6 && others == those;
  }

  double scale = 1;
  std::vector<Id> others;

 private:
  void add(Ref x, int depth) {
    Scene& scene = scene_of(x);
    const NodeRecord& node = x.node();
    if (is_op<Constant>(node)) {
      scale *= node.attrs.as<Literal>().value;
    } else if (depth < 4 && is_op<Mul>(node)) {
      for (const Id operand : node.in) add(scene[operand], depth + 1);
    } else if (depth < 4 && is_op<Div>(node) && is_op<Constant>(scene.graph[node.in[1]])) {
      scale /= scene.graph[node.in[1]].attrs.as<Literal>().value;
      add(scene[node.in[0]], depth + 1);
    } else {
      others.push_back(x.id);
    }
  }
};

/// The other term of a sum that has one for which `matches` holds, or `none`.
Id term_beside(Scene& scene, Id sum, const auto& matches) {
  const NodeRecord node = scene.graph[sum];
  for (int i = 0; is_op<Add>(node) && i < 2; ++i) {
    if (matches(Factors(scene[node.in[i]]))) return node.in[1 - i];
  }
  return none;
}

/// The same value, from one of our GELUs if it is x * (1 + erf or tanh of ...) / 2.
inline Ref with_gelu(Ref made) {
  Scene& scene = scene_of(made);
  const Factors whole(made);
  for (std::size_t i = 0; i < 2 && whole.others.size() == 2 && whole.is(0.5, whole.others); ++i) {
    const Id x = whole.others[i];
    const Id curve =
        term_beside(scene, whole.others[1 - i], [](const Factors& term) { return term.is(1, {}); });
    if (curve == none || scene.graph[curve].in.size() != 1) continue;
    const Factors inner(scene[scene.graph[curve].in[0]]);
    if (is_op<Erf>(scene.graph[curve]) && inner.is(1 / std::numbers::sqrt2, {x})) return exact_gelu(scene[x]);
    if (is_op<Tanh>(scene.graph[curve]) && inner.others.size() == 1 &&
        inner.is(std::sqrt(2 / std::numbers::pi), inner.others) &&
        term_beside(scene, inner.others[0],
                    [x](const Factors& term) { return term.is(0.044715, {x, x, x}); }) == x)
      return map<GeluTanh>(scene[x]);
  }
  return made;
}

class AttentionSearch {
 public:
  /// If `weights` are softmax(scale * q k + bias), their product with `values` as one op. Otherwise nothing.
  static Ref fused(Ref weights, Ref values, const Shape& result) {
    Scene& scene = scene_of(weights);
    const auto softmax = scene.softmaxes.find(without_guard(weights).id);
    if (softmax == scene.softmaxes.end() || softmax->second.over.empty()) return {};
    const Shape keys = softmax->second.over;
    const auto has_keys = [&](const Shape& shape) { return !common_dims(shape, keys).empty(); };
    AttentionSearch search(scene);
    const NodeRecord scores = search.unscaled(search.unbiased(softmax->second.scores)).node();
    if (!is_op<Contract>(scores) || scores.shape.size() != weights.shape().size() || has_keys(result) ||
        !is_subset(keys, values.shape()) || !is_subset(apart_from(scores.shape, keys), result))
      return {};
    Ref q = search.unscaled(scene[scores.in[0]]), k = search.unscaled(scene[scores.in[1]]);
    if (has_keys(q.shape())) std::swap(q, k);
    const Shape features = apart_from(q.shape(), scores.shape);
    if (features.empty() || has_keys(q.shape())) return {};
    return search.attention(q, k, values, keys, features, result);
  }

 private:
  explicit AttentionSearch(Scene& scene) : scene_(scene) {}

  /// Our op takes one dimension of keys and one of features, but an image's pixels have two, as have the
  /// features after a rotary embedding. It takes several of queries, but is slow if the last is short.
  Ref attention(Ref q, Ref k, Ref v, const Shape& keys, const Shape& features, const Shape& result) {
    const auto as_one = [&](const Shape& parts, std::initializer_list<Ref*> operands) {
      std::vector<Id> taken(result.begin(), result.end());
      for (const Ref x : {q, k, v}) std::ranges::copy(x.node().shape, std::back_inserter(taken));
      return merged_in(operands, parts, taken);
    };
    const Shape queries = apart_from(apart_from(q.shape(), k.shape()), v.shape());
    const bool merges_queries = queries.size() > 1 && scene_.size(queries.back()) < least_queries;
    const Id key = as_one(keys, {&k, &v, &bias_}), feature = as_one(features, {&q, &k});
    const Id query = merges_queries ? as_one(queries, {&q, &bias_}) : none;
    const double rest = scale_ * std::sqrt(static_cast<double>(scene_.size(feature)));
    if (!(std::abs(rest - 1) < 1e-6)) q = q * number(q, rest);
    const Shape rows = without(q.shape(), feature);
    Shape order = in_order(common_dims(rows, k.shape()), rows);
    order.push_back(feature);
    const Ref made = attend(arrange(q, order), k, v, constant(scene_, DType::boolean, 1), key, {"", 0},
                            in_order(rows, merges_queries ? apart_from(result, queries) : result), bias_);
    if (!merges_queries) return made;
    const int position = made.shape().find(query);
    return emit_from<Split>(made, spliced(made.shape(), position, queries), Indexing{.position = position});
  }

  static Shape apart_from(Shape shape, const Shape& dropped) {
    for (const Id dim : common_dims(shape, dropped)) shape = without(shape, dim);
    return shape;
  }

  /// Merges `parts` in those `operands` that have any. `taken` has all their dimensions.
  static Id merged_in(std::initializer_list<Ref*> operands, const Shape& parts, std::span<const Id> taken) {
    Id whole = parts[0];
    for (Ref* x : operands) {
      if (parts.size() == 1 || x->id == none || common_dims(x->shape(), parts).empty()) continue;
      *x = arrange(*x, in_order(x->shape(), parts));
      whole = merge_factors(*x, parts, taken);
    }
    return whole;
  }

  /// An exporter puts 0 for the NaN of a query that sees no key, as our op does.
  static Ref without_guard(Ref weights) {
    Scene& scene = scene_of(weights);
    const NodeRecord node = weights.node();
    if (!is_op<Select>(node)) return weights;
    const NodeRecord test = scene.graph[node.in[0]];
    const bool guards = is_op<NotEqual>(test) && test.in == Operands{node.in[2], node.in[2]} &&
                        scene.scalar(scene[owner_of(scene.graph, node.in[1])]) == 0;
    return guards ? scene[node.in[2]] : weights;
  }

  /// The operand of a node that only scales it, or `none`. `by` gets the factor.
  Id scaled_operand(const NodeRecord& node, double& by) {
    for (int i = 1; i >= (is_op<Mul>(node) ? 0 : is_op<Div>(node) ? 1 : 2); --i) {
      const std::optional<double> factor = scene_.scalar(scene_[node.in[i]]);
      if (!factor) continue;
      by *= is_op<Mul>(node) ? *factor : 1 / *factor;
      return node.in[1 - i];
    }
    return none;
  }

  Ref unscaled(Ref x, int depth = 0) {
    NodeRecord node = x.node();
    if (depth > most_depth) return x;
    if (const Id operand = scaled_operand(node, scale_); operand != none)
      return unscaled(scene_[operand], depth + 1);
    if (!is_plain_view(node)) return x;
    const Id before = std::exchange(node.in[0], unscaled(scene_[node.in[0]], depth + 1).id);
    return node.in[0] == before ? x : scene_[scene_.graph.nodes.add(node)];
  }

  bool has_product(Id id, int depth = 0) {
    const NodeRecord node = scene_.graph[id];
    if (is_op<Contract>(node) || depth > most_depth) return is_op<Contract>(node);
    double unused = 1;
    if (const Id operand = scaled_operand(node, unused); operand != none)
      return has_product(operand, depth + 1);
    return is_op<Add>(node) && (has_product(node.in[0], depth + 2) || has_product(node.in[1], depth + 2));
  }

  Ref unbiased(Ref x) {
    const Shape scores = x.shape();
    while (is_op<Add>(x.node()) && has_product(x.id)) {
      const NodeRecord node = x.node();
      const int own = has_product(node.in[0]) ? 0 : 1;
      const Ref term = scene_[node.in[1 - own]];
      if (bias_.id == none) {
        bias_ = term;
      } else {  // laid out as the scores are
        const Shape shape = common_dims(scores, union_of(bias_.shape(), term.shape()));
        bias_ = scene_.emit<Add>(term.dtype(), shape, {bias_.id, term.id});
      }
      x = scene_[node.in[own]];
    }
    return x;
  }

  static constexpr int most_depth = 6;
  static constexpr Index least_queries = 64;

  Scene& scene_;
  double scale_ = 1;
  Ref bias_;
};

}  // namespace tgraph::detail::onnx
