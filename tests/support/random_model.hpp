// Builds random models from the untyped ops.
#pragma once

#include <vector>

#include "blend.hpp"
#include "random_graph.hpp"

namespace support::model {

using namespace tg::detail;
using tg::DType;
using tg::Index;
using tg::Placement;
using tg::Reduction;

struct A : tg::Dim<"a"> {};
struct OtherA : tg::Alias<A, "other_a"> {};
struct B : tg::Dim<"b"> {};
struct C : tg::Dim<"c", 3> {};
struct D : tg::Dim<"d"> {};
struct BTimesC : tg::Dim<"b_times_c"> {};
struct APlusD : tg::Dim<"a_plus_d"> {};
struct Layer : tg::Dim<"layer"> {};
struct Inner : tg::Dim<"inner"> {};
struct TwoTaps : tg::Dim<"two_taps", 2> {};
struct ThreeTaps : tg::Dim<"three_taps", 3> {};

constexpr tg::Sizes sizes() {
  using tg::size;
  return {size<A>(5),        size<B>(4),      size<C>(3),     size<D>(2),
          size<BTimesC>(12), size<APlusD>(7), size<Layer>(3), size<Inner>(2)};
}

/// See everyday_ops.hpp.
Ref everyday(int which, Ref x, Ref y);

/// The numbers of std::mt19937, which cannot run in constant evaluation.
class Twister {
 public:
  constexpr explicit Twister(std::uint32_t seed) : state_{seed} {
    for (std::uint32_t i = 1; i < count; ++i)
      state_[i] = 1812433253U * (state_[i - 1] ^ state_[i - 1] >> 30U) + i;
  }
  constexpr std::uint32_t operator()() {
    const std::uint32_t i = drawn_++ % count,
                        joined = (state_[i] & 0x80000000U) | (state_[(i + 1) % count] & 0x7FFFFFFFU);
    std::uint32_t x = state_[i] = state_[(i + 397) % count] ^ joined >> 1U ^ (joined % 2 * 0x9908B0DFU);
    x ^= x >> 11U;
    x ^= x << 7U & 0x9D2C5680U;
    x ^= x << 15U & 0xEFC60000U;
    return x ^ x >> 18U;
  }

 private:
  static constexpr std::uint32_t count = 624;
  std::uint32_t state_[count];
  std::uint32_t drawn_ = 0;
};

/// `MakeInput` makes a Ref from a Shape.
template <class MakeInput>
class Builder {
 public:
  constexpr Builder(Context& context, unsigned seed, const Features& features, MakeInput make_input)
      : context_(context), features_(features), make_input_(std::move(make_input)), random_(seed) {
    Dims<A, OtherA, B, C, D, BTimesC, APlusD>::shape(context.graph);
    Dims<Layer, Inner>::shape(context.graph);
    if (features.sub_meshes && !features.ignores_annotations)
      mesh_in(context.graph, {{"x", "y"}});  // the first holds every rank
  }

  /// A few results, then the gradient for each input.
  constexpr std::vector<Ref> build() {
    std::vector<Ref> results = forward();
    if (!features_.gradients) return results;
    const Table<Id> found = gradients(loss_of(results), inputs_);
    for (int i = 0; i < found.size(); ++i) {
      results.push_back(found[i] == none ? zeros_like(context_[inputs_[i]]) : context_[found[i]]);
    }
    return results;
  }

  /// For inputs that are parameters, whose layers may be annotated too.
  constexpr Ref build_loss() {
    annotates_layers_ = features_.axes > 0;
    return loss_of(forward());
  }

 private:
  static constexpr Ref loss_of(const std::vector<Ref>& results) {
    const Ref first = sum_to(map<Tanh>(results[0]), {});
    return first + sum_to(results[1], {});
  }

  constexpr std::vector<Ref> forward() {
    for (int i = 0; i < 3; ++i) {
      const Ref x = input(random_shape());
      pool_.push_back(features_.axes > 0 && below(3) == 0 ? annotated(x) : x);
    }
    for (int i = 0; i < 2; ++i) {
      Shape shape = random_shape();
      if (i == 1) shape.insert(0, dim<Inner>());
      shape.insert(0, dim<Layer>());
      stacked_.push_back(input(shape));
    }
    grow(4 + below(12));
    return {pool_.back(), any()};
  }

  template <class Dim>
  constexpr Id dim() {
    return context_.graph.dim(Dim::spec);
  }

  constexpr int below(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }

  constexpr Ref input(const Shape& shape) {
    const Ref ref = make_input_(shape);
    inputs_.add(ref.id);
    return ref;
  }

  constexpr Shape shuffled(Shape shape) {
    for (int p = shape.size() - 1; p > 0; --p) std::swap(shape[p], shape[below(p + 1)]);
    return shape;
  }

