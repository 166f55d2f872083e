// Decides what a save may replace, and what it writes beside the weights.
#include "destination.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <common/json_file.hpp>
#include <iostream>
#include <tgraph/io/checkpoint_file.hpp>

#include "adapter.hpp"
#include "folder.hpp"
#include "tokenizer.hpp"

namespace gpt {
namespace {

namespace fs = std::filesystem;
using tgraph::detail::checkpoint_name;
using tgraph::detail::fail;
using tgraph::detail::File;
using tgraph::detail::StagedFiles;

/// Of the names that `model_files` gives, whether it is neither a config nor a tokenizer's.
bool is_of_weights(const std::string& name) {
  return name.ends_with(".safetensors") || name.ends_with(".index.json") ||
         std::ranges::count(other_formats, name) > 0;
}

std::string config_to_save(const Config& config) {
  auto json = nlohmann::json::parse(config.json);
  json["model_type"] = "gpt2";
  json["architectures"] = {"GPT2LMHeadModel"};
  json["dtype"] = "float32";
  if (json.contains("torch_dtype")) json["torch_dtype"] = "float32";
  if (config.tokens_are_bytes) json[tokens_key] = "bytes";
  return json.dump(2) + "\n";
}

std::string adapter_config_to_save(const Flags& flags) {
  using Json = nlohmann::json;
  // Absolute, since transformers looks for it from wherever it is run.
  Json base = fs::weakly_canonical(fs::absolute(flags.model)).string();
  if (flags.resume && is_there(fs::path(flags.model) / adapter_config))
    base = common::JsonFile(fs::path(flags.model) / adapter_config)
               .root()
               .value("base_model_name_or_path", base);
  const Json config = {{"peft_type", "LORA"},
                       {"task_type", "CAUSAL_LM"},
                       {"base_model_name_or_path", base},
                       {"r", flags.lora},
                       {"lora_alpha", flags.alpha()},
                       {"lora_dropout", 0.0},
                       {"bias", "none"},
                       {"target_modules", Json::array({"c_attn"})},
                       {"fan_in_fan_out", true},
                       {"inference_mode", true}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

void Destination::Claim::take(const fs::path& folder) {
  fs::path existing = fs::absolute(folder);
  for (; !is_there(existing); existing = existing.parent_path()) made_.push_back(existing);
  if (!fs::is_directory(existing)) fail(existing.string(), " is not a folder.");
  tgraph::detail::create_folder(folder);
  lock_path_ = folder / ".tgraph-lock";
  // Its last owner removes it before letting go, so one that was opened just before that locks nothing.
  while (!holds()) {
    lock_.reset();
    File lock = File::open_lock(lock_path_);
    if (lock.is_locked_by_another()) fail("another run is saving there.");
    lock_ = std::move(lock);
  }
}

Destination::Claim::~Claim() {
  std::error_code ignored;
  if (holds()) fs::remove(lock_path_, ignored);
  lock_.reset();
  // Not fs::remove, which would also take a file or a link that now has the name.
  for (const fs::path& folder : made_) ::rmdir(folder.c_str());
}

Destination::Destination(const Flags& flags, const Config& config)
    : folder_(flags.save.value_or("")), weights_name_(flags.lora > 0 ? adapter_weights : model_weights) {
  if (folder_.empty()) fail("cannot save to a folder with an empty name.");
  try {
    claim_->take(folder_);
    tgraph::detail::FolderSwitch(folder_).settle();
    stem_ = fs::canonical(folder_).string();
    known_ = versions();
    const bool has_model =
        is_there(tgraph::SafetensorsFile::path_in(folder_)) ||
        std::ranges::any_of(other_formats, [&](const char* name) { return is_there(folder_ / name); });
    if (flags.lora > 0 ? has_model : has_adapter(folder_))
      fail("it holds ", flags.lora > 0 ? "a whole model" : "an adapter", ". Choose another folder.");
    if (!flags.overwrite && !(flags.resume && fs::equivalent(flags.model, folder_))) refuse_strangers();
    list_companions(flags, config);
    // Permission bits do not tell of read-only mounts or a full disk; a write that is never committed does.
    StagedFiles probe;
    probe.write(folder_ / weights_name_, [](File& file) { file.write("probe"); });
    for (const fs::path& file : model_files(folder_)) probe.remove(file);
  } catch (const std::runtime_error& error) {
    fail("cannot save to ", folder_.string(), ": ", error.what());
  }
}

void Destination::refuse_strangers() const {
  const std::vector<fs::path> files = model_files(folder_);
  const auto found = std::ranges::find_if(files, is_there);
  if (found == files.end()) return;
  fail("it holds ", found->filename().string(),
       ", which this command did not make. Choose another folder, go on with a saved run by --resume, or "
       "replace the model's files by --overwrite.");
}

void Destination::list_companions(const Flags& flags, const Config& config) {
  const auto copy = [&](std::string_view name) {
    const fs::path source = fs::path(flags.model) / name;
    if (is_there(source))
      companions_[std::string(name)] = common::read_file(source, common::most_table_bytes);
  };
  std::ranges::for_each(tokenizer_files(), copy);
  copy(generation_config);
  companions_[flags.lora > 0 ? base_config : model_config] = config_to_save(config);
  if (flags.lora > 0) companions_[adapter_config] = adapter_config_to_save(flags);

  for (const auto& [name, version] : known_) {
    if (name == weights_name_ || (name == checkpoint_name && flags.command == "train")) continue;
    // In a folder of adapters from release 0.1.0, config.json becomes base_config.json.
    if (flags.overwrite || companions_.contains(name) ||
        (name == model_config && !known_.contains(base_config)))
      outdated_.insert(name);
  }
}

Destination::Versions Destination::versions() const {
  Versions found;
  for (const fs::path& file : model_files(folder_)) {
    struct stat status = {};
    std::error_code ignored;
    if (is_there(file) && ::lstat(file.c_str(), &status) == 0)
      found[file.filename().string()] = {status.st_ino, status.st_size, fs::last_write_time(file, ignored)};
  }
  return found;
}

bool Destination::is_known(const Versions& found, const std::string& name) const {
  return found.contains(name) && known_.contains(name) && found.at(name) == known_.at(name);
}

bool Destination::holds_weights() const { return has_weights(folder_) || has_adapter(folder_); }

void Destination::move_aside(const std::string& suffix) {
  std::string name = stem_ + suffix;
  for (int number = 2; is_there(name); ++number) name = tgraph::detail::text(stem_, suffix, "-", number);
  claim_ = std::make_unique<Claim>();
  folder_ = name;
  known_.clear();
  claim_->take(folder_);
}

Destination::Versions Destination::secure() {
  try {
    // In the run's own folder, a new config or tokenizer is an edit. In another, it is another model's.
    const bool is_same_folder = claim_->holds();
    if (!is_same_folder) claim_->take(folder_);
    Versions found = versions();
    for (const auto& [name, version] : found) {
      if (!is_known(found, name) && (!is_same_folder || is_of_weights(name)))
        fail("it now holds a ", name, " that this command did not write.");
    }
    return found;
  } catch (const std::runtime_error& error) {
    displacement_ = tgraph::detail::text("cannot save to ", folder_.string(), ": ", error.what());
  }
  try {
    move_aside("-rescued");
  } catch (const std::runtime_error& error) {
    fail(displacement_, " Nor beside it: ", error.what());
  }
  std::cout << displacement_ << " Saves go to " << folder_.string() << " instead.\n";
  return {};
}

void Destination::stage(StagedFiles& files, const tgraph::SafetensorsWriter& weights) {
  staged_.reset();
  const Versions found = secure();
  std::erase_if(outdated_, [&](const std::string& name) { return !is_known(found, name); });
  try {
    tgraph::detail::stage_safetensors(files, folder_ / weights_name_, weights, {{"format", "pt"}});
    for (const auto& companion : companions_) {
      if (!found.contains(companion.first) || outdated_.contains(companion.first))
        files.write(folder_ / companion.first, [&](File& file) { file.write(companion.second); });
    }
    for (const std::string& name : outdated_) {
      if (!companions_.contains(name)) files.remove(folder_ / name);
    }
    staged_ = found;
  } catch (const std::runtime_error&) {
    if (is_still(found)) throw;  // otherwise the change may be the cause, and `commit` asks for another try
  }
}

bool Destination::commit(StagedFiles& files) {
  if (!staged_ || !is_still(*staged_)) return false;
  try {
    files.commit();
  } catch (const std::runtime_error&) {
    if (claim_->holds()) throw;
    return false;
  }
  outdated_.clear();
  known_ = versions();
  if (!claim_->holds()) known_.clear();  // those may be of a folder that has just taken the name
  return true;
}

void Destination::check_is_as_asked() const {
  if (!displacement_.empty()) fail(displacement_, " The new weights are in ", folder_.string(), ".");
}

}  // namespace gpt
