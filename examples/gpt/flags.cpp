// Declares the commands and their flags.
#include "flags.hpp"

#include <CLI/CLI.hpp>
#include <common/command_line.hpp>
#include <limits>
#include <set>

#include "saved_run.hpp"

namespace gpt {
namespace {

using common::add_word;
using common::integer_from;
using common::number_below;

void add_chat(CLI::App& command, const char* flag, std::optional<std::string>& file) {
  add_word(command, flag, file, "FILE", "Conversations: lines of JSON with messages of role and content");
}

void add_data_flags(CLI::App& command, Flags& flags) {
  auto* source = command.add_option_group("Data");
  add_word(*source, "--text", flags.text, "FILE", "A text");
  add_chat(*source, "--chat", flags.chat);
  auto* batches = add_word(*source, "--batches", flags.batches, "FILE",
                           "Safetensors with input_ids and labels of [steps, batch, seq]");
  source->require_option(0, 1);
  const CLI::Validator positive = integer_from(1);
  command.add_option("--batch", flags.batch, "Sequences in a step")->transform(positive)->excludes(batches);
  command
      .add_option("--seq", flags.seq,
                  "Tokens in a row: 64 of a text, or the longest conversation's up to 1024")
      ->transform(positive)
      ->excludes(batches);
  command.add_option("--steps", flags.steps, "By default, as many as cover the data once")
      ->transform(positive);

  add_word(command, "--total-budget", flags.total_budget, "SIZE",
           "All the memory of the process, as 2GiB, or 50% of the machine's. By default, all of that");
  command
      .add_option("--micro-batches", flags.micro_batches,
                  "For pp; by default, what is predicted to be fastest")
      ->transform(integer_from(1));
  command.add_flag("--sequence-parallel", flags.sequence_parallel, "Split the residual stream over tp too");
  auto* dry =
      command.add_flag("--dry-run", flags.dry_run, "Print the plan, for a mesh of any size, and stop");
  add_word(command, "--dot", flags.dot, "FILE", "Gets the graph, for Graphviz")->excludes(dry);
  add_word(command, "--memory", flags.memory, "FILE", "Gets the memory over a step, as SVG")->excludes(dry);
  add_word(command, "--trace", flags.trace, "FILE", "Gets each kernel's times, for Perfetto")->excludes(dry);
  command.add_flag("--profile", flags.profile, "Print the slowest kernels")->excludes(dry);
  add_word(command, "--log", flags.log, "FILE", "Gets a line of JSON a step");
}

void add_device_flags(CLI::App& command, Flags& flags) {
  command.add_option("--device", flags.device, "Under mpirun, cuda gives each rank a GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  command.add_flag("--tf32", flags.tf32, "On a GPU, round the operands of f32 matrix products to TF32");
  command.add_option("--timeout", flags.timeout, "Seconds that a rank waits for NCCL before it ends the job")
      ->transform(integer_from(1, 1U << 30U));
}

CLI::Option* add_overwrite(CLI::App& command, Flags& flags) {
  return command.add_flag("--overwrite", flags.overwrite, "Let --save replace a model that the folder holds");
}

void add_training_flags(CLI::App& command, Flags& flags) {
  common::add_optimizer_flags(command, flags);
  command.add_flag("--no-overlap", flags.no_overlap,
                   "Wait for each collective, and so need no buffers for it");
  command.add_option("--dropout", flags.dropout, "In place of the config's rates")->check(number_below(1));
  command.add_option("--accumulate", flags.accumulate, "Batches in a step")->transform(integer_from(1));
  auto* freeze =
      command.add_option("--freeze", flags.freeze, "Parameters to leave alone, as wte,h.attn, or none")
          ->delimiter(',');
  command.add_option("--lora", flags.lora, "Train and save only adapters of this rank")
      ->type_name("RANK")
      ->transform(integer_from(1, 1U << 16U))
      ->excludes(freeze);
  command
      .add_option("--lora-alpha", flags.lora_alpha,
                  "The adapters count this over their rank; by default, the rank")
      ->check(number_below());
  add_word(command, "--lora-targets", flags.lora_targets, "NAMES",
           "Layers to adapt, as q_proj,v_proj or all-linear; c_attn for GPT-2, and otherwise all-linear")
      ->delimiter(',');
  auto* held_out = command.add_option_group("Held-out data");
  add_word(*held_out, "--eval-text", flags.eval_text, "FILE", "A text whose loss is reported on the way");
  add_chat(*held_out, "--eval-chat", flags.eval_chat);
  held_out->require_option(0, 1);
  command.add_option("--eval-every", flags.eval_every, "Steps between those reports")
      ->transform(integer_from(1));
  auto* save = add_word(command, "--save", flags.save, "DIR",
                        "Gets the trained model and a checkpoint, after Ctrl-C too");
  command.add_option("--save-every", flags.save_every, "Steps between saves on the way")
      ->transform(integer_from(1))
      ->needs(save);
  add_overwrite(command, flags)->needs(save);
}

void add_sampling_flags(CLI::App& command, Flags& flags) {
  command
      .add_option("--tokens", flags.tokens,
                  "The most to add; 64, or 512 in a chat, unless the folder says. Past the model's limit, it "
                  "sees only the latest")
      ->transform(integer_from(0));
  command.add_option("--temperature", flags.temperature, "0 takes the likeliest token")
      ->check(number_below());
  command.add_option("--top-k", flags.top_k, "Sample among this many of the likeliest; 0 is all")
      ->transform(integer_from(0));
  const CLI::Validator share = number_below() & CLI::Range(0.0, 1.0);
  command.add_option("--top-p", flags.top_p, "Then among the fewest that have this share of the probability")
      ->check(share);
  command
      .add_option("--min-p", flags.min_p,
                  "Then among those that are at least this share as likely as the likeliest")
      ->check(share);
  command
      .add_option("--repetition-penalty", flags.repetition_penalty,
                  "Above 1, makes the tokens so far less likely")
      ->check(number_below() & CLI::Range(1e-6, 1e6));
  add_word(command, "--log", flags.log, "FILE", "Gets a line of JSON a token");
}

struct Parsed {
  Flags flags;
  std::set<std::string> given;
};

std::optional<Parsed> parse(const std::vector<std::string>& words, bool speaks) {
  Flags flags;
  CLI::App app("Trains and runs GPT-2, Llama, Mistral and Qwen models with tgraph.");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();
  auto* train = app.add_subcommand("train", "Train on a text, conversations or prepared batches");
  auto* eval = app.add_subcommand("eval", "Measure the loss on such data");
  auto* generate = app.add_subcommand("generate", "Continue prompts");
  auto* chat = app.add_subcommand("chat", "Talk with a model, a line of input a turn");
  auto* merge = app.add_subcommand("merge", "Save a model with an adapter added into its weights");
  auto* quantize =
      app.add_subcommand("quantize", "Save a model with its weights in 8 or 4 bits, to load at once");
  auto* tokenize = app.add_subcommand("tokenize", "Print the token ids of a text, or of each conversation");
  app.add_subcommand("measure", "Print a description of the machines that the ranks run on, for --machines")
      ->add_option("--ranks", flags.ranks, "Threads to measure as ranks, unless mpirun starts it")
      ->transform(integer_from(1, 1024));

  const char* const model_help = "A Hugging Face folder; config.json alone gives random weights";
  for (auto* command : {eval, generate, chat, merge, quantize, tokenize})
    add_word(*command, "--model", flags.model, "DIR", model_help)->required();
  for (auto* command : {eval, generate, chat, merge})
    add_word(*command, "--adapter", flags.adapter, "DIR", "LoRA adapters, from --lora or from peft");
  for (auto* command : {merge, quantize}) {
    add_word(*command, "--save", flags.save, "DIR", "Gets the model")->required();
    add_overwrite(*command, flags);
  }
  for (auto* command : {train, eval, generate, chat, quantize}) {
    add_word(*command, "--weights", flags.weights, "FORMAT",
             "Hold the matrices that are not trained in blocks of 8 or 4 bits")
        ->check(CLI::IsMember({"int8", "int4"}))
        ->required(command == quantize);
  }
  auto* start = train->add_option_group("Start");
  add_word(*start, "--model", flags.model, "DIR", model_help);
  const auto* resume = add_word(*start, "--resume", flags.model, "DIR",
                                "A folder from --save, whose settings are then the defaults");
  start->require_option(1);
  for (auto* command : {train, eval}) add_data_flags(*command, flags);
  add_training_flags(*train, flags);
  for (auto* command : {train, eval, chat, tokenize}) {
    command
        ->add_option("--chat-format", flags.chat_format,
                     "For a folder whose chat template is missing or not recognized")
        ->check(CLI::IsMember({"chatml", "llama3", "mistral"}));
  }
  for (auto* command : {train, eval, generate, chat}) {
    add_word(*command, "--mesh", flags.mesh, "AXIS=SIZE",
             "As dp=2,tp=2, with pp and cp too, or auto=4. Ranks are threads, or those of mpirun");
    add_device_flags(*command, flags);
    add_word(*command, "--machines", flags.machines, "FILE", "From gpt measure: what plans assume");
    command->add_option("--seed", flags.seed, "Of random weights, batches, dropout and sampling")
        ->transform(integer_from(0, std::numeric_limits<std::uint64_t>::max()));
    add_word(*command, "--budget", flags.budget, "SIZE", "A rank's memory for activations, as 256MiB or 25%");
    command->add_option("--dtype", flags.dtype, "How weights and activations are stored")
        ->check(CLI::IsMember({"f32", "bf16", "f16"}));
    add_word(*command, "--plan", flags.plan, "FILE", "Gets the plan, as JSON");
  }
  generate
      ->add_option_function<std::string>(
          "--prompt", [&](const std::string& prompt) { flags.prompts.push_back(prompt); },
          "The text to continue. Several run as a batch")
      ->trigger_on_parse();
  chat->add_option("--system", flags.system, "In place of the template's system message");
  for (auto* command : {generate, chat}) add_sampling_flags(*command, flags);
  auto* source = tokenize->add_option_group("Data");
  add_word(*source, "--text", flags.text, "FILE", "A text");
  add_chat(*source, "--chat", flags.chat);
  source->add_option_function<std::string>(
      "--prompt", [&](const std::string& prompt) { flags.prompts = {prompt}; }, "The text itself");
  source->require_option(1);

  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& help) {
    if (speaks) app.exit(help);
    return std::nullopt;
  } catch (const CLI::ParseError&) {
    if (!app.get_subcommands().empty()) throw;
    fail(
        !words.empty() ? text("'", words[0], "' is not a command") : "no command was given",
        ". The commands are train, eval, generate, chat, merge, quantize, tokenize and measure; see --help.");
  }
  flags.resume = resume->count() > 0;
  const CLI::App& command = *app.get_subcommands().front();
  flags.command = command.get_name();
  std::erase(flags.freeze, "none");
  if (flags.prompts.empty()) flags.prompts = {""};
  Parsed parsed{flags, {}};
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() > 0) parsed.given.insert(option->get_name());
  }
  return parsed;
}