  constexpr Shape some_of(const Shape& shape) {
    Shape kept;
    for (const Id id : shuffled(shape)) {
      if (below(3) != 0) kept.push_back(id);
    }
    return kept;
  }

  constexpr Shape random_shape() {
    Shape shape = shuffled({dim<A>(), dim<B>(), dim<C>(), dim<D>(), dim<BTimesC>()});
    for (const int rank = 1 + below(3); shape.size() > rank;) shape.pop_back();
    return shape;
  }

  /// Recent values are likelier, so that chains grow long.
  constexpr Ref any() {
    const int size = static_cast<int>(pool_.size());
    return pool_[static_cast<std::size_t>(size - 1 - below(below(2) == 0 ? std::min(size, 3) : size))];
  }

  constexpr void grow(int count) {
    for (int i = 0; i < count; ++i) {
      if (features_.regions && below(5) == 0) {
        in_region();
        continue;
      }
      const Ref x = any();
      Ref made = features_.everyday > 0 && below(100) < features_.everyday ? everyday_of(x)
                 : features_.calls > 0 && below(100) < features_.calls     ? called(x, any())
                 : below(100) < features_.windows                          ? windowed(x, any())
                 : below(3) == 0                                           ? reshaped(x)
                                                                           : computed(x, any());
      while (made.shape().size() > 4) made = 0.25 * sum_to(made, spliced(made.shape(), below(4), {}));
      pool_.push_back(features_.axes > 0 && below(3) == 0 ? annotated(made) : made);
    }
  }

  constexpr Ref everyday_of(Ref x) {
    const Ref y = any();
    return everyday(below(23), x, y);
  }

  constexpr void in_region() {
    const Id over = random_shape()[0];
    const tg::Setting chunk = as_setting(1 + below(3));
    if (!context_.eager) open_region(context_, over, chunk);
    const std::size_t before = pool_.size();
    grow(1 + below(3));
    const Ref result = context_.eager ? pool_.back() : end_of_region(pool_.back());
    if (below(4) != 0) pool_.resize(before);  // or else its inside is read from outside
    pool_.push_back(result);
    if (!context_.eager) close_region(context_);
  }

  constexpr Ref annotated(Ref x) {
    MeshSpec mesh;
    InlineVector<Placement, max_axes> placements;

    const bool moves = features_.sub_meshes && below(2) == 0;
    const bool elsewhere = moves && below(3) == 0;
    for (int axis = 0; axis < (elsewhere ? 1 : features_.axes); ++axis) {
      mesh.axes.push_back(elsewhere ? "other"
                                    : std::string_view("xyz").substr(static_cast<std::size_t>(axis), 1));
      if (moves && !elsewhere && below(2) == 0) mesh.fixed[axis] = below(2);
      constexpr Reduction kinds[] = {Reduction::sum, Reduction::sum, Reduction::mean, Reduction::max,
                                     Reduction::product};
      placements.push_back(below(6) == 0 ? Placement{none, kinds[below(5)]}
                                         : Placement{below(x.shape().size() + 1) - 1});
    }
    const bool reshards = features_.sub_meshes || below(2) == 0;
    if (features_.ignores_annotations) return x;
    const Dist dist = dist_in(context_.graph, mesh, placements);
    return reshards ? annotate<Reshard>(x, dist) : annotate<Annotate>(x, dist);
  }

  constexpr Ref computed(Ref x, Ref y) {
    switch (below(12)) {
      case 0:
        return map<Tanh>(x);
      case 1:
        return x + y;
      case 2:
        return x - y;
      case 3:
        return map<Tanh>(x) * y;
      case 4:
        return x / (1 + map<Sigmoid>(y));
      case 5: {
        const Shape unshared = some_of(common_dims(x.shape(), y.shape()));
        Shape kept = union_of(x.shape(), y.shape());
        for (const Id id : unshared) kept.erase(kept.find(id));
        return product(map<Tanh>(x), y, shuffled(kept));
      }
      case 6:
        return sum_to(x, some_of(x.shape()));
      case 7:
        return features_.maxima ? emit_from<MaxOver>(x, some_of(x.shape())) : map<Sigmoid>(x);
      case 8: {
        const Ref powers = map<Exp>(map<Tanh>(x));
        return powers / sum_to(powers, some_of(x.shape()));
      }
      case 9: {
        const Ref index = emit_leaf<Iota>(context_, x.dtype(), {random_shape()[0]});
        return choose(map<Less>(index, number(x, 2)), x, y);
      }
      case 10:
        return features_.dropout ? drop(x, {"", 0.25}) : x + x;
      default:
        if (!features_.scans || depth_ == 2) return 2 + x;
        return below(3) == 0 && !x.shape().empty() ? scanned_along(x, y) : scanned(x, y);
    }
  }

