// Writes and reads the notes of a run.
#include "saved_run.hpp"

#include <charconv>
#include <tgraph/io/json_file.hpp>
#include <tgraph/lm/folder.hpp>

namespace gpt {
namespace {

namespace fs = std::filesystem;

/// The shortest text that reads back as the same number.
std::string exact(auto number) {
  std::array<char, 32> letters{};
  return {letters.data(), std::to_chars(letters.data(), letters.data() + letters.size(), number).ptr};
}

/// A pipe cannot be read again, and a note holds only UTF-8.
std::optional<std::string> lasting_path(const std::string& path) {
  std::error_code ignored;
  if (path.starts_with("/dev/") || !fs::is_regular_file(path, ignored)) return std::nullopt;
  const nlohmann::json whole = fs::absolute(path).lexically_normal().string();
  if (nlohmann::json::parse(whole.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore)) != whole)
    return std::nullopt;
  return whole.get<std::string>();
}

std::string joined(const std::vector<std::string>& names) {
  std::string all;
  for (const std::string& name : names) all += (all.empty() ? "" : ",") + name;
  return all;
}

}  // namespace

Settings settings_of(const Flags& flags) {
  Settings settings = {{"--optimizer", flags.optimizer},
                       {"--lr", exact(flags.lr)},
                       {"--clip", exact(flags.clip)},
                       {"--warmup", exact(flags.warmup)},
                       {"--schedule", flags.schedule},
                       {"--accumulate", exact(flags.accumulate)},
                       {"--dtype", flags.dtype},
                       {"--zero", exact(flags.zero)},
                       {"--sequence-parallel", flags.sequence_parallel ? "true" : "false"}};
  if (flags.weights) settings["--weights"] = *flags.weights;
  if (flags.steps) settings["--steps"] = exact(*flags.steps);
  if (flags.weight_decay) settings["--weight-decay"] = exact(*flags.weight_decay);
  if (flags.dropout) settings["--dropout"] = exact(*flags.dropout);
  if (flags.budget) settings["--budget"] = *flags.budget;
  if (flags.total_budget) settings["--total-budget"] = *flags.total_budget;
  if (flags.one_pass) settings["--one-pass"] = "true";
  if (!flags.mesh.empty()) settings["--mesh"] = flags.mesh;
  if (flags.micro_batches) settings["--micro-batches"] = text(*flags.micro_batches);
  if (flags.save_every > 0) settings["--save-every"] = exact(flags.save_every);
  if (flags.lora > 0) {
    settings.insert({{"--lora", exact(flags.lora)}, {"--lora-alpha", exact(flags.alpha())}});
  } else {
    settings["--freeze"] = flags.freeze.empty() ? "none" : joined(flags.freeze);
  }
  if (!flags.lora_targets.empty()) settings["--lora-targets"] = joined(flags.lora_targets);
  if (!flags.chat_format.empty()) settings["--chat-format"] = flags.chat_format;
  if (flags.eval_text || flags.eval_chat) settings["--eval-every"] = exact(flags.eval_every);
  if (!flags.batches) settings["--batch"] = exact(flags.batch);
  if (!flags.batches && flags.seq) settings["--seq"] = exact(*flags.seq);
  for (const auto& [flag, file] : flags.data_files()) {
    if (const auto path = lasting_path(file.value_or(""))) settings[flag] = *path;
  }
  return settings;
}

SavedRun SavedRun::from_notes(const tgraph::Notes& notes, const fs::path& folder) {
  const auto read = [&](const std::string& key, auto& number) {
    const std::string value = notes.contains(key) ? notes.at(key) : "";
    if (std::from_chars(value.data(), value.data() + value.size(), number).ec != std::errc() ||
        value[0] == '-')
      fail("the checkpoint in ", folder.string(), " has no note of its ", key, ", so gpt did not save it.");
  };
  SavedRun run;
  read("step", run.step);
  read("batches", run.batches);
  read("seed", run.seed);
  if (notes.contains("processes")) read("processes", run.processes);
  if (notes.contains("data")) run.data = notes.at("data");
  for (const auto& note : notes) {
    if (note.first.starts_with("--")) run.settings.insert(note);
  }
  return run;
}

SavedRun SavedRun::in(const fs::path& folder) { return from_notes(tgraph::checkpoint_notes(folder), folder); }

tgraph::Notes SavedRun::notes() const {
  tgraph::Notes all = settings;
  all.insert({{"step", exact(step)},
              {"batches", exact(batches)},
              {"seed", exact(seed)},
              {"processes", exact(processes)},
              {"data", data}});
  return all;
}

bool is_run_without_settings(const fs::path& folder) {
  return lm::has_file(folder, lm::files::checkpoint) && SavedRun::in(folder).settings.empty();
}

Settings implied_settings(const fs::path& folder) {
  Settings settings = {{"--dropout", "0"}};  // whatever the config says, the run did not follow it
  if (!lm::has_file(folder, lm::files::adapter_config)) return settings;
  const tgraph::JsonFile config(folder / lm::files::adapter_config);
  for (const auto& [flag, key] : {std::pair("--lora", "r"), std::pair("--lora-alpha", "lora_alpha")}) {
    if (const nlohmann::json* value = config.find(key)) settings[flag] = value->dump();
  }
  return settings;
}

}  // namespace gpt