/// The saved settings that the command line leaves open, and that can hold beside it.
Settings defaults_from(Settings saved, const Parsed& line, bool has_same_processes) {
  const Flags& flags = line.flags;
  for (const std::string& flag : line.given) saved.erase(flag);
  const auto drop = [&](bool condition, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (condition) saved.erase(name);
    }
  };
  drop(flags.text || flags.batches || flags.chat, {"--text", "--batches", "--chat"});
  drop(flags.eval_text || flags.eval_chat, {"--eval-text", "--eval-chat"});
  drop(flags.batches.has_value(), {"--batch", "--seq"});
  drop(!flags.save, {"--save-every"});
  drop(!has_same_processes, {"--mesh"});
  drop(!has_same_processes || !flags.mesh.empty(), {"--micro-batches"});
  drop(flags.device != "cpu", {"--total-budget"});
  return saved;
}

std::string changes(const Settings& saved, const Settings& now) {
  std::string lines;
  for (const auto& [flag, value] : now) {
    const auto before = saved.find(flag);
    // Other data shows by its tokens, wherever it lies.
    if (flag == "--text" || flag == "--batches" || flag == "--chat" ||
        (before != saved.end() && before->second == value))
      continue;
    lines += text("changed: ", flag, " is ", value, ", and was ",
                  before == saved.end() ? "not given" : before->second, " in the saved run\n");
  }
  return lines;
}