  /// Attention, or an op of a user's whose other results go in the pool.
  constexpr Ref called(Ref x, Ref y) {
    const auto fitted = [](Ref value, const Shape& shape) { return arrange(sum_to(value, shape), shape); };
    const Id a = dim<A>(), b = dim<B>(), c = dim<C>(), key = dim<OtherA>();
    if (below(3) == 0) {
      const Ref q = fitted(x, {b, a, c}), k = emit_from<Rename>(fitted(y, {b, a, c}), {b, key, c});
      const Ref v = emit_from<Rename>(fitted(any(), {b, a, c}), {b, key, c});
      const Ref mask = map<GreaterEqual>(emit_leaf<Iota>(context_, DType::i64, {a}),
                                         emit_leaf<Iota>(context_, DType::i64, {key}));
      return features_.writes_calls_out ? product(attention_weights(q, k, mask, c, key), v, {b, a, c})
                                        : attend(q, k, v, mask, key, {"", 0}, {b, a, c});
    }
    const auto first = Access::wrap<tg::Value<tg::f64, A, B, C>>(fitted(x, {a, b, c}));
    const auto second = Access::wrap<tg::Value<tg::f64, B, A>>(fitted(y, {b, a}));
    auto results = refs_of(features_.writes_calls_out ? Blend<B, C>::written_out(first, second)
                                                      : tg::call<Blend<B, C>>(first, second));
    std::swap(results[0], results[static_cast<std::size_t>(below(3))]);
    pool_.insert(pool_.end(), results.begin() + 1, results.end());
    return results[0];
  }

  constexpr Ref reshaped(Ref x) {
    const Shape shape = x.shape();
    const auto has = [&](Id id) { return shape.contains(id); };
    const Shape parts = {dim<B>(), dim<C>()};
    const int a = shape.find(dim<A>());
    switch (below(9)) {
      case 0:
        if (a == none || has(dim<OtherA>())) break;
        return emit_from<Rename>(x, spliced(shape, a, {dim<OtherA>()}));
      case 1:  // x with its two like dimensions exchanged
        if (a == none || !has(dim<OtherA>())) break;
        return x + emit_from<Rename>(
                       x, spliced(spliced(shape, a, {dim<OtherA>()}), shape.find(dim<OtherA>()), {dim<A>()}));
      case 2:
      case 3:
        if (has(dim<BTimesC>()) && !has(parts[0]) && !has(parts[1]))
          return split_at(x, shape.find(dim<BTimesC>()), parts);
        if (has(dim<BTimesC>()) || !has(parts[0]) || !has(parts[1])) break;
        return merged(x, below(4) == 0 ? Shape{parts[1], parts[0]} : parts);
      case 4:
        if (a == none || has(dim<D>())) break;
        return slice_at(x, a, {dim<D>()}, below(3));
      case 5:
        if (shape.empty()) break;
        return slice_at(x, below(shape.size()), {}, below(2));
      case 6:
        if (a == none || has(dim<D>()) || has(dim<APlusD>())) break;
        return concat_at(x, a, map<Tanh>(slice_at(x, a, {dim<D>()}, 1)), a, dim<APlusD>());
      case 7: {
        if (shape.empty()) break;
        const Ref index = emit_leaf<Iota>(context_, DType::i64, {random_shape()[0]});
        return gather_at(x, below(shape.size()), map<Minimum>(index, constant(context_, DType::i64, 1)));
      }
      default:
        return arrange(x, shuffled(union_of(shape, {random_shape()[0]})));
    }
    return arrange(x, shuffled(shape));
  }

  constexpr Ref merged(Ref x, const Shape& parts) {
    Shape shape = spliced(x.shape(), x.shape().find(parts[1]), {});
    const int position = shape.find(parts[0]);
    return merge_at(x, spliced(shape, position, {dim<BTimesC>()}), position, parts);
  }

