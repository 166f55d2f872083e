// Declares the onnx example's commands and flags.
#include <common/command_line.hpp>
#include <common/launch.hpp>

#include "flags.hpp"

int main(int argc, char** argv) {
  using common::add_word, common::integer_from;
  onnx_example::Flags flags;
  CLI::App app("Runs and trains an ONNX model, in a memory budget and over ranks.", "onnx");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();
  auto* run = app.add_subcommand("run", "Compute the outputs");
  auto* train = app.add_subcommand("train", "Train the initializers, and write the model back");
  auto* explain = app.add_subcommand("explain", "Show the inputs, the plan and anything unsupported");
  for (auto* command : {run, train, explain}) {
    add_word(*command, "model", flags.model, "FILE", "An ONNX file")->required();
    add_word(*command, "--budget", flags.budget, "SIZE", "A rank's memory for activations, as 256MiB or 25%");
    add_word(*command, "--total-budget", flags.total_budget, "SIZE", "A rank's memory for all tensors");
    add_word(*command, "--mesh", flags.mesh, "NAME=SIZE",
             "Ranks that share a dimension, as batch=2; dp is the first. auto=4 searches. They are threads, "
             "or mpirun's");
    add_word(*command, "--machines", flags.machines, "FILE", "From gpt measure: what plans assume");
    command->add_option("--dtype", flags.dtype, "How weights and activations are stored")
        ->check(CLI::IsMember({"f32", "bf16", "f16"}));
    add_word(*command, "--weights", flags.weights, "FORMAT",
             "Hold the matrices that are not trained in blocks of 8 or 4 bits")
        ->check(CLI::IsMember({"int8", "int4"}));
    add_word(*command, "--plan", flags.plan, "FILE", "Gets the plan, as JSON");
  }
  for (auto* command : {run, explain})
    add_word(*command, "--inputs", flags.inputs, "FILE", "Safetensors with the graph's inputs, by name");
  add_word(*explain, "--sizes", flags.sizes, "NAME=SIZE", "In place of --inputs, as batch=8,seq=128")
      ->delimiter(',');
  add_word(*run, "--outputs", flags.outputs, "FILE", "Gets the graph's outputs, as safetensors")->required();
  run->add_option("--repeat", flags.repeat, "How many times to run it")->transform(integer_from(1));
  for (auto* command : {run, train})
    add_word(*command, "--log", flags.log, "FILE", "Gets a line of JSON a step");

  add_word(*train, "--batches", flags.batches, "FILE",
           "Safetensors with the inputs and labels, the steps in front")
      ->required();
  add_word(*train, "--output", flags.output, "NAME",
           "The value that the loss is taken of; by default, the first output");
  train->add_option("--loss", flags.loss, "cross-entropy has the classes along the last axis")
      ->check(CLI::IsMember({"cross-entropy", "mse"}))
      ->required();
  add_word(*train, "--trainable", flags.trainable, "PATTERNS",
           "Train only these initializers; * is any letters")
      ->delimiter(',');
  add_word(*train, "--freeze", flags.freeze, "PATTERNS", "Leave these alone")->delimiter(',');
  add_word(*train, "--save", flags.save, "FILE", "Gets the trained model");
  train->add_option("--steps", flags.steps, "By default, those of --batches")->transform(integer_from(1));
  common::add_optimizer_flags(*train, flags);
  const auto work = [&](tgraph::Communicator* processes) {
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& help) {
      if (processes == nullptr || processes->rank() == 0) app.exit(help);
      return;
    }
    flags.command = app.get_subcommands().front()->get_name();
    onnx_example::run_command(flags, processes);
  };
  return common::Launch{"onnx", work}.run(argc, argv);
}