Flags resumed(std::vector<std::string> words, const Parsed& line, int processes) {
  const std::string& folder = line.flags.model;
  const SavedRun run = SavedRun::in(folder);
  Settings saved = run.settings.empty() ? implied_settings(folder) : run.settings;
  std::string lost;
  for (const char* flag : {"--eval-text", "--eval-chat"}) {
    if (!saved.contains(flag) || std::filesystem::exists(saved.at(flag))) continue;
    lost =
        text("changed: ", saved.extract(flag).mapped(), " is gone, and so is the saved run's ", flag, "\n");
    saved.erase("--eval-every");
  }
  const std::string rank = saved.contains("--lora") ? saved.at("--lora") : "0";
  if (line.flags.lora > 0 && text(line.flags.lora) != rank)
    fail("--lora is ", line.flags.lora, ", but the run in ", folder, " has ",
         rank == "0" ? "no adapters" : "rank " + rank, ".");
  if (const Settings asked = settings_of(line.flags);
      asked.contains("--lora-targets") && saved.contains("--lora-targets") &&
      asked.at("--lora-targets") != saved.at("--lora-targets"))
    fail("--lora-targets is ", asked.at("--lora-targets"), ", but the run in ", folder, " has ",
         saved.at("--lora-targets"), ".");
  for (const auto& [flag, value] : defaults_from(saved, line, run.processes == processes))
    words.insert(words.begin() + 1, text(flag, "=", value));
  Flags flags = parse(words, false).value().flags;  // NOLINT(bugprone-unchecked-optional-access): no help
  flags.notices =
      run.settings.empty()
          ? text(folder, " was saved by release 0.1.0, which stored no settings: they come from the flags\n")
          : lost + changes(saved, settings_of(flags));
  if (line.given.contains("--seed") && flags.seed != run.seed)
    flags.notices += text("not changed: --seed stays ", run.seed, ", as in the saved run\n");
  flags.seed = run.seed;
  return flags;
}

}  // namespace