  /// A convolution or a pooling along one or two dimensions, padded so that another dimension counts the
  /// windows.
  constexpr Ref windowed(Ref x, Ref y) {
    const auto size = [&](Id id) {
      return sizes().find(context_.graph.dims[context_.graph.dims[id].extent].name);
    };
    InlineVector<WindowSpec, max_slides> windows;
    Shape result = x.shape(), taps = shuffled({dim<TwoTaps>(), dim<ThreeTaps>()});
    for (int at = 0; at < result.size() && windows.size() < 2; ++at) {
      const Id other = shuffled({dim<A>(), dim<B>(), dim<D>(), dim<APlusD>()})[0], tap = taps[windows.size()];
      const Id to = below(2) == 0 || result.contains(other) || x.shape().contains(other) ? result[at] : other;
      const Index stride = 1 + below(4) / 2 * (1 + below(2)), dilation = 1 + below(4) / 2 * (1 + below(2));
      const Index span = dilation * (context_.graph.dims[tap].fixed - 1) + 1;
      const Index padding =
          (size(to) - 1) * stride + span - size(result[at]) + below(static_cast<int>(stride));
      if (padding < 0 || below(4) == 0) continue;
      const Index before = below(static_cast<int>(padding) + 1);
      windows.push_back({at, tap, to, stride, dilation, before, padding - before});
      result[at] = to;
    }
    if (windows.empty()) return x + y;
    if (features_.maxima && below(5) == 0) return emit_from<MaxPool>(unfold_at(x, windows, -0.5), result);
    const Ref unfolded = unfold_at(x, windows, 0);
    if (below(5) == 0) return 0.25 * sum_to(unfolded, result);
    Ref filter = sum_to(y, y.shape().empty() || below(2) == 0 ? Shape{} : Shape{y.shape()[0]});
    for (const WindowSpec& window : windows)
      filter = map<Tanh>(filter - emit_leaf<Iota>(context_, x.dtype(), {window.tap}));
    return 0.5 * product(unfolded, filter, union_of(result, common_dims(y.shape(), filter.shape())));
  }

  /// A recurrence along one of the dimensions of `x`, forward or backward, whose states are stacked.
  constexpr Ref scanned_along(Ref x, Ref y) {
    x = arrange(x, shuffled(x.shape()));
    const Id over = x.shape()[0];
    const bool reverse = below(2) == 0;
    const Shape rest = spliced(x.shape(), 0, {});
    Ref state = arrange(sum_to(y, rest), rest), all;
    const auto step = [&](Ref input, Ref before) { return arrange(map<Tanh>(input + 0.5 * before), rest); };
    if (context_.eager) {
      for (Index pass = 0, count = context_.measure(context_, over); pass < count; ++pass) {
        const Index i = reverse ? count - 1 - pass : pass;
        state = step(slice_at(x, 0, {}, i), state);
        const Ref placed = emit_from<Pad>(state, x.shape(), Indexing{.position = 0, .start = {i}});
        all = pass == 0 ? placed : all + placed;
      }
      return all;
    }
    const Id scan = context_.graph.scopes.add({.parent = context_.scope, .dim = over, .reverse = reverse});
    const InScope inside(context_, scan);
    state = map<Carry>(state);
    const Ref next = step(each(x, scan), state);
    close_carry(state, next);
    return stack(next, scan);
  }

  /// Two carries, one of which may only trail the other.
  constexpr Ref scanned(Ref x, Ref y) {
    const Builder outside = *this;
    const auto body = [&](const auto& layer) {
      random_ = outside.random_;
      pool_ = outside.pool_;
      stacked_ = {layer(outside.stacked_.back())};
      if (depth_ == 1) pool_.push_back(layer(outside.stacked_.front()));
      if (depth_ == 2) pool_.push_back(stacked_[0]);
      if (annotates_layers_ && below(2) == 0) pool_.back() = annotated(pool_.back());
      pool_.insert(pool_.end(), {y, x});
      grow(1 + below(5));
      const auto fitted = [](Ref value, Ref like) {
        return arrange(sum_to(value, like.shape()), like.shape());
      };
      const Ref next = fitted(map<Tanh>(pool_.back()), x);
      y = fitted(below(2) == 0 ? x : map<Tanh>(any()), y);
      x = next;
    };
    const Id over = depth_++ == 0 ? dim<Layer>() : dim<Inner>();
    if (context_.eager) {
      for (Index i = 0; i < context_.measure(context_, over); ++i)
        body([i](Ref all) { return slice_at(all, 0, {}, i); });
    } else {
      const Id scan = context_.graph.scopes.add({.parent = context_.scope, .dim = over});
      const InScope inside(context_, scan);
      const Ref first = x = map<Carry>(x);
      const Ref second = y = map<Carry>(y);
      body([scan](Ref all) { return each(all, scan); });
      x = close_carry(first, x);
      y = close_carry(second, y);
    }
    --depth_;
    pool_ = outside.pool_;
    stacked_ = outside.stacked_;
    pool_.push_back(y);
    return x;
  }

  Context& context_;
  Features features_;
  MakeInput make_input_;
  Twister random_;
  Table<Id> inputs_;
  std::vector<Ref> pool_;
  std::vector<Ref> stacked_;  // inputs with the dimensions that scans run over
  int depth_ = 0;
  bool annotates_layers_ = false;
};

/// See `random_graph`.
constexpr Graph recorded(unsigned seed, const Features& features, DType dtype) {
  Context context;
  const auto input = [&](const Shape& shape) {
    return context.emit<Input>(dtype, shape, {}, Numbered{context.graph.inputs.add({dtype, shape})});
  };
  for (const Ref result : Builder(context, seed, features, input).build())
    context.graph.results.add(result.id);
  return finish_graph(context, false);
}

}  // namespace support::model
