// Declares the resnet example's flags.
#include <common/command_line.hpp>

#include "run.hpp"

int main(int argc, char** argv) {
  using common::add_word;
  resnet::Flags flags;
  CLI::App app("Classifies images with ResNet-18, and prints the five likeliest classes of each.", "resnet");
  add_word(app, "--model", flags.model, "DIR", "A timm folder, as timm/resnet18.a1_in1k")->required();
  auto* source = app.add_option_group("Input");
  source->add_option("images", flags.images, "JPEG or PNG files");
  add_word(*source, "--pixels", flags.pixels, "FILE", "Safetensors with pixel_values of [n, 3, h, w]");
  source->require_option(1);
  add_word(app, "--labels", flags.labels, "FILE",
           "The classes' names: one a line, or a .json with id2label or label_names");
  add_word(app, "--logits", flags.logits, "FILE", "Gets the logits, as safetensors");
  add_word(app, "--budget", flags.budget, "SIZE", "A rank's memory for activations, as 256MiB or 10%");
  add_word(app, "--mesh", flags.mesh, "AXIS=SIZE", "As height=3 or height=2,width=2. Ranks are threads");
  app.add_option("--repeat", flags.repeat, "The number of runs, for --log")
      ->transform(common::integer_from(1));
  add_word(app, "--plan", flags.plan, "FILE", "Gets the plan, as JSON");
  add_word(app, "--log", flags.log, "FILE", "Gets a line of JSON a run");
  return common::run(app, argc, argv, [&] { resnet::run(flags); });
}
