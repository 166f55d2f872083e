// Measures a GPU's copy bandwidth, its bf16 matrix rate and the AdamW sweep, and prints them as JSON.
// benchmarks/gpu.py runs it. It loads the module of the gpt example, which must lie beside it or on the
// library path.
#include <CLI/CLI.hpp>
#include <chrono>
#include <gpt/gpu.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/optim/rules.hpp>

namespace {

using namespace tgraph;
using namespace tgraph::detail;

class Bench {
 public:
  Bench(Accelerator& gpu, int repeats) : gpu_(gpu), queue_(gpu.make_queue()), repeats_(repeats) {}

  /// Bytes a second, read and written.
  double copy(Index count) {
    const auto from = random_values<f32>(count), to = random_values<f32>(count);
    return 8 * static_cast<double>(count) /
           seconds([&] { queue_->transfer(to.get(), from.get(), 4 * count); });
  }

  /// Bytes a second. It reads a gradient, and reads and writes a weight and two moments.
  double adamw(Index count) {
    const auto weights = random_values<f32>(count), gradients = random_values<f32>(count);
    const auto state = gpu_.allocate(8 * count, false, "the moments"),
               norm = gpu_.allocate(8, false, "the norm");
    Segments segments(DType::f32, count);
    segments.add({.weights = static_cast<std::byte*>(weights.get()),
                  .gradients = static_cast<std::byte*>(gradients.get()),
                  .state = static_cast<std::byte*>(state.get()),
                  .count = count,
                  .decay = true});
    const std::any rule = AdamW{};
    const auto pieces = queue_->prepare(segments, &rule, 0, {});
    pieces->set_step({&rule});
    pieces->square_norm(static_cast<double*>(norm.get()));
    const double time = seconds([&] { pieces->update({static_cast<double*>(norm.get())}); });
    f32 moment = 0;
    gpu_.transfer(&moment, static_cast<f32*>(state.get()) + count - 1, sizeof moment);
    if (moment == 0) fail("the sweep left its last element alone.");
    return 28 * static_cast<double>(count) / time;
  }

  /// Operations a second, of cuBLASLt on square matrices, with sums in f32.
  double products(Index side) {
    const auto a = random_values<bf16>(side * side), b = random_values<bf16>(side * side);
    const auto c = gpu_.allocate(4 * side * side, false, "the product");
    Call call{.nest = {.loops = {{{side}, {side, 0}, side}, {{side}, {0, side}, 1}, {{side}, {1, 1}, 0}},
                       .in = {a.get(), b.get()},
                       .out = c.get(),
                       .stored = {DType::bf16, DType::bf16}},
              .queue = queue_.get()};
    const Candidates kernels(gpu_.kernels(), Contract::name, {op_info<Contract>.key}, Device::cuda);
    call.scratch_bytes = kernels.scratch_bytes(call, 1);
    const auto scratch = gpu_.allocate(call.scratch_bytes, false, "scratch");
    call.scratch = static_cast<std::byte*>(scratch.get());
    return 2 * std::pow(static_cast<double>(side), 3) / seconds([&] { kernels.choose(call).run(call); });
  }

 private:
  /// A GPU runs faster on zeros.
  template <class T>
  std::shared_ptr<void> random_values(Index count) {
    std::vector<T> values;
    for (std::uint64_t i = 0; std::cmp_less(i, count); ++i)
      values.emplace_back(random_unit(draws_, i) - 0.5F);
    ++draws_;
    std::shared_ptr<void> copy = gpu_.allocate(count * Index{sizeof(T)}, false, "a benchmark");
    gpu_.transfer(copy.get(), values.data(), count * Index{sizeof(T)});
    return copy;
  }

  /// Of one call, in the median of five rounds.
  double seconds(const std::function<void()>& call) {
    std::array<double, 5> rounds{};
    for (double& round : rounds) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < repeats_; ++i) call();
      queue_->wait();
      round = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats_;
    }
    std::ranges::sort(rounds);
    return rounds[2];
  }

  Accelerator& gpu_;
  std::unique_ptr<Queue> queue_;
  int repeats_;
  std::uint64_t draws_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  Index elements = 124'439'808, side = 8192;
  int repeats = 20;
  CLI::App app("Measures a GPU's copy bandwidth, its bf16 matrix rate and the AdamW sweep.");
  app.option_defaults()->always_capture_default();
  app.add_option("--elements", elements, "Of the copy and the sweep")->check(CLI::PositiveNumber);
  app.add_option("--side", side, "Of the matrices")->check(CLI::PositiveNumber);
  app.add_option("--repeats", repeats, "Calls in a round")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  gpt::Gpu opened;
  gpt::open_gpu({"bf16", false, {}}, opened);
  const auto& gpu = opened.accelerator;
  Bench bench(*gpu, repeats);
  std::cout << nlohmann::json{{"device", gpu->name()},
                              {"copy", bench.copy(elements)},
                              {"adamw", bench.adamw(elements)},
                              {"products", bench.products(side)}}
            << '\n';
} catch (const std::exception& error) {
  std::cerr << "gpu_rates: " << error.what() << '\n';
  return EXIT_FAILURE;
}
