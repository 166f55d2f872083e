// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tgraph {
class Communicator;
}  // namespace tgraph

namespace onnx_example {

struct Flags {
  std::string command, model;
  std::optional<std::string> inputs, outputs, batches, output, save, log, plan;
  std::optional<std::string> budget, total_budget, weights, machines;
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

/// `processes` are mpirun's, or null.
void run_command(const Flags& flags, tgraph::Communicator* processes);

}  // namespace onnx_example
