// Binds the model and runs it. The commands share this file so that their kernels compile once.
#include "commands.hpp"

#include <common/files.hpp>
#include <iostream>
#include <random>

#include "data.hpp"
#include "decoding.hpp"
#include "gpu.hpp"
#include "report.hpp"
#include "tokenizer.hpp"
#include "training.hpp"

namespace gpt {
namespace {

namespace tg = tgraph;
using common::flush_output;
using tg::detail::fail;

Batches load_batches(const Flags& flags, const Config& config) {
  if (flags.batches) return Batches::from_file(*flags.batches, config);
  return Batches::from_tokens(Tokenizer(flags.model).encode(read_file(*flags.text)), flags.batch,
                              flags.seq.value_or(std::min<Index>(64, config.positions)), config);
}

tg::Options options_for(const Flags& flags, const Config& config, Index rows, Index length) {
  return {.sizes = sizes_for(config, rows, length),
          .budget = flags.budget ? tg::Budget(*flags.budget) : tg::Budget(),
          .mesh = tg::MeshShape(flags.mesh),
          .settings = {{"epsilon", config.epsilon},
                       {"dropout", flags.dropout},
                       {"sequence_parallel", flags.sequence_parallel ? 1 : 0}},
          .dtype = flags.dtype == "f32"   ? tg::DType::f32
                   : flags.dtype == "f16" ? tg::DType::f16
                                          : tg::DType::bf16,
          .zero = flags.zero,
          .clip = flags.clip,
          .no_decay = {factored_bias},
          .frozen = flags.freeze,
          .seed = flags.seed};
}

/// One rank's part in `train` or `eval`. Rank 0 reports and saves.
struct Run {
  const Flags& flags;
  const Config& config;
  const Batches& batches;
  tg::Options options;

  [[nodiscard]] bool speaks() const { return options.communicator->rank() == 0; }

  void print(const tg::Plan& plan) const {
    write_plan(flags, plan);
    std::cout << plan.summary;
  }

  void evaluate() const {
    if (flags.dry_run) return print(tg::plan_for<model::loss>(options));
    auto program = tg::bind<model::loss>(load_weights(flags, config, options), options);
    const Index steps = std::min(flags.steps.value_or(batches.count()), batches.count());
    start_pictures(flags, program, speaks());
    std::optional<Report> report;
    if (speaks()) report.emplace(flags, program.plan(), steps);
    for (Index step = 0; step < steps; ++step) {
      const Batch batch = batches[step];
      const float loss = program(inputs_of(batch), labels_of(batch))();
      if (report) report->step({&batch, 1}, loss);
    }
    finish_pictures(flags, program, speaks());
    if (report) report->print_mean();
  }

  void start() const {
    if (flags.command == "eval") return evaluate();
    if (flags.lora == 0) return train<model::loss>(options);
    tg::Options adapted = options;
    adapted.sizes.add(tg::size<model::Rank>(flags.lora));
    adapted.settings["lora_scale"] = flags.alpha() / static_cast<double>(flags.lora);
    adapted.frozen = {"wte",        "wpe",   "ln_f",          "h.ln_1",
                      "h.ln_2",     "h.mlp", "h.attn.c_proj", "h.attn.c_attn.weight",
                      factored_bias};
    train<model::adapted_loss>(adapted);
  }

