// The folder of --save, which a command has to itself from before its work until it ends.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <tgraph/io/safetensors.hpp>
#include <vector>

#include "config.hpp"
#include "flags.hpp"

namespace gpt {

class Destination {
 public:
  /// Fails now if a save could not be written later, if another command has the folder, or if it holds files
  /// of a model that is not this run's and --overwrite is not given.
  Destination(const Flags& flags, const Config& config);

  /// Whether a save would replace weights.
  [[nodiscard]] bool holds_weights() const;

  /// A name for a new folder beside this one.
  [[nodiscard]] std::string unused_sibling(const std::string& suffix) const;

  /// All but the checkpoint.
  void stage(tgraph::detail::StagedFiles& files, const tgraph::SafetensorsWriter& weights);
  void commit(tgraph::detail::StagedFiles& files);

 private:
  /// Makes the folder and locks it. In the end it removes the lock, and the folders that stayed empty.
  class Claim {
   public:
    Claim() = default;
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    void take(const std::filesystem::path& folder);
    /// Not if the folder has been moved away.
    [[nodiscard]] bool holds() const { return lock_ && lock_->is_at(lock_path_); }

   private:
    std::vector<std::filesystem::path> made_;  // the deepest first
    std::filesystem::path lock_path_;
    std::optional<tgraph::detail::File> lock_;
  };

  void refuse_strangers() const;
  void list_companions(const Flags& flags, const Config& config);

  std::filesystem::path folder_;
  const char* weights_name_;
  Claim claim_;
  // What belongs beside the weights. A save writes those that are missing.
  std::map<std::filesystem::path, std::string> companions_;
  // What the first save replaces or removes, unless it has been written since this time.
  std::map<std::filesystem::path, std::filesystem::file_time_type> outdated_;
};

}  // namespace gpt
