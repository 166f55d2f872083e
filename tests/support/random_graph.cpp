// Builds random models from the untyped ops.
#include "random_graph.hpp"

#include <functional>
#include <random>

namespace support {
namespace {

using namespace tg::detail;
using tg::DType;
using tg::Index;

struct A : tg::Dim<"a"> {};
struct OtherA : tg::Alias<A, "other_a"> {};
struct B : tg::Dim<"b"> {};
struct C : tg::Dim<"c", 3> {};
struct D : tg::Dim<"d"> {};
struct BTimesC : tg::Dim<"b_times_c"> {};
struct APlusD : tg::Dim<"a_plus_d"> {};
struct Layer : tg::Dim<"layer"> {};
struct Inner : tg::Dim<"inner"> {};

std::vector<double> input_values(int input, Index count) {
  std::vector<double> values;
  for (std::uint64_t i = 0; std::cmp_less(i, count); ++i) {
    values.push_back(2 * double{random_unit(static_cast<std::uint64_t>(input), i)} - 1);
  }
  return values;
}

class Builder {
 public:
  using MakeInput = std::function<Ref(const Shape&)>;

  Builder(Context& context, unsigned seed, const Features& features, MakeInput make_input)
      : context_(context), features_(features), make_input_(std::move(make_input)), random_(seed) {
    Dims<A, OtherA, B, C, D, BTimesC, APlusD>::shape(context.graph);
    Dims<Layer, Inner>::shape(context.graph);
    if (features.sub_meshes && !features.ignores_annotations)
      mesh_in(context.graph, {{"x", "y"}});  // the first holds every rank
  }

  /// A few results, then the gradient for each input.
  std::vector<Ref> build() {
    std::vector<Ref> results = forward();
    if (!features_.gradients) return results;
    const Table<Id> found = gradients(loss_of(results), inputs_);
    for (int i = 0; i < found.size(); ++i) {
      results.push_back(found[i] == none ? zeros_like(context_[inputs_[i]]) : context_[found[i]]);
    }
    return results;
  }

  /// For inputs that are parameters, whose layers may be annotated too.
  Ref build_loss() {
    annotates_layers_ = features_.axes > 0;
    return loss_of(forward());
  }

 private:
  static Ref loss_of(const std::vector<Ref>& results) {
    const Ref first = sum_to(map<Tanh>(results[0]), {});
    return first + sum_to(results[1], {});
  }