  template <auto Loss>
  void train(const tg::Options& with) const {
    if (flags.dry_run) return print(tg::plan_for<Loss>(optimizer_for(flags), with));
    Training<Loss>(flags, config, batches, with).run();
  }
};

void run_on_mesh(const Flags& flags, tg::Communicator* processes) {
  const Config config = read_config(flags.model);
  const Batches batches = load_batches(flags, config);
  tg::Options options = options_for(flags, config, batches.rows(), batches.length());
  if (flags.tf32 && (flags.device != "cuda" || flags.dtype != "f32"))
    fail("--tf32 needs --device cuda and --dtype f32.");
  Gpu gpu;
  if (flags.device == "cuda") gpu = open_gpu(flags.tf32 ? "tf32" : flags.dtype.c_str(), processes != nullptr);
  options.accelerator = gpu.accelerator;
  if (gpu.ranks) processes = gpu.ranks.get();
  const bool first = processes == nullptr || processes->rank() == 0;
  if (flags.dry_run) return first ? Run{flags, config, batches, options}.start() : void();
  if (gpu.accelerator && first)
    std::cout << "device: " << gpu.accelerator->name() << (gpu.ranks ? ", with NCCL\n" : "\n");
  if (flags.save && first) check_writable(*flags.save, flags.lora > 0);
  const auto rank = [&](tg::Communicator& ranks) {
    Run run{flags, config, batches, options};
    run.options.communicator = &ranks;
    run.start();
  };
  processes != nullptr ? rank(*processes) : tg::run_ranks(static_cast<int>(options.mesh.ranks()), rank);
}

void generate(const Flags& flags) {
  const Config config = read_config(flags.model);
  const Tokenizer tokenizer(flags.model);
  std::vector<i64> tokens = tokenizer.encode(flags.prompt);
  if (tokens.empty() && !config.eos) {
    fail("--prompt is empty, and the model has no end-of-text token to start from.");
  }
  if (tokens.empty()) tokens.push_back(*config.eos);
  check_length(std::ssize(tokens), config, "--prompt: ");
  check_ids(tokens, config, "the prompt", false);

  const Index window = std::min(std::ssize(tokens) + flags.tokens, config.positions);
  const tg::Options options = options_for(flags, config, 1, std::min(window, Decoder::piece));
  Decoder decoder(load_weights(flags, config, options), options, window);
  write_plan(flags, decoder.plan());
  TokenLog log(flags);
  // A vocabulary may be padded past the tokenizer's.
  const auto known = static_cast<std::size_t>(std::min(config.vocab, tokenizer.size()));
  std::mt19937_64 random(flags.seed);
  std::cout << flags.prompt << std::flush;
  for (Index added = 0; added < flags.tokens; ++added) {
    tokens.push_back(sample(decoder.next(tokens).first(known), flags.sampling, random));
    log.add(tokens.back());
    if (tokens.back() == config.eos) break;
    std::cout << tokenizer.decode(tokens.back());
    flush_output();
  }
  std::cout << '\n';
  flush_output();
  std::cerr << random_weights_notice(flags);  // last, so that it never stands beside an error
}

void merge(const Flags& flags) {
  const Config config = read_config(flags.model);
  if (!find_weights(flags.model)) fail(flags.model, " has no model.safetensors to merge the adapter into.");
  check_writable(*flags.save);
  Weights weights = load_weights(flags, config, options_for(flags, config, 1, 1));
  tg::detail::StagedFiles files;
  tg::run_ranks(1, [&](tg::Communicator& alone) {
    stage_weights(files, weights, config, flags.model, *flags.save, alone);
  });
  files.commit();
  std::cout << "saved to " << *flags.save << '\n';
}

void tokenize(const Flags& flags) {
  read_config(flags.model);  // a folder that is no model would pass for one whose tokens are bytes
  const std::string text = flags.text ? read_file(*flags.text) : flags.prompt;
  if (text.empty()) fail("empty text: there is nothing to tokenize.");
  const char* gap = "";
  for (const i64 id : Tokenizer(flags.model).encode(text)) std::cout << std::exchange(gap, " ") << id;
  std::cout << '\n';
}

}  // namespace

void run_command(const Flags& flags, tg::Communicator* processes) {
  check_outputs(flags);
  if (flags.command == "train" || flags.command == "eval") {
    run_on_mesh(flags, processes);
  } else if (processes == nullptr || processes->rank() == 0) {
    flags.command == "generate" ? generate(flags) : flags.command == "merge" ? merge(flags) : tokenize(flags);
  }
  flush_output();
}

}  // namespace gpt
