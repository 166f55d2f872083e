// Declares the commands and their flags.
#include "flags.hpp"

#include <CLI/CLI.hpp>
#include <limits>

namespace gpt {
namespace {

constexpr tgraph::Index most = std::numeric_limits<std::int32_t>::max();

void add_data_flags(CLI::App& command, Flags& flags) {
  auto* source = command.add_option_group("Data");
  source->add_option("--text", flags.text, "A text file");
  auto* batches = source->add_option("--batches", flags.batches,
                                     "Safetensors with input_ids and labels of [steps, batch, seq]");
  source->require_option(1);
  const CLI::Range positive(tgraph::Index{1}, most);
  command.add_option("--batch", flags.batch, "Sequences in a step")->check(positive)->excludes(batches);
  command.add_option("--seq", flags.seq, "Tokens in a sequence; 64, or the model's limit if less")
      ->check(positive)
      ->excludes(batches);
  command.add_option("--steps", flags.steps, "By default, as many as cover the data once")->check(positive);
  command.add_option("--mesh", flags.mesh, "As dp=2. Ranks are threads, or those of mpirun");
  command.add_option("--log", flags.log, "A file for a line of JSON a step");
}

void add_training_flags(CLI::App& command, Flags& flags) {
  command.add_option("--optimizer", flags.optimizer)
      ->check(CLI::IsMember({"adamw", "adam", "sgd", "momentum"}));
  command.add_option("--lr", flags.lr, "The learning rate");
  command.add_option("--weight-decay", flags.weight_decay, "On matrices only; 0.01 for adamw, otherwise 0");
  command.add_option("--clip", flags.clip, "The most that the gradient norm may be; 0 is off");
  command.add_option("--dropout", flags.dropout, "On embeddings, attention weights and residual branches");
  command.add_option("--save", flags.save, "A folder for the trained model");
}

}  // namespace

std::optional<Flags> parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Trains and runs GPT-2 with tgraph.");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();
  auto* train = app.add_subcommand("train", "Train on a text or on prepared batches");
  auto* eval = app.add_subcommand("eval", "Measure the loss on a text or on prepared batches");
  auto* generate = app.add_subcommand("generate", "Continue a prompt");
  auto* tokenize = app.add_subcommand("tokenize", "Print the token ids of a text");

  for (auto* command : {train, eval, generate, tokenize}) {
    command->add_option("--model", flags.model, "A Hugging Face GPT-2 folder")->required();
  }
  for (auto* command : {train, eval}) add_data_flags(*command, flags);
  add_training_flags(*train, flags);
  for (auto* command : {train, eval, generate}) {
    command->add_option("--seed", flags.seed, "Of random weights, batches, dropout and sampling");
    command->add_option("--budget", flags.budget, "A rank's memory for activations, as 256MiB or 25%");
    command->add_option("--plan", flags.plan, "A file for the plan, as JSON");
  }
  generate->add_option("--prompt", flags.prompt, "The text to continue");
  generate
      ->add_option("--tokens", flags.tokens,
                   "The most to add. Past the model's limit, it sees only the latest")
      ->check(CLI::Range(tgraph::Index{0}, most));
  generate->add_option("--temperature", flags.temperature, "0 takes the likeliest token");
  auto* source = tokenize->add_option_group("Data");
  source->add_option("--text", flags.text, "A text file");
  source->add_option("--prompt", flags.prompt, "The text itself");
  source->require_option(1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return std::nullopt;
  }
  flags.command = app.get_subcommands().front()->get_name();
  return flags;
}

}  // namespace gpt
