// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base.hpp"

namespace gpt {

struct Flags {
  std::string command;
  std::string model;
  std::optional<std::string> text, batches, chat, eval_text, eval_chat;
  std::string chat_format;
  Index eval_every = 100;
  Index batch = 4;
  std::optional<Index> seq, steps;
  std::uint64_t seed = 0;

  std::string optimizer = "adamw";
  double lr = 3e-4;
  std::optional<double> weight_decay;
  double clip = 0;
  Index warmup = 0;
  std::string schedule = "constant";
  Index accumulate = 1;
  std::vector<std::string> freeze;
  Index lora = 0;  // the adapters' rank
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::optional<std::string> adapter;
  std::string dtype = "f32";
  std::optional<std::string> weights;  // int8 or int4
  std::string device = "cpu";
  bool tf32 = false;
  Index timeout = 600;
  int zero = 0;
  bool one_pass = false;
  bool no_overlap = false;
  bool resume = false;  // `model` is the folder of --resume
  Index save_every = 0;
  bool overwrite = false;
  std::optional<double> dropout;

  std::string mesh;
  std::optional<std::string> machines;
  std::optional<Index> micro_batches;
  std::optional<int> ranks;  // to measure
  bool sequence_parallel = false;
  bool dry_run = false;
  bool profile = false;
  std::optional<std::string> budget, total_budget, log, plan, save, dot, memory, trace;

  std::vector<std::string> prompts;
  std::optional<std::string> system;
  std::optional<Index> tokens, top_k;
  std::optional<double> temperature, top_p, min_p, repetition_penalty;

  int processes = 1;  // that mpirun started
  /// Lines for the user, on what differs from what they asked for or from the saved run.
  std::string notices;

  [[nodiscard]] std::vector<std::pair<const char*, std::optional<std::string>>> data_files() const {
    return {{"--text", text},
            {"--batches", batches},
            {"--chat", chat},
            {"--eval-text", eval_text},
            {"--eval-chat", eval_chat}};
  }
  [[nodiscard]] double alpha() const { return lora_alpha.value_or(static_cast<double>(lora)); }
};

/// With --resume, the saved run's settings stand for the flags that are not given. Returns nothing if help
/// was asked for, and prints it if this process `speaks`. Throws on a mistake.
std::optional<Flags> parse_flags(int argc, char** argv, bool speaks, int processes);

}  // namespace gpt
