// Declares the embed example's flags.
#include <common/command_line.hpp>

#include "run.hpp"

int main(int argc, char** argv) {
  using common::add_word;
  embed::Flags flags;
  CLI::App app("Prints a line of numbers for each sentence of a file: its embedding.", "embed");
  app.option_defaults()->always_capture_default();
  add_word(app, "--model", flags.model, "DIR", "A sentence-transformers BERT, such as all-MiniLM-L6-v2")
      ->required();
  add_word(app, "--text", flags.text, "FILE", "A sentence a line, in UTF-8. An empty line gets a row too")
      ->required();
  app.add_option("--batch", flags.batch, "Sentences in a run")->transform(common::integer_from(1));
  auto* budget =
      add_word(app, "--budget", flags.budget, "SIZE", "The memory for activations, as 64MiB or 25%");
  auto* plan = add_word(app, "--plan", flags.plan, "FILE", "Gets the plan, as JSON");
  auto* weights =
      add_word(app, "--weights", flags.weights, "FORMAT", "Hold the matrices in blocks of 8 or 4 bits")
          ->check(CLI::IsMember({"int8", "int4"}));
  app.add_flag("--ids", flags.ids, "Print token ids instead")->excludes(budget, plan, weights);
  return common::run(app, argc, argv, [&] { embed::run(flags); });
}
