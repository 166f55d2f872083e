// An application with its own threads and memory. It trains the network on simulated machines, then follows a
// new one a block at a time. This file includes neither Hana nor xsimd.
#include <chrono>
#include <cmath>
#include <common/command_line.hpp>
#include <random>

#include "models.hpp"
#include "pool.hpp"

namespace {

namespace tg = tgraph;
using tg::Index;

struct Flags {
  Index steps = 400, samples = 8192, block = 32;
  int threads = 2;
  std::string instruction_set;
  std::optional<std::string> load, save;
};

/// A tone in noise, whose level jumps now and then.
class Machine {
 public:
  explicit Machine(unsigned seed) : random_(seed) {}

  /// Appends `count` samples, and the level of each.
  void record(Index count, std::vector<float>& samples, std::vector<float>& levels) {
    for (Index i = 0; i < count; ++i, phase_ += 0.9) {
      if (random_() % 200 == 0) level_ = std::uniform_real_distribution<float>(0, 2)(random_);
      for (int axis = 0; axis < sensor::axes; ++axis)
        samples.push_back(level_ * static_cast<float>(std::sin(phase_ + axis)) + noise_(random_));
      levels.push_back(level_);
    }
  }

 private:
  std::mt19937 random_;
  std::normal_distribution<float> noise_{0, 0.4F};
  double phase_ = 0;
  float level_ = 1;
};

void train(const Flags& flags, tg::AnyWeights& weights, tg::Options options) {
  constexpr Index streams = 32, length = 48;
  options.sizes = {{"stream", streams}, {"time", length}};
  options.clip = 1;
  weights.randomize(1, 0.2);
  tg::AnyTrainer trainer = sensor::loss().bind(weights, options, flags.instruction_set);
  std::vector<Machine> machines;
  for (unsigned seed = 1; seed <= streams; ++seed) machines.emplace_back(seed);
  for (Index step = 1; step <= flags.steps; ++step) {
    std::vector<float> samples, levels;
    for (Machine& machine : machines) machine.record(length, samples, levels);
    const tg::StepResult result =
        trainer.step({{{streams, length, sensor::axes}, samples}, {{streams, length}, levels}});
    if (step == 1 || step % 100 == 0) std::cout << "step " << step << ": loss " << result.loss << '\n';
  }
}

void follow(const Flags& flags, const tg::AnyWeights& weights, tg::Options options) {
  options.sizes = {{"stream", 1}, {"time", flags.block}};
  tg::AnyProgram estimate = sensor::estimator().bind(weights, options, flags.instruction_set);
  Machine machine(0);
  std::vector<float> samples, levels;
  std::chrono::duration<double, std::micro> time{};
  double squares = 0, blocks = 0;
  for (Index done = 0; done < flags.samples; done += flags.block, ++blocks) {
    const Index count = std::min(flags.block, flags.samples - done);
    samples.clear();
    levels.clear();
    machine.record(count, samples, levels);
    const auto start = std::chrono::steady_clock::now();
    const std::span<const float> found = estimate({{{1, count, sensor::axes}, samples}})[0].values();
    time += std::chrono::steady_clock::now() - start;
    for (std::size_t i = 0; i < found.size(); ++i) squares += std::pow(found[i] - levels[i], 2);
  }
  std::cout << "instruction set: " << estimate.instruction_set()
            << "\nerror: " << std::sqrt(squares / static_cast<double>(flags.samples))
            << " rms, on levels from 0 to 2\nlatency: " << time.count() / blocks << " us a block\n";
}

}  // namespace

int main(int argc, char** argv) {
  using common::add_word, common::integer_from;
  Flags flags;
  CLI::App app("Trains a streaming sensor model, and runs it block by block.", "sensor");
  app.option_defaults()->always_capture_default();
  app.add_option("--steps", flags.steps, "Of training")->transform(integer_from(1));
  app.add_option("--samples", flags.samples, "In the stream that it then follows")
      ->transform(integer_from(1));
  app.add_option("--block", flags.block, "Samples in a call")->transform(integer_from(1));
  app.add_option("--threads", flags.threads, "In the application's pool")->transform(integer_from(1, 256));
  add_word(app, "--instruction-set", flags.instruction_set, "NAME",
           "sse2, avx2 or avx512; by default, the best");
  add_word(app, "--load", flags.load, "FILE", "Weights to use, in place of training");
  add_word(app, "--save", flags.save, "FILE", "Gets the weights");
  return common::run(app, argc, argv, [&] {
    alignas(64) static std::byte block[16 << 20];
    std::pmr::monotonic_buffer_resource memory(block, sizeof block, std::pmr::null_memory_resource());
    sensor::Pool pool(flags.threads);
    const tg::Options options{.pool = &pool, .memory = &memory};
    tg::AnyWeights weights = sensor::estimator().weights(options);
    flags.load ? weights.load(*flags.load) : train(flags, weights, options);
    if (flags.save) weights.save(*flags.save);
    follow(flags, weights, options);
  });
}
