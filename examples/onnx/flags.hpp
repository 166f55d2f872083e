// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace onnx_example {

struct Flags {
  std::string command, model;
  std::optional<std::string> inputs, outputs, batches, output, save, log, plan;
  std::optional<std::string> budget, total_budget, weights;
  std::vector<std::string> sizes;
  std::string mesh, dtype = "f32";
  std::int64_t repeat = 1;

  std::string loss, optimizer = "adamw", schedule = "constant";
  std::vector<std::string> trainable, freeze;
  std::optional<std::int64_t> steps;
  std::optional<double> weight_decay;
  double lr = 3e-4, clip = 0;
  std::int64_t warmup = 0;
  int zero = 0;
  bool one_pass = false;
};

void run_command(const Flags& flags);

}  // namespace onnx_example
