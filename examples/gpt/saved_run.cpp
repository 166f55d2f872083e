// Writes and reads the notes of a run, and compares a checkpoint with the weights beside it.
#include "saved_run.hpp"

#include <charconv>
#include <common/json_file.hpp>
#include <tgraph/io/checkpoint_file.hpp>

#include "adapter.hpp"
#include "folder.hpp"

namespace gpt {
namespace {

namespace fs = std::filesystem;
using tgraph::SafetensorsFile;
using tgraph::detail::checkpoint_name;
using tgraph::detail::fail;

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

/// Whether the checkpoint has this tensor of a model's or an adapter's file, bit for bit.
bool holds(const SafetensorsFile& checkpoint, const SafetensorsFile& weights, const std::string& stored) {
  const std::size_t body = stored.find("transformer.");
  std::string name = body == std::string::npos ? stored : stored.substr(stored.find('.', body) + 1);
  Index layer = 0;
  if (name.starts_with("h.")) {
    const char* const rest = std::from_chars(name.data() + 2, name.data() + name.size(), layer).ptr;
    name = "h" + std::string(rest);
  }
  if (name.find(".lora_") != std::string::npos) name.erase(name.rfind('.'));
  name.insert(0, "weight/");
  const Index count = tgraph::detail::element_count(weights.shape(stored)).value_or(0);
  if (!checkpoint.contains(name) || layer < 0 ||
      layer >= tgraph::detail::element_count(checkpoint.shape(name)).value_or(0) / std::max<Index>(count, 1))
    return false;
  constexpr Index block = 1 << 16;
  std::vector<float> ours, theirs;
  for (Index first = 0; first < count; first += block) {
    ours.resize(static_cast<std::size_t>(std::min(block, count - first)));
    theirs.resize(ours.size());
    checkpoint.read<float>(name, ours, layer * count + first);
    weights.read<float>(stored, theirs, first);
    if (ours != theirs) return false;
  }
  return true;
}

}  // namespace

Settings settings_of(const Flags& flags) {
  std::string frozen;
  for (const std::string& name : flags.freeze) frozen += (frozen.empty() ? "" : ",") + name;
  Settings settings = {{"--optimizer", flags.optimizer},
                       {"--lr", exact(flags.lr)},
                       {"--clip", exact(flags.clip)},
                       {"--warmup", exact(flags.warmup)},
                       {"--schedule", flags.schedule},
                       {"--accumulate", exact(flags.accumulate)},
                       {"--dtype", flags.dtype},
                       {"--zero", exact(flags.zero)},
                       {"--sequence-parallel", flags.sequence_parallel ? "true" : "false"}};
  if (flags.steps) settings["--steps"] = exact(*flags.steps);
  if (flags.weight_decay) settings["--weight-decay"] = exact(*flags.weight_decay);
  if (flags.dropout) settings["--dropout"] = exact(*flags.dropout);
  if (flags.budget) settings["--budget"] = *flags.budget;
  if (!flags.mesh.empty()) settings["--mesh"] = flags.mesh;
  if (flags.save_every > 0) settings["--save-every"] = exact(flags.save_every);
  if (flags.lora > 0) {
    settings.insert({{"--lora", exact(flags.lora)}, {"--lora-alpha", exact(flags.alpha())}});
  } else {
    settings["--freeze"] = frozen.empty() ? "none" : frozen;
  }
  if (flags.text) settings["--batch"] = exact(flags.batch);
  if (flags.text && flags.seq) settings["--seq"] = exact(*flags.seq);
  if (const auto path = lasting_path(flags.text.value_or(flags.batches.value_or(""))))
    settings[flags.text ? "--text" : "--batches"] = *path;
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
  return is_there(folder / checkpoint_name) && SavedRun::in(folder).settings.empty();
}

Settings implied_settings(const fs::path& folder) {
  Settings settings = {{"--dropout", "0"}};  // whatever the config says, the run did not follow it
  if (!is_there(folder / adapter_config)) return settings;
  const common::JsonFile config(folder / adapter_config);
  for (const auto& [flag, key] : {std::pair("--lora", "r"), std::pair("--lora-alpha", "lora_alpha")}) {
    if (const nlohmann::json* value = config.find(key)) settings[flag] = value->dump();
  }
  return settings;
}

void check_checkpoint_is_current(const Flags& flags) {
  const fs::path folder = flags.model;
  const fs::path path = has_adapter(folder) ? folder / adapter_weights : SafetensorsFile::path_in(folder);
  if (flags.overwrite || !fs::exists(path)) return;
  // A kill could leave the weights of release 0.1.0 one save behind its checkpoint, and the new ones unnamed.
  const auto is_temporary = [](const fs::path& file) {
    return tgraph::detail::StagedFiles::is_temporary(file);
  };
  if (is_run_without_settings(folder) && std::any_of(fs::directory_iterator(folder), {}, is_temporary))
    return;
  const tgraph::detail::CheckpointFile checkpoint(folder);
  std::optional<SafetensorsFile> weights;
  try {
    weights.emplace(path);
  } catch (const tgraph::Error&) {
    return;  // a damaged file is no loss, and the next save mends it
  }
  for (const std::string& name : weights->names()) {
    if (holds(checkpoint.tensors(), *weights, name)) continue;
    checkpoint.check_sums();
    if (tgraph::checkpoint_notes(folder) != checkpoint.notes()) return;  // another run has just saved there
    fail(path.string(),
         " has changed since the checkpoint beside it was saved, and resuming would lose that. ",
         "Train on from it by --model, or from the checkpoint by --resume with --save and --overwrite.");
  }
}

}  // namespace gpt
