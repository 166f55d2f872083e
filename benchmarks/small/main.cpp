// One call of a small model that is WIDTH wide: through bind_static, through bind, or as loops by hand.
#include <tgraph/tgraph.hpp>

#include "../job.hpp"
#include "models.hpp"

namespace {

using namespace small;

/// The values are those of the eighth call, by which time the state counts.
json measure(const json& job, const auto& call) {
  constexpr std::size_t samples = 64, inputs = Input::spec.fixed, outputs = Output::spec.fixed;
  std::vector<f32> stream(samples * inputs);
  fill_pattern(stream, 1);
  std::size_t next = 0;
  const auto on_next_sample = [&] { return call(stream.data() + next++ % samples * inputs); };
  for (int i = 0; i < 7; ++i) on_next_sample();
  const f32* const eighth = on_next_sample();
  const std::vector<f32> values(eighth, eighth + outputs);
  return {{"ms", time_steps(job, [&] { benchmark::DoNotOptimize(on_next_sample()); })},
          {"values", {{"output", values}}}};
}

template <class Work>
json run(const json& job) {
  tg::Weights<typename Work::Net> weights;
  std::vector<std::vector<f32, xsimd::aligned_allocator<f32, 64>>> copies;
  std::vector<const f32*> parameters;
  for (const std::string& name : weights.names()) {
    weights.at(name).randomize(1, 1 / std::sqrt(double{WIDTH}));
    const std::vector<f32> values = weights.at(name).values();
    parameters.push_back(copies.emplace_back(values.begin(), values.end()).data());
  }
  if (job.at("way") == "by hand") {
    Work work;
    alignas(64) f32 y[Output::spec.fixed];
    return measure(job, [&](const f32* x) { return work.by_hand(parameters.data(), x, y), &y[0]; });
  }
  if (job.at("way") == "bind") {
    auto program = tg::bind<Work::model>(weights, {.threads = 1});
    return measure(job, [&](const f32* x) {
      return program(tg::TensorView<const f32, Input>({Input::spec.fixed}, {x, Input::spec.fixed}))
          .values()
          .data();
    });
  }
  auto program = tg::bind_static<Work::model>(weights);
  return measure(job, [&](const f32* x) {
    return program(std::span<const f32, Input::spec.fixed>(x, Input::spec.fixed)).values().data();
  });
}

}  // namespace

int main() { return serve({{"mlp", run<Mlp<WIDTH>>}, {"gru", run<Gru<WIDTH>>}, {"conv", run<Conv<WIDTH>>}}); }
