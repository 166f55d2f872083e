// The folder that a model is saved in, which a run has to itself from before its work until it ends. If
// someone puts another model there all the same, that stays, and the saves go to a new folder beside it.
#pragma once

#include <tgraph/io/folder_claim.hpp>
#include <tgraph/io/tensor_saver.hpp>
#include <tgraph/lm/folder.hpp>

namespace tgraph::lm {

struct SaveOptions {
  /// Replaces a model that the folder holds, and removes those of its files that the new one lacks.
  bool overwrite = false;
  /// The run goes on from the config's folder, and so may save there again.
  bool resumes = false;
  /// For a `save` to a path: the whole model, even if only adapters have changed.
  bool merges = false;
  /// With the `Options::weights` of quantized weights, saves them as they are. Only tgraph reads such a
  /// folder.
  DType weights = DType::f32;
  /// An adapter is never cut into shards.
  StorageOptions storage = {};
  /// Hears when saves have to go elsewhere.
  std::function<void(const std::string&)> notify = {};
};

class Destination {
 public:
  /// Thrown for a folder that holds a model's files, unless the options allow that.
  struct Occupied : Error {
    using Error::Error;
  };

  /// For a whole model, or for adapters. It fails now if a save could not be written later, or if another run
  /// has the folder.
  Destination(std::filesystem::path folder, const Config& config, bool is_for_adapters,
              SaveOptions options = {})
      : folder_(std::move(folder)), options_(std::move(options)), is_for_adapters_(is_for_adapters) {
    if (folder_.empty()) detail::fail("cannot save to a folder with an empty name.");
    try {
      claim_->take(folder_);
      detail::FolderSwitch(folder_).settle();
      stem_ = std::filesystem::canonical(folder_).string();
      known_ = versions();
      if (is_for_adapters ? has_model(folder_) : has_adapter(folder_))
        detail::fail("it holds ", is_for_adapters ? "a whole model" : "an adapter",
                     ". Choose another folder.");
      if (!options_.overwrite && !(options_.resumes && std::filesystem::equivalent(config.folder, folder_)))
        refuse_strangers();
      list_companions(config);
      // Permission bits do not tell of read-only mounts or a full disk; a write that is never committed does.
      detail::StagedFiles probe;
      probe.write(folder_ / weights_name(), [](detail::File& file) { file.write("probe"); });
      for (const std::filesystem::path& file : model_files(folder_)) probe.remove(file);
    } catch (const Occupied&) {
      throw;
    } catch (const std::runtime_error& error) {
      detail::fail("cannot save to ", folder_.string(), ": ", error.what());
    }
  }

  /// Where saves go now.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Whether a save would replace weights.
  [[nodiscard]] bool holds_weights() const {
    return has_model(folder_) || has_adapter(folder_) || has_file(folder_, files::checkpoint);
  }

  /// Saves go to a new folder from now on, beside the first and named after it.
  void move_aside(const std::string& suffix) {
    std::string name = stem_ + suffix;
    for (int number = 2; detail::is_there(name); ++number) name = detail::text(stem_, suffix, "-", number);
    claim_ = std::make_unique<detail::FolderClaim>();
    folder_ = name;
    known_.clear();
    claim_->take(folder_);
  }

  /// Fails if the last save had to go elsewhere, since whatever comes next would read the wrong model.
  void check_is_as_asked() const {
    if (!displacement_.empty())
      detail::fail(displacement_, " The new weights are in ", folder_.string(), ".");
  }

  // For the library:

  [[nodiscard]] bool is_for_adapters() const { return is_for_adapters_; }
  [[nodiscard]] const char* weights_name() const {
    return is_for_adapters_         ? files::adapter_weights
           : format() != DType::f32 ? files::quantized
                                    : files::weights;
  }
  [[nodiscard]] DType format() const { return is_for_adapters_ ? DType::f32 : options_.weights; }
  [[nodiscard]] StorageOptions storage() const {
    return {options_.storage.dtype, is_for_adapters_ ? 0 : options_.storage.shard_bytes};
  }

  void set_adapter_config(nlohmann::json settings) {
    settings["base_model_name_or_path"] = base_;
    companions_[files::adapter_config] =
        settings.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  }

  /// `weights(folder)` stages those, and returns the names of all that the caller writes. It may change
  /// `folder`.
  void stage(detail::StagedFiles& staged,
             const std::function<std::set<std::string>(const std::filesystem::path&)>& weights) {
    staged_.reset();
    const Versions found = secure();
    std::erase_if(outdated_, [&](const std::string& name) { return !is_known(found, name); });
    try {
      const std::set<std::string> written = weights(folder_);
      for (const auto& companion : companions_) {
        if (!found.contains(companion.first) || outdated_.contains(companion.first))
          staged.write(folder_ / companion.first, [&](detail::File& file) { file.write(companion.second); });
      }
      for (const std::string& name : outdated_) {
        if (!companions_.contains(name) && !written.contains(name)) staged.remove(folder_ / name);
      }
      staged_ = found;
    } catch (const std::runtime_error&) {
      if (is_still(found)) throw;  // otherwise the change may be the cause, and `commit` asks for another try
    }
  }

