// One of tgraph's contenders in optimizer.py, which describes the job that it takes and the report that it
// prints. Usage: adamw_steps CONTENDER JOB
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tgraph/optimizer.hpp>
#include <tgraph/tgraph.hpp>

namespace {

namespace tg = tgraph;
using namespace tgraph::detail;
using nlohmann::json;
using tg::DType, tg::Index;
using Tensors = std::vector<std::span<float>>;

struct Job {
  std::vector<Index> sizes;
  int steps = 0;
  double clip = 0;
  double eps = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Job, sizes, steps, clip, eps)
};

std::span<float> floats(std::byte* data, Index count) {
  return {reinterpret_cast<float*>(data), static_cast<std::size_t>(count)};
}

/// With the values that peer_optimizer.py has.
void fill(const Tensors& weights, const Tensors& gradients) {
  for (std::size_t t = 0; t < weights.size(); ++t) {
    for (std::size_t i = 0; i < weights[t].size(); ++i) {
      weights[t][i] = (static_cast<float>((i + t) % 251) - 125) / 1024;
      gradients[t][i] = (static_cast<float>((i + 3 * t) % 241) - 120) / 8192;
    }
  }
}

json measure(const Job& job, const Tensors& weights, const auto& step) {
  std::vector<double> times;
  for (int i = 0; i < job.steps; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::vector<float> samples;
  for (const auto& tensor : weights)
    samples.insert(samples.end(), {tensor.front(), tensor[tensor.size() / 2], tensor.back()});
  return {{"ms", times}, {"samples", samples}};
}

/// Each tensor is an allocation of its own, as in PyTorch.
json standalone(const Job& job, bool check_finite) {
  std::vector<Memory> blocks;
  Tensors weights;
  Tensors gradients;
  for (Tensors* tensors : {&weights, &gradients}) {
    for (const Index size : job.sizes)
      tensors->push_back(floats(blocks.emplace_back(size * Index{sizeof(float)}, "a tensor").data(), size));
  }
  fill(weights, gradients);
  tg::StandaloneOptimizer optimizer(tg::AdamW{.eps = job.eps},
                                    {.clip = job.clip, .check_finite = check_finite});
  return measure(job, weights, [&] { optimizer.step(weights, gradients); });
}

/// The training step of a loss that sums its parameters. They are matrices, so that they decay.
Graph training_graph(const Job& job, const Names& names) {
  constexpr Index columns = 256;
  Context context;
  Graph& graph = context.graph;
  const auto dim = [&](std::string_view name, Index size) {
    const std::uint64_t key = random_bits(key_of(name), static_cast<std::uint64_t>(size));
    return graph.dim({name, key, name, key, size});
  };
  Ref loss;
  for (std::size_t t = 0; t < job.sizes.size(); ++t) {
    if (job.sizes[t] % columns != 0) fail("a size must be a multiple of ", columns, ".");
    const Shape shape = {dim("rows", job.sizes[t] / columns), dim("columns", columns)};
    const int index = graph.parameters.add({DType::f32, shape, {names[t]}});
    const Ref sum = sum_to(context.emit<Parameter>(DType::f32, shape, {}, {.index = index}), {});
    loss = t == 0 ? sum : loss + sum;
  }
  graph.results.add(loss.id);
  return finish_graph(context, /*training=*/true);
}

/// The norms and updates that a trainer's graph asks for, without its forward and backward passes.
json trainer(const Job& job, bool fuses) {
  Names names;
  for (std::size_t t = 0; t < job.sizes.size(); ++t) names.push_back(std::to_string(t));
  const Graph recorded = training_graph(job, names);
  const tg::Options options{.clip = job.clip, .fuse_optimizer = fuses};
  const auto store = make_weights(recorded, options);
  const Graph graph = distributed(recorded, 0, options.fuse_optimizer);
  const Topology topology(graph, options.mesh, 1);
  const Rules rules(tg::AdamW{.eps = job.eps});
  Updater updater(graph, *store,
                  {graph, sizes_of_launch(graph, topology), topology, 0, store->layout.contents(), rules},
                  rules, options);

  Tensors weights;
  Tensors gradients;
  for (int i = 0; i < graph.parameters.size(); ++i) {
    weights.push_back(floats(store->view(i).data, store->view(i).count()));
    gradients.push_back(floats(updater.state().gradients().view(i).data, store->view(i).count()));
  }
  fill(weights, gradients);
  const auto groups = static_cast<int>(std::ranges::count_if(
      graph.nodes, [](const NodeRecord& node) { return node.op->role == Role::update; }));
  TeamExecutor executor(available_threads());
  return measure(job, weights, [&] {
    updater.begin(1, /*is_last=*/true);
    double squares = 0;
    for (int group = 0; group < groups; ++group) squares += updater.square_norm(group, 0, executor);
    for (int group = 0; group < groups; ++group) updater.update(group, squares, executor);
    updater.end(0);
  });
}

[[gnu::noinline]] void add_to_three(const float* __restrict from, float* __restrict a, float* __restrict b,
                                    float* __restrict c, Index count) {
  for (Index i = 0; i < count; ++i) {
    a[i] += from[i];
    b[i] += from[i];
    c[i] += from[i];
  }
}

/// AdamW's traffic with none of its arithmetic, in tasks of `length` values, or one a thread if that is 0.
json stream(const Job& job, Index length) {
  const Index count = std::reduce(job.sizes.begin(), job.sizes.end());
  // Staggered, so that the four do not share cache sets.
  const Index stride = round_up(count, 1024) + 256;
  const Memory memory(4 * stride * Index{sizeof(float)}, "the stream");
  const std::span<float> values = floats(memory.data(), 4 * stride);
  std::ranges::fill(values, 1.0F);
  TeamExecutor executor(available_threads());
  if (length == 0) length = round_up(ceil_div(count, executor.workers()), 16);
  return measure(job, {}, [&] {
    executor.for_each(ceil_div(count, length), [&](Index task, int /*worker*/) {
      float* const at = values.data() + task * length;
      add_to_three(at, at + stride, at + 2 * stride, at + 3 * stride,
                   std::min(length, count - task * length));
    });
  });
}

json run(const std::string& contender, const Job& job) {
  if (contender == "alone" || contender == "checked") return standalone(job, contender == "checked");
  if (contender == "fused" || contender == "unfused") return trainer(job, contender == "fused");
  if (contender == "stream") return stream(job, 0);
  if (contender == "stream-tasks") return stream(job, Index{1} << 18);
  fail("there is no contender '", contender, "'.");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) fail("usage: adamw_steps CONTENDER JOB");
    std::cout << run(argv[1], json::parse(argv[2]).get<Job>()) << '\n';
  } catch (const std::exception& error) {
    std::cerr << "adamw_steps: " << error.what() << '\n';
    return 1;
  }
}
