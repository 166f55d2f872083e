// Binds the model and runs it. The commands share this file so that their kernels compile once.
#include "commands.hpp"

#include <common/files.hpp>
#include <iostream>
#include <random>

#include "data.hpp"
#include "decoding.hpp"
#include "generation.hpp"
#include "report.hpp"
#include "tokenizer.hpp"
#include "training.hpp"

namespace gpt {
namespace {

namespace tg = tgraph;
using common::flush_output;
namespace fs = std::filesystem;
using tg::detail::fail;
using tg::detail::text;

/// As in transformers, an adapter that lies beside whole weights is part of the model.
void adopt_adapter(Flags& flags) {
  if (flags.resume || !has_adapter(flags.model)) return;
  find_weights(flags.model);  // which refuses an adapter alone
  std::error_code ignored;
  if (flags.lora > 0 || (flags.adapter && !fs::equivalent(*flags.adapter, flags.model, ignored)))
    fail(flags.model,
         " has an adapter beside its weights, and cannot take a second. Run gpt merge on it first.");
  flags.adapter = flags.model;
}

Config config_for(const Flags& flags) {
  const bool is_adapters = flags.resume && is_there(fs::path(flags.model) / base_config);
  return read_config(flags.model, is_adapters ? base_config : model_config);
}

/// Also settles what only the data tells: the default --seq and --steps, and whether tokens are bytes.
Batches load_batches(Flags& flags, Config& config) {
  const auto from_text = [&](const std::string& path) {
    const Tokenizer tokenizer(flags.model, config);
    config.tokens_are_bytes |= tokenizer.is_bytes() && config.vocab > most_byte_tokens;
    const Index seq = flags.seq.value_or(std::min<Index>(64, config.positions));
    flags.seq = seq;
    Batches windows = Batches::from_tokens(tokenizer.encode(read_file(path)), flags.batch, seq, config);
    if (windows.length() < seq) {
      flags.notices += text("--seq is ", seq, ", but the text is too short: it has ", windows.length() + 1,
                            " tokens, so a sequence has ", windows.length(), "\n");
    }
    return windows;
  };
  Batches batches =
      flags.text ? from_text(*flags.text) : Batches::from_file(flags.batches.value_or(""), config);
  if (!flags.steps) flags.steps = tg::detail::ceil_div(batches.count(), flags.accumulate);
  return batches;
}

tg::Options options_for(const Flags& flags, const Config& config, Index rows, Index length) {
  return {.sizes = sizes_for(config, rows, length),
          .budget = flags.budget ? tg::Budget(*flags.budget) : tg::Budget(),
          .mesh = tg::MeshShape(flags.mesh),
          .settings = {{"epsilon", config.epsilon}, {"sequence_parallel", flags.sequence_parallel ? 1 : 0}},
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
  Destination* destination = nullptr;

  [[nodiscard]] bool speaks() const { return options.communicator->rank() == 0; }

  void print(const tg::Plan& plan) const {
    write_plan(flags, plan);
    std::cout << flags.notices << plan.summary;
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
    const tg::Profile profile = stop_pictures(flags, program);
    if (!report) return;
    write_profile(flags, profile);
    report->print_mean();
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
    Training<Loss>(flags, config, batches, with, speaks() ? destination : nullptr).run();
  }
};

void run_on_mesh(Flags& flags, tg::Communicator* processes, Gpu& gpu) {
  Config config = config_for(flags);
  const Batches batches = load_batches(flags, config);
  tg::Options options = options_for(flags, config, batches.rows(), batches.length());
  options.settings.insert({{"embd_pdrop", flags.dropout.value_or(config.embedding_dropout)},
                           {"attn_pdrop", flags.dropout.value_or(config.attention_dropout)},
                           {"resid_pdrop", flags.dropout.value_or(config.residual_dropout)}});
  if (flags.tf32 && (flags.device != "cuda" || flags.dtype != "f32"))
    fail("--tf32 needs --device cuda and --dtype f32.");
  if (flags.device == "cuda") {
    open_gpu({flags.tf32 ? "tf32" : flags.dtype.c_str(), processes != nullptr,
              std::chrono::seconds(flags.timeout)},
             gpu);
  }
  options.accelerator = gpu.accelerator;
  if (gpu.ranks) processes = gpu.ranks.get();
  const bool first = processes == nullptr || processes->rank() == 0;
  if (flags.dry_run) return first ? Run{flags, config, batches, options}.start() : void();
  if (gpu.accelerator && first)
    std::cout << "device: " << gpu.accelerator->name() << (gpu.ranks ? ", with NCCL\n" : "\n");
  std::optional<Destination> destination;
  tg::detail::run_together(processes, [&] {
    if (first && flags.resume) check_checkpoint_is_current(flags);
    if (first && flags.save) destination.emplace(flags, config);
  });
  const auto rank = [&](tg::Communicator& ranks) {
    Run run{flags, config, batches, options, destination ? &*destination : nullptr};
    run.options.communicator = &ranks;
    run.start();
  };
  processes != nullptr ? rank(*processes) : tg::run_ranks(static_cast<int>(options.mesh.ranks()), rank);
  if (destination) destination->check_is_as_asked();
}

void generate(const Flags& flags) {
  const Config config = read_config(flags.model);
  Tokenizer tokenizer(flags.model, config);
  std::vector<i64> tokens = tokenizer.encode(flags.prompt);
  const Generation how = read_generation(flags, config, std::max<Index>(std::ssize(tokens), 1));
  if (tokens.empty() && !how.start) fail("--prompt is empty, and the model has no token to start from.");
  if (tokens.empty() && how.start) tokens.push_back(*how.start);
  check_length(std::ssize(tokens), config, "--prompt: ");
  check_ids(tokens, config, "the prompt", false);

  const Index window = std::min(std::ssize(tokens) + how.most_tokens, config.positions);
  const tg::Options options = options_for(flags, config, 1, std::min(window, Decoder::piece));
  Decoder decoder(load_weights(flags, config, options), options, window);
  write_plan(flags, decoder.plan());
  TokenLog log(flags);
  // A vocabulary may be padded past the tokenizer's.
  const auto known = static_cast<std::size_t>(std::min(config.vocab, tokenizer.size()));
  std::mt19937_64 random(flags.seed);
  // How a token is spelled may depend on those before it.
  for (const i64 id : tokens) {
    if (id < tokenizer.size()) tokenizer.add(id);
  }
  std::cout << flags.prompt << std::flush;
  std::vector<float> logits(known);
  for (Index added = 0; added < how.most_tokens; ++added) {
    std::ranges::copy(decoder.next(tokens).first(known), logits.begin());
    how.penalize(logits, tokens, added);
    tokens.push_back(sample(logits, how.sampling, random));
    log.add(tokens.back());
    if (std::ranges::count(how.stops, tokens.back()) > 0) break;
    std::cout << tokenizer.add(tokens.back());
    flush_output();
  }
  std::cout << tokenizer.finish() << '\n';
  flush_output();
  std::cerr << random_weights_notice(flags);  // last, so that it never stands beside an error
}

void merge(const Flags& flags) {
  const Config config = read_config(flags.model);
  if (!find_weights(flags.model)) fail(flags.model, " has no model.safetensors to merge the adapter into.");
  if (!flags.adapter) fail("--adapter is required: ", flags.model, " has no adapter of its own.");
  Destination destination(flags, config);
  Weights weights = load_weights(flags, config, options_for(flags, config, 1, 1));
  for (bool is_saved = false; !is_saved;) {
    tg::detail::StagedFiles files;
    tg::run_ranks(
        1, [&](tg::Communicator& alone) { stage_weights(files, weights, config, &destination, alone); });
    is_saved = destination.commit(files);
  }
  destination.check_is_as_asked();
  std::cout << "saved to " << flags.save.value_or("") << '\n';
}

void tokenize(const Flags& flags) {
  const Tokenizer tokenizer(flags.model, read_config(flags.model));
  const std::string words = flags.text ? read_file(*flags.text) : flags.prompt;
  if (words.empty()) fail("empty text: there is nothing to tokenize.");
  const char* gap = "";
  for (const i64 id : tokenizer.encode(words)) std::cout << std::exchange(gap, " ") << id;
  std::cout << '\n';
}

}  // namespace

void run_command(Flags flags, tg::Communicator* processes, Gpu& gpu) {
  check_outputs(flags);
  adopt_adapter(flags);
  if (flags.command == "train" || flags.command == "eval") {
    run_on_mesh(flags, processes, gpu);
  } else if (processes == nullptr || processes->rank() == 0) {
    flags.command == "generate" ? generate(flags) : flags.command == "merge" ? merge(flags) : tokenize(flags);
  }
  if (caught_signal == 0) flush_output();  // a signal may be why nobody reads it any more
}

}  // namespace gpt