  /// Returns false if the folder has changed since `stage` began. Then the save has to start again.
  [[nodiscard]] bool commit(detail::StagedFiles& staged) {
    if (!staged_ || !is_still(*staged_)) return false;
    try {
      staged.commit();
    } catch (const std::runtime_error&) {
      if (claim_->holds()) throw;
      return false;
    }
    outdated_.clear();
    known_ = versions();
    if (!claim_->holds()) known_.clear();  // those may be of a folder that has just taken the name
    return true;
  }

 private:
  /// The inode, size and time of writing of each of a model's files that is there, by name.
  using Versions =
      std::map<std::string, std::tuple<std::uint64_t, std::int64_t, std::filesystem::file_time_type>>;

  /// Of the names that `model_files` gives, whether it is neither a config nor a tokenizer's.
  static bool is_of_weights(const std::string& name) {
    return name.ends_with(".safetensors") || name.ends_with(".index.json") ||
           std::ranges::count(files::other_formats, name) > 0;
  }

  [[nodiscard]] Versions versions() const {
    Versions found;
    for (const std::filesystem::path& file : model_files(folder_)) {
      struct stat status = {};
      std::error_code ignored;
      if (detail::is_there(file) && ::lstat(file.c_str(), &status) == 0)
        found[file.filename().string()] = {status.st_ino, status.st_size,
                                           std::filesystem::last_write_time(file, ignored)};
    }
    return found;
  }

  [[nodiscard]] bool is_known(const Versions& found, const std::string& name) const {
    return found.contains(name) && known_.contains(name) && found.at(name) == known_.at(name);
  }
  [[nodiscard]] bool is_still(const Versions& found) const { return claim_->holds() && versions() == found; }

  void refuse_strangers() const {
    for (const std::filesystem::path& file : model_files(folder_)) {
      if (detail::is_there(file))
        throw Occupied(detail::text("cannot save to ", folder_.string(), ": it holds ",
                                    file.filename().string(), ", which this run did not make."));
    }
  }

  [[nodiscard]] std::string config_to_save(const Config& config) const {
    auto json = nlohmann::json::parse(config.json);
    std::string name = config.is_gpt2() ? "GPT2LMHeadModel" : config.type + "ForCausalLM";
    name[0] = static_cast<char>(name[0] & ~0x20);  // a capital
    json["model_type"] = config.type;
    json["architectures"] = {name};
    const DType dtype = options_.storage.dtype;
    json["dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
    if (!is_for_adapters_) json.erase(detail::quantized_key);
    if (format() != DType::f32) json[detail::quantized_key] = detail::name_of(format());
    if (json.contains("torch_dtype")) json["torch_dtype"] = json["dtype"];
    return json.dump(2) + "\n";
  }

  void list_companions(const Config& config) {
    const auto copy = [&](std::string_view name) {
      if (has_file(config.folder, name))
        companions_[std::string(name)] = read_file(config.folder / name, detail::most_table_bytes);
    };
    std::ranges::for_each(detail::tokenizing::all_files, copy);
    copy(files::generation_config);
    if (!config.chat_template.empty()) companions_[files::chat_template] = config.chat_template;
    companions_[is_for_adapters_ ? files::base_config : files::config] = config_to_save(config);
    if (is_for_adapters_) {
      companions_[files::adapter_config];
      // Absolute, since transformers looks for it from wherever it is run.
      base_ = std::filesystem::weakly_canonical(std::filesystem::absolute(config.folder)).string();
      if (options_.resumes && has_file(config.folder, files::adapter_config))
        base_ =
            JsonFile(config.folder / files::adapter_config).root().value("base_model_name_or_path", base_);
    }
    for (const auto& [name, version] : known_) {
      // In a folder of adapters from release 0.1.0, config.json becomes base_config.json.
      if (options_.overwrite || name == weights_name() || companions_.contains(name) ||
          (name == files::config && !known_.contains(files::base_config)))
        outdated_.insert(name);
    }
  }

  /// Before each save. Returns what the folder then holds.
  Versions secure() {
    try {
      // In the run's own folder, a new config or tokenizer is an edit. In another, it is another model's.
      const bool is_same_folder = claim_->holds();
      if (!is_same_folder) claim_->take(folder_);
      Versions found = versions();
      for (const auto& [name, version] : found) {
        if (!is_known(found, name) && (!is_same_folder || is_of_weights(name)))
          detail::fail("it now holds a ", name, " that this run did not write.");
      }
      return found;
    } catch (const std::runtime_error& error) {
      displacement_ = detail::text("cannot save to ", folder_.string(), ": ", error.what());
    }
    try {
      move_aside("-rescued");
    } catch (const std::runtime_error& error) {
      detail::fail(displacement_, " Nor beside it: ", error.what());
    }
    if (options_.notify) options_.notify(displacement_ + " Saves go to " + folder_.string() + " instead.");
    return {};
  }

  std::filesystem::path folder_;
  SaveOptions options_;
  bool is_for_adapters_;
  std::string stem_;     // of the names of the folders beside it
  nlohmann::json base_;  // the model that adapters are for
  std::unique_ptr<detail::FolderClaim> claim_ = std::make_unique<detail::FolderClaim>();
  // What belongs beside the weights, by name. A save writes those that are missing.
  std::map<std::string, std::string> companions_;
  // What the first save replaces or removes, unless it has been written meanwhile.
  std::set<std::string> outdated_;
  Versions known_;                  // as the run found them, or as its last save left them
  std::optional<Versions> staged_;  // as `stage` found them, if it came to its end
  std::string displacement_;        // why saves go elsewhere
};

}  // namespace tgraph::lm
