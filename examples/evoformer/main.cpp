// Declares the evoformer example's flags.
#include <common/command_line.hpp>

#include "run.hpp"

int main(int argc, char** argv) {
  using common::add_word, common::integer_from;
  evoformer::Flags flags;
  CLI::App app("Runs one Evoformer block of AlphaFold 2 on random weights and inputs.", "evoformer");
  app.option_defaults()->always_capture_default();
  // Low enough that the bytes of the largest tensor, which is cubic in them, can be counted.
  const CLI::Validator size = integer_from(1, 1U << 16U);
  app.add_option("--residues", flags.residues, "The length of the protein")->transform(size);
  app.add_option("--sequences", flags.sequences, "Rows of the multiple sequence alignment")->transform(size);
  app.add_option("--msa-width", flags.msa_width, "Channels of the alignment")->transform(size);
  app.add_option("--pair-width", flags.pair_width, "Channels of a pair of residues")->transform(size);
  add_word(app, "--budget", flags.budget, "SIZE", "The memory for activations, as 256MiB or 25%");
  app.add_option("--seed", flags.seed, "Of the weights and the inputs")
      ->transform(integer_from(0, std::numeric_limits<std::uint64_t>::max()));
  app.add_option("--repeat", flags.repeat, "The number of timed runs")->transform(integer_from(1));
  add_word(app, "--plan", flags.plan, "FILE", "Gets the plan, as JSON");
  add_word(app, "--log", flags.log, "FILE", "Gets a line of JSON a run");
  add_word(app, "--save", flags.save, "FILE", "Gets the weights, inputs and outputs, as safetensors");
  return common::run(app, argc, argv, [&] { evoformer::run(flags); });
}
