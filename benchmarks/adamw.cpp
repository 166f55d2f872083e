// AdamW on a list of tensors: alone, as a trainer's update, and with the whole of a trainer's bind.
#include <tgraph/bind/bound.hpp>
#include <tgraph/optimizer.hpp>
#include <tgraph/tgraph.hpp>

#include "job.hpp"

namespace {

namespace tg = tgraph;
using namespace tgraph::detail;
using tg::DType, tg::Index;
using Tensors = std::vector<std::span<float>>;

std::span<float> floats(std::byte* data, Index count) {
  return {reinterpret_cast<float*>(data), static_cast<std::size_t>(count)};
}

/// With the values that peers/torch_jobs.py has.
void fill(const Tensors& weights, const Tensors& gradients) {
  for (std::size_t t = 0; t < weights.size(); ++t) {
    for (std::size_t i = 0; i < weights[t].size(); ++i) {
      weights[t][i] = (static_cast<float>((i + t) % 251) - 125) / 1024;
      gradients[t][i] = (static_cast<float>((i + 3 * t) % 241) - 120) / 8192;
    }
  }
}

json measure(const json& job, const Tensors& weights, const auto& step) {
  const std::vector<double> times = time_steps(job, step);
  std::vector<float> samples;
  for (const auto& tensor : weights)
    samples.insert(samples.end(), {tensor.front(), tensor[tensor.size() / 2], tensor.back()});
  return {{"ms", times}, {"values", {{"weights", samples}}}};
}

/// Each tensor is an allocation of its own, as in PyTorch.
json standalone(const json& job) {
  std::vector<Memory> blocks;
  Tensors weights;
  Tensors gradients;
  for (Tensors* tensors : {&weights, &gradients}) {
    for (const Index size : job.at("sizes"))
      tensors->push_back(floats(blocks.emplace_back(size * Index{sizeof(float)}, "a tensor").data(), size));
  }
  fill(weights, gradients);
  tg::StandaloneOptimizer optimizer(tg::AdamW{.eps = job.at("eps")},
                                    {.clip = job.at("clip"), .check_finite = job.at("check_finite")});
  return measure(job, weights, [&] { optimizer.step(weights, gradients); });
}

/// The training step of a loss that sums its parameters. They are matrices, so that they decay. The graph
/// refers to `names`, which this fills.
Graph training_graph(const json& job, Names& names) {
  const std::vector<Index> sizes = job.at("sizes");
  for (std::size_t t = 0; t < sizes.size(); ++t) names.push_back(std::to_string(t));
  constexpr Index columns = 256;
  Context context;
  Graph& graph = context.graph;
  const auto dim = [&](std::string_view name, Index size) {
    const std::uint64_t key = random_bits(key_of(name), static_cast<std::uint64_t>(size));
    return graph.dim({name, key, name, key, size});
  };
  Ref loss;
  for (std::size_t t = 0; t < sizes.size(); ++t) {
    if (sizes[t] % columns != 0) fail("a size must be a multiple of ", columns, ".");
    const Shape shape = {dim("rows", sizes[t] / columns), dim("columns", columns)};
    const int index = graph.parameters.add({DType::f32, shape, {names[t]}});
    const Ref sum = sum_to(context.emit<Parameter>(DType::f32, shape, {}, Numbered{index}), {});
    loss = t == 0 ? sum : loss + sum;
  }
  graph.results.add(loss.id);
  return finish_graph(context, /*training=*/true);
}

struct Row : tg::Dim<"rows"> {};
struct Column : tg::Dim<"columns"> {};
using Matrix = tg::Value<float, Row, Column>;
struct Pair {
  BOOST_HANA_DEFINE_STRUCT(Pair, (Matrix, first), (Matrix, second));
};

/// It has the ops of `training_graph`, and so lends it its kernels.
constexpr tg::Value<float> sum_of_pair(Pair w) { return tg::sum(w.first) + tg::sum(w.second); }

Bound bind_trainer(const Graph& recorded, const std::shared_ptr<WeightStore>& weights,
                   const tg::Optimizer& optimizer, const tg::Options& options) {
  return {recorded, KernelTable<FrozenModel<sum_of_pair, true>>::kernels(), weights, options, &optimizer};
}

/// The norms and updates that a trainer's graph asks for, without its forward and backward passes.
json trainer(const json& job) {
  Names names;
  const Graph recorded = training_graph(job, names);
  const tg::Options options{.clip = job.at("clip"), .fuse_optimizer = job.at("fuses")};
  const auto store = make_weights(recorded, options);
  Bound bound = bind_trainer(recorded, store, tg::AdamW{.eps = job.at("eps")}, options);
  const Graph& graph = bound.graph();
  Updater& updater = bound.updater();

  Tensors weights;
  Tensors gradients;
  for (int i = 0; i < graph.parameters.size(); ++i) {
    weights.push_back(floats(store->view(i).data, store->view(i).count()));
    gradients.push_back(floats(updater.state().gradients().view(i).data, store->view(i).count()));
  }
  fill(weights, gradients);
  const auto groups = static_cast<int>(
      std::ranges::count_if(graph.nodes, [](const NodeRecord& node) { return is_op<Update>(node); }));
  return measure(job, weights, [&] {
    updater.begin(1, /*is_last=*/true);
    double squares = 0;
    for (int group = 0; group < groups; ++group) {
      double part = 0;
      updater.square_norm(group, 0, &part);
      squares += part;
    }
    for (int group = 0; group < groups; ++group) updater.update(group, {&squares});
    updater.end({&squares});
  });
}

/// Binds a trainer and takes its first step. The graph is recorded beforehand, as the compiler would have.
json bind_and_step(const json& job) {
  Names names;
  const Graph recorded = training_graph(job, names);
  const tg::Options options{.clip = 1};
  const tg::Optimizer optimizer(tg::AdamW{});
  const auto store = make_weights(recorded, options);
  return {{"ms", time_steps(job, [&] { bind_trainer(recorded, store, optimizer, options).train({}, 1); })}};
}

}  // namespace

int main() { return serve({{"adamw", standalone}, {"trainer", trainer}, {"bind", bind_and_step}}); }
