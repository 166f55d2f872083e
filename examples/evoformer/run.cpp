// Draws weights and inputs, binds the block, and times it.
#include "run.hpp"

#include <chrono>
#include <random>

#include "model.hpp"
#include "report.hpp"

namespace evoformer {
namespace {

using namespace model;
using tg::Index, tg::size;

/// Each layer keeps its input's scale. Biases and gains are random too, so that a comparison tests them.
tg::Weights<Block> random_weights(const Flags& flags) {
  tg::Weights<Block> weights({size<MsaWidth>(flags.msa_width), size<MsaHidden>(expansion * flags.msa_width),
                              size<PairWidth>(flags.pair_width),
                              size<PairHidden>(expansion * flags.pair_width)});
  for (const std::string& name : weights.names()) {
    const auto parameter = weights.at(name);
    if (name.ends_with(".bias")) {
      parameter.randomize(flags.seed, 0.1);
    } else if (name.ends_with(".gain")) {
      parameter.randomize(flags.seed, 0.1);
      std::vector<f32> gains = parameter.values();
      for (f32& gain : gains) gain += 1;
      parameter.assign(gains);
    } else {
      const std::vector<Index> sizes = parameter.sizes();
      const Index inputs = name.ends_with(".output.weight") ? parameter.count() / sizes.back() : sizes[0];
      parameter.randomize(flags.seed, 1 / std::sqrt(static_cast<double>(inputs)));
    }
  }
  return weights;
}

}  // namespace

void run(const Flags& flags) {
  const tg::Budget budget = flags.budget ? tg::Budget(*flags.budget) : tg::Budget();
  const tg::Weights<Block> weights = random_weights(flags);
  auto program = tg::bind<block>(
      weights, {.sizes = {size<Sequence>(flags.sequences), size<Residue>(flags.residues)}, .budget = budget});
  Report report(flags, program.plan());

  tg::Tensor<f32, Sequence, I, MsaWidth> msa({flags.sequences, flags.residues, flags.msa_width});
  tg::Tensor<f32, I, J, PairWidth> pair({flags.residues, flags.residues, flags.pair_width});
  std::mt19937_64 random(flags.seed);
  std::normal_distribution<f32> normal;
  for (f32& value : msa.values()) value = normal(random);
  for (f32& value : pair.values()) value = normal(random);

  for (Index step = 1; step <= flags.repeat; ++step) {
    const auto start = std::chrono::steady_clock::now();
    const auto [new_msa, new_pair] = program(msa, pair);
    report.step(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    if (!flags.save || step < flags.repeat) continue;

    const auto add = [&](const std::string& name, const auto& x) { report.add(name, x.sizes(), x.values()); };
    for (const std::string& name : weights.names()) add("weights." + name, weights.at(name));
    add("inputs.msa", msa);
    add("inputs.pair", pair);
    add("outputs.msa", new_msa);
    add("outputs.pair", new_pair);
    report.save();
  }
}

}  // namespace evoformer
