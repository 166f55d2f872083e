// Matrix products of a transformer's training step, and batched, tiny and skinny ones. Weights and
// their gradients rotate through more memory than a cache holds, as they do in a real step.
// OMP_NUM_THREADS sets the threads. Names are rows x depth x columns of the forward product.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <random>
#include <tgraph/core/error.hpp>
#include <tgraph/cpu/contract.hpp>
#include <vector>
#include <xsimd/xsimd.hpp>

namespace {

using tgraph::Index;
using namespace tgraph::detail;

template <class T>
using Buffer = std::vector<T, xsimd::aligned_allocator<T, alignment>>;

constexpr Index cold_bytes = Index{128} << 20;

/// A loop's size, and its strides in the forward product's x, w and y.
struct Factor {
  Index size;
  std::array<Index, 3> stride;
};
using Factors = std::vector<Factor>;

/// Which of x, w and y a pass reads, and which it writes.
struct Pass {
  const char* name;
  std::array<std::size_t, 3> tensors;
  bool accumulate = false;
};
constexpr Pass forward{"forward", {0, 1, 2}};
constexpr Pass training[] = {
    forward, {"input_grad", {2, 1, 0}}, {"weight_grad", {0, 2, 1}}, {"weight_grad_add", {0, 2, 1}, true}};

/// A tensor in `copies` places, used in turn.
class Tensor {
 public:
  Tensor(const Factors& factors, std::size_t tensor, bool cold) {
    for (const Factor& factor : factors) pitch_ += (factor.size - 1) * factor.stride[tensor];
    pitch_ = round_up(pitch_, alignment);
    if (cold) copies_ = ceil_div(cold_bytes, pitch_ * Index{sizeof(float)});
    data_.resize(static_cast<std::size_t>(pitch_ * copies_));
    std::minstd_rand random;
    std::ranges::generate(data_, [&] { return static_cast<float>(random() % 256) / 128 - 1; });
  }

  float* next() { return data_.data() + turn_++ % copies_ * pitch_; }

 private:
  Buffer<float> data_;
  Index pitch_ = 1, copies_ = 1, turn_ = 0;
};

void measure(benchmark::State& state, const Factors& factors, const Pass& pass, bool cold_weights) {
  const auto [left, right, out] = pass.tensors;
  Tensor tensors[] = {{factors, 0, false}, {factors, 1, cold_weights}, {factors, 2, false}};
  Nest nest;
  nest.accumulate = pass.accumulate;
  double operations = 2;
  for (const auto& [size, stride] : factors) {
    nest.loops.push_back({{size, 0, size}, {stride[left], stride[right]}, stride[out]});
    operations *= static_cast<double>(size);
  }
  TeamExecutor executor(available_threads());
  const Index bytes = cpu::contract_scratch<float>(nest, executor.workers());
  Buffer<std::byte> scratch(static_cast<std::size_t>(bytes));
  for ([[maybe_unused]] auto iteration : state) {
    nest.in[0] = tensors[left].next();
    nest.in[1] = tensors[right].next();
    nest.out = tensors[out].next();
    cpu::contract<float>(nest, executor, scratch.data(), bytes);
    benchmark::ClobberMemory();
  }
  state.counters["FLOP"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
}

void add(const std::string& name, const Factors& factors, const Pass& pass, bool cold_weights) {
  benchmark::RegisterBenchmark(text(name, '/', pass.name), measure, factors, pass, cold_weights)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void add_training(const std::string& name, const Factors& factors, bool cold_weights) {
  for (const Pass& pass : training) add(name, factors, pass, cold_weights);
}

Factors linear(Index m, Index k, Index n) { return {{m, {k, 0, n}}, {k, {1, n, 0}}, {n, {0, 1, 1}}}; }

/// The weight is stored transposed, as an embedding that is tied to the output.
Factors logits(Index m, Index k, Index n) { return {{m, {k, 0, n}}, {k, {1, 1, 0}}, {n, {0, k, 1}}}; }

/// Queries and keys are [batch, seq, head, width]; scores are [batch, head, seq, seq].
Factors scores(Index batch, Index heads, Index seq, Index width) {
  const Index token = heads * width;
  return {{batch, {seq * token, seq * token, heads * seq * seq}},
          {heads, {width, width, seq * seq}},
          {seq, {token, 0, seq}},
          {seq, {0, token, 1}},
          {width, {1, 1, 0}}};
}

}  // namespace

int main(int argc, char** argv) {
  for (const Index tokens : {256, 1024}) {
    for (const Index n : {768, 2304, 3072})
      add_training(text("linear/", tokens, "x768x", n), linear(tokens, 768, n), true);
    add_training(text("linear/", tokens, "x3072x768"), linear(tokens, 3072, 768), true);
    add_training(text("logits/", tokens, "x768x50257"), logits(tokens, 768, 50257), true);
  }
  add_training("scores/48x64x64x64", scores(4, 12, 64, 64), false);
  add_training("scores/12x1024x64x1024", scores(1, 12, 1024, 64), false);
  add_training("scores/16x32x12x32", scores(4, 4, 32, 12), false);
  add_training("linear/128x48x192", linear(128, 48, 192), false);
  add_training("linear/1024x128x512", linear(1024, 128, 512), false);
  add("linear/8x8x8", linear(8, 8, 8), forward, false);
  add("linear/2048x2048x2048", linear(2048, 2048, 2048), forward, false);
  for (const Index tokens : {1, 8, 32}) {
    add(text("linear/", tokens, "x768x3072"), linear(tokens, 768, 3072), forward, true);
    add(text("logits/", tokens, "x768x50257"), logits(tokens, 768, 50257), forward, true);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
