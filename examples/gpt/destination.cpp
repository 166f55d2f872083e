// Decides what a save may replace, and what it writes beside the weights.
#include "destination.hpp"

#include <common/json_file.hpp>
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

fs::file_time_type written(const fs::path& file) {
  std::error_code ignored;
  return fs::last_write_time(file, ignored);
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
  for (const fs::path& folder : made_) fs::remove(folder, ignored);
}

Destination::Destination(const Flags& flags, const Config& config)
    : folder_(flags.save.value_or("")), weights_name_(flags.lora > 0 ? adapter_weights : model_weights) {
  if (folder_.empty()) fail("cannot save to a folder with an empty name.");
  try {
    claim_.take(folder_);
    tgraph::detail::FolderSwitch(folder_).settle();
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
    if (is_there(source)) companions_[folder_ / name] = common::read_file(source, common::most_table_bytes);
  };
  std::ranges::for_each(tokenizer_files(), copy);
  copy(generation_config);
  companions_[folder_ / (flags.lora > 0 ? base_config : model_config)] = config_to_save(config);
  if (flags.lora > 0) companions_[folder_ / adapter_config] = adapter_config_to_save(flags);

  for (const fs::path& file : model_files(folder_)) {
    const fs::path name = file.filename();
    if (!is_there(file) || name == weights_name_ || (name == checkpoint_name && flags.command == "train"))
      continue;
    // In a folder of adapters from release 0.1.0, config.json becomes base_config.json.
    if (flags.overwrite || companions_.contains(file) ||
        (name == model_config && !is_there(folder_ / base_config)))
      outdated_[file] = written(file);
  }
}

bool Destination::holds_weights() const { return has_weights(folder_) || has_adapter(folder_); }

std::string Destination::unused_sibling(const std::string& suffix) const {
  const std::string stem = fs::weakly_canonical(folder_).string() + suffix;
  std::string name = stem;
  for (int number = 2; is_there(name); ++number) name = tgraph::detail::text(stem, "-", number);
  return name;
}

void Destination::stage(StagedFiles& files, const tgraph::SafetensorsWriter& weights) {
  if (!claim_.holds()) claim_.take(folder_);
  std::erase_if(outdated_, [](const auto& file) { return written(file.first) != file.second; });
  tgraph::detail::stage_safetensors(files, folder_ / weights_name_, weights, {{"format", "pt"}});
  for (const auto& companion : companions_) {
    if (!is_there(companion.first) || outdated_.contains(companion.first))
      files.write(companion.first, [&](File& file) { file.write(companion.second); });
  }
  for (const auto& [file, time] : outdated_) {
    if (!companions_.contains(file)) files.remove(file);
  }
}

void Destination::commit(StagedFiles& files) {
  files.commit();
  outdated_.clear();
}

}  // namespace gpt
