// Records random models, and runs them.
#include "random_graph.hpp"

#include "everyday_ops.hpp"

namespace support {

std::vector<double> input_values(int input, tg::Index count) {
  std::vector<double> values;
  for (std::uint64_t i = 0; std::cmp_less(i, count); ++i) {
    values.push_back(2 * double{tg::detail::random_unit(static_cast<std::uint64_t>(input), i)} - 1);
  }
  return values;
}

namespace {

using namespace model;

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

/// The kernel of each of the library's ops, by its key and types.
const Kernel& kernel_for(const KernelKey& key) {
  static const auto kernels = [] {
    std::map<std::tuple<std::uint64_t, DType, DType>, const Kernel*> all;
    for (const Kernel& kernel : cpu::all_kernels())
      all.emplace(std::tuple(kernel.key.op, kernel.key.out, kernel.key.in), &kernel);
    return all;
  }();
  return *kernels.at({key.op, key.out, key.in});
}

/// Stands in for the code of any stage, since these graphs are not known while compiling. It reads all its
/// inputs before it writes, a few elements at a time.
void interpret_stage(const Strip& strip) {
  constexpr Index most = 8;
  const StageCode& code = *strip.code;
  const auto type = [&](int value) { return (code.truths >> value & 1U) != 0 ? DType::boolean : code.dtype; };
  TeamExecutor executor(1);
  Call call{.nest = {.loops = {{{}, {1, 1, 1}, 1}}}, .executor = &executor};
  double values[2 * StageCode::most][most];
  for (Index row = 0; row < strip.rows; ++row) {
    for (Index column = 0; column < strip.length; column += most) {
      const Index count = call.nest.loops[0].range.size = std::min(most, strip.length - column);
      const auto move = [&](int tensor, int value) {
        const Index bytes = size_of(type(value)), step = (code.steady >> value & 1U) != 0 ? 0 : 1;
        for (Index i = 0; i < count; ++i) {
          std::byte* const home =
              strip.tensors[tensor].data + (row * strip.tensors[tensor].pitch + (column + i) * step) * bytes;
          std::byte* const held = reinterpret_cast<std::byte*>(values[value]) + i * bytes;
          value < code.inputs ? std::copy_n(home, bytes, held) : std::copy_n(held, bytes, home);
        }
      };
      for (int k = 0; k < code.inputs; ++k) move(k, k);
      for (int m = 0; m < code.count; ++m) {
        const StageCode::Member& member = code.members[m];
        for (int k = 0; k < member.arity; ++k) call.nest.in[k] = values[member.in[k]];
        call.nest.out = values[StageCode::most + m];
        kernel_for({member.op->key, type(StageCode::most + m), type(member.in[0])}).run(call);
      }
      for (int k = 0; k < std::popcount(code.stored); ++k) move(code.inputs + k, code.stored_value(k));
    }
  }
}

GraphKernels with_any_chain() {
  static constexpr StageKernel any[] = {{.run = interpret_stage}};
  return {cpu::all_kernels(), any};
}

}  // namespace

Ref model::everyday(int which, Ref x, Ref y) { return apply_everyday(which, x, y); }

tg::Sizes random_graph_sizes() { return sizes(); }

Graph random_graph(unsigned seed, const Features& features) { return recorded(seed, features, DType::f64); }

Graph random_training_graph(unsigned seed, const Features& features, DType dtype) {
  static constexpr std::string_view names[] = {"p0", "p1", "p2", "p3", "p4"};
  Context context;
  Graph& graph = context.graph;
  const auto parameter = [&](const Shape& shape) {
    Argument declared{dtype, shape, {names[graph.parameters.size()]}};
    for (const Id dim : shape) {
      if (dim == graph.dim(Layer::spec) || dim == graph.dim(Inner::spec)) declared.stacks.push_back(1);
    }
    return context.emit<Parameter>(dtype, shape, {}, Numbered{graph.parameters.add(declared)});
  };
  graph.results.add(Builder(context, seed, features, parameter).build_loss().id);
  return finish_graph(context, true);
}

Trained train(const Graph& graph, const tg::Optimizer& optimizer, tg::Options options,
              const std::vector<int>& batches, const TileSizes& tiles, EarlyPart early) {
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
  const Graph placed = arranged(graph, options, store.get());
  Bound bound(placed, with_any_chain(), store, options, &optimizer, tiles, early);
  // A loss scale would have f16 skip its first steps.
  bound.updater().resume({.missed = Table<Index>(graph.parameters.size())});
  Trained trained;
  trained.plan = bound.plan();
  trained.explanation = bound.explanation();
  for (const NodeRecord& node : bound.graph().nodes) {
    if (updates_early(node)) ++(node.scope == top_scope ? trained.early_wholes : trained.early_layers);
  }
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

tg::Plan plan_of(const Graph& graph, const tg::Optimizer* optimizer, tg::Options options) {
  options.sizes = random_graph_sizes();
  options.threads = 1;
  return plan_without_ranks(graph, with_any_chain(), options, optimizer);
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
  const Graph placed = arranged(graph, options);
  Bound bound(placed, with_any_chain(), std::make_shared<WeightStore>(), options, &turns_dropout_on, tiles);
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