std::optional<Flags> parse_flags(int argc, char** argv, bool speaks, int processes) {
  const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  const std::optional<Parsed> line = parse(words, speaks);
  if (!line) return std::nullopt;
  Flags flags = line->flags.resume ? resumed(words, *line, processes) : line->flags;
  flags.processes = processes;
  if (flags.one_pass && (flags.clip > 0 || flags.dtype == "f16"))
    fail("--one-pass updates weights before the gradient's norm is known, which ",
         flags.clip > 0 ? "--clip" : "--dtype f16", " needs. Leave one of them out.");
  if (flags.total_budget && flags.device != "cpu")
    fail("--total-budget is the memory of a run on the CPU. With --device cuda, use --budget.");
  if (flags.lora_alpha && flags.lora == 0) fail("--lora-alpha requires --lora.");
  if (!flags.lora_targets.empty() && flags.lora == 0) fail("--lora-targets requires --lora.");
  if (line->given.contains("--eval-every") && !flags.eval_text && !flags.eval_chat)
    fail("--eval-every requires --eval-text or --eval-chat.");
  if (line->given.contains("--chat-format") && flags.command != "chat" && !flags.chat && !flags.eval_chat)
    fail("--chat-format requires --chat or --eval-chat.");
  if ((flags.command == "train" || flags.command == "eval") && !flags.text && !flags.batches && !flags.chat)
    fail("one of --text, --chat and --batches is required.");
  return flags;
}

}  // namespace gpt