  std::vector<Ref> forward() {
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
  Id dim() {
    return context_.graph.dim(Dim::spec);
  }

  int below(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }

  Ref input(const Shape& shape) {
    const Ref ref = make_input_(shape);
    inputs_.add(ref.id);
    return ref;
  }

  Shape shuffled(Shape shape) {
    for (int p = shape.size() - 1; p > 0; --p) std::swap(shape[p], shape[below(p + 1)]);
    return shape;
  }

  Shape some_of(const Shape& shape) {
    Shape kept;
    for (const Id id : shuffled(shape)) {
      if (below(3) != 0) kept.push_back(id);
    }
    return kept;
  }

  Shape random_shape() {
    Shape shape = shuffled({dim<A>(), dim<B>(), dim<C>(), dim<D>(), dim<BTimesC>()});
    for (const int rank = 1 + below(3); shape.size() > rank;) shape.pop_back();
    return shape;
  }

  /// Recent values are likelier, so that chains grow long.
  Ref any() {
    const int size = static_cast<int>(pool_.size());
    return pool_[static_cast<std::size_t>(size - 1 - below(below(2) == 0 ? std::min(size, 3) : size))];
  }

  void grow(int count) {
    for (int i = 0; i < count; ++i) {
      if (features_.regions && below(5) == 0) {
        in_region();
        continue;
      }
      const Ref x = any();
      Ref made = below(3) == 0 ? reshaped(x) : computed(x, any());
      while (made.shape().size() > 4) made = 0.25 * sum_to(made, spliced(made.shape(), below(4), {}));
      pool_.push_back(features_.axes > 0 && below(3) == 0 ? annotated(made) : made);
    }
  }

  void in_region() {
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

  Ref annotated(Ref x) {
    MeshSpec mesh;
    InlineVector<Placed, max_axes> placements;

    const bool moves = features_.sub_meshes && below(2) == 0;
    const bool elsewhere = moves && below(3) == 0;
    for (int axis = 0; axis < (elsewhere ? 1 : features_.axes); ++axis) {
      mesh.axes.push_back(elsewhere ? "other"
                                    : std::string_view("xyz").substr(static_cast<std::size_t>(axis), 1));
      if (moves && !elsewhere && below(2) == 0) mesh.fixed[axis] = below(2);
      constexpr Reduction kinds[] = {Reduction::sum, Reduction::sum, Reduction::mean, Reduction::max,
                                     Reduction::product};
      placements.push_back(below(6) == 0 ? Placed{none, kinds[below(5)]}
                                         : Placed{below(x.shape().size() + 1) - 1});
    }
    const bool reshards = features_.sub_meshes || below(2) == 0;
    if (features_.ignores_annotations) return x;
    const Dist dist = dist_in(context_.graph, mesh, placements);
    return reshards ? annotate<Reshard>(x, dist) : annotate<Annotate>(x, dist);
  }

  Ref computed(Ref x, Ref y) {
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
        return features_.scans && depth_ < 2 ? scanned(x, y) : 2 + x;
    }
  }

  Ref reshaped(Ref x) {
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

  Ref merged(Ref x, const Shape& parts) {
    Shape shape = spliced(x.shape(), x.shape().find(parts[1]), {});
    const int position = shape.find(parts[0]);
    return merge_at(x, spliced(shape, position, {dim<BTimesC>()}), position, parts);
  }

  /// Two carries, one of which may only trail the other.
  Ref scanned(Ref x, Ref y) {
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
  std::mt19937 random_;
  Table<Id> inputs_;
  std::vector<Ref> pool_;
  std::vector<Ref> stacked_;  // inputs with the dimensions that scans run over
  int depth_ = 0;
  bool annotates_layers_ = false;
};

/// Holds the values of inputs, and makes their views.
class Inputs {
 public:
  RawView add(const Graph& graph, const Shape& shape) {
    const tg::Sizes given = random_graph_sizes();
    Extents sizes;
    for (const Id dim : shape) sizes.push_back(given.find(graph.dims[graph.dims[dim].extent].name));
    RawView view = dense_view(nullptr, DType::f64, sizes);
    const int number = static_cast<int>(values_.size());
    view.data = reinterpret_cast<std::byte*>(values_.emplace_back(input_values(number, view.count())).data());
    return view;
  }

 private:
  Outputs values_;
};

std::vector<double> values_of(const RawView& dense) {
  const auto* data = reinterpret_cast<const double*>(dense.data);
  return {data, data + dense.count()};
}

}  // namespace

tg::Sizes random_graph_sizes() {
  using tg::size;
  return {size<A>(5),        size<B>(4),      size<C>(3),     size<D>(2),
          size<BTimesC>(12), size<APlusD>(7), size<Layer>(3), size<Inner>(2)};
}

Graph random_graph(unsigned seed, const Features& features) {
  Context context;
  const auto input = [&](const Shape& shape) {
    return context.emit<Input>(DType::f64, shape, {},
                               {.index = context.graph.inputs.add({DType::f64, shape})});
  };
  for (const Ref result : Builder(context, seed, features, input).build())
    context.graph.results.add(result.id);
  return finish_graph(context, false);
}

Graph random_training_graph(unsigned seed, const Features& features, DType dtype) {
  static constexpr std::string_view names[] = {"p0", "p1", "p2", "p3", "p4"};
  Context context;
  Graph& graph = context.graph;
  const auto parameter = [&](const Shape& shape) {
    Argument declared{dtype, shape, {names[graph.parameters.size()]}};
    for (const Id dim : shape) {
      if (dim == graph.dim(Layer::spec) || dim == graph.dim(Inner::spec)) declared.stacks.push_back(1);
    }
    return context.emit<Parameter>(dtype, shape, {}, {.index = graph.parameters.add(declared)});
  };
  graph.results.add(Builder(context, seed, features, parameter).build_loss().id);
  return finish_graph(context, true);
}

Trained train(const Graph& graph, const tg::Optimizer& optimizer, tg::Options options,
              const std::vector<int>& batches, const TileSizes& tiles) {
  options.sizes = random_graph_sizes();
  options.threads = std::max(options.threads, 1);
  const std::shared_ptr<WeightStore> store = make_weights(graph, options);
  const auto with_view = [](const HeldPiece& piece, const auto& use) {
    piece.dtype() == DType::f32 ? use(tg::ParameterView<float>(piece, ""))
                                : use(tg::ParameterView<double>(piece, ""));
  };
  for (int i = 0; i < graph.parameters.size(); ++i) {
    with_view(store->piece(i), [&]<class T>(const tg::ParameterView<T>& view) {
      std::vector<T> values;  // that every storage type holds exactly
      for (const double value : input_values(i, view.count()))
        values.push_back(static_cast<T>(std::round(value * 256) / 256));
      view.assign(values);
    });
  }
  Bound bound(graph, cpu::all_kernels(), store, options, &optimizer, tiles);
  // A loss scale would have f16 skip its first steps.
  bound.updater().resume({.missed = Table<Index>(graph.parameters.size())});
  Trained trained;
  for (const int count : batches) {
    for (int batch = 1; batch < count; ++batch) bound.train({}, batch + 1, false);
    const tg::StepResult result = bound.train({});
    trained.results.insert(trained.results.end(), {{result.loss}, {result.grad_norm}});
  }
  const auto append = [&](Outputs& outputs, const HeldPiece& piece) {
    with_view(piece, [&](const auto& view) {
      const auto values =
          options.communicator == nullptr ? view.values() : view.gathered(*options.communicator);
      outputs.emplace_back(values.begin(), values.end());
    });
  };
  for (int i = 0; i < graph.parameters.size(); ++i) {
    append(trained.weights, store->piece(i));
    append(trained.masters, bound.updater().master(i));
    // A copy that a rank holds whole must be as fresh as the one that the others gather.
    if (store->piece(i).is_whole()) {
      with_view(store->piece(i), [&](const auto& view) {
        const auto values = view.values();
        trained.weights.back().assign(values.begin(), values.end());
      });
    }
  }
  return trained;
}

Outputs run_eagerly(unsigned seed, const Features& features, tg::Options options) {
  options.sizes = random_graph_sizes();
  EagerContext context(cpu::all_kernels(), options);
  Inputs inputs;
  const auto input = [&](const Shape& shape) {
    InlineVector<DimSpec, max_rank> dims;
    for (const Id dim : shape) {
      const DimRecord& extent = context.graph.dims[context.graph.dims[dim].extent];
      dims.push_back(
          {context.graph.dims[dim].name, context.graph.dims[dim].key, extent.name, extent.key, extent.fixed});
    }
    return context.adopt(inputs.add(context.graph, shape), dims);
  };
  Outputs outputs;
  for (const Ref result : Builder(context, seed, features, input).build()) {
    outputs.push_back(values_of(context.dense(result)));
  }
  return outputs;
}

Outputs run(const Graph& graph, tg::Options options, tg::Plan* plan, const TileSizes& tiles) {
  Inputs inputs;
  std::vector<RawView> views;
  for (const Argument& input : graph.inputs) views.push_back(inputs.add(graph, input.shape));
  options.sizes = random_graph_sizes();
  options.threads = std::max(options.threads, 1);
  const int results = graph.results.size();
  const tg::Optimizer turns_dropout_on = tg::Sgd{};
  Bound bound(graph, cpu::all_kernels(), std::make_shared<WeightStore>(), options, &turns_dropout_on, tiles);
  // The second run finds the arena dirty.
  bound.run(views);
  bound.run(views);
  if (plan != nullptr) {
    *plan = bound.plan();
    plan->summary += bound.explanation();
  }
  Outputs outputs;
  for (int i = 0; i < results; ++i) outputs.push_back(values_of(bound.result(i)));
  return outputs;
}

double difference(const Outputs& a, const Outputs& b) {
  constexpr double apart = std::numeric_limits<double>::infinity();
  if (a.size() != b.size()) return apart;
  double worst = 0;
  for (std::size_t r = 0; r < a.size(); ++r) {
    if (a[r].size() != b[r].size()) return apart;
    double scale = 1;
    for (const double value : a[r]) scale = std::max(scale, std::abs(value));
    for (std::size_t i = 0; i < a[r].size(); ++i) {
      const double gap = std::abs(a[r][i] - b[r][i]) / scale;
      if (std::isnan(gap)) return apart;
      worst = std::max(worst, gap);
    }
  }
  return worst;
}

}  // namespace support
