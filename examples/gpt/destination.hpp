// The folder of --save, which a command has to itself from before its work until it ends. If someone
// puts another model there all the same, that stays, and the saves go to a new folder beside it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tgraph/io/safetensors.hpp>
#include <tuple>
#include <vector>

#include "config.hpp"
#include "flags.hpp"

namespace gpt {

class Destination {
 public:
  /// Fails now if a save could not be written later, if another command has the folder, or if it holds files
  /// of a model that is not this run's and --overwrite is not given.
  Destination(const Flags& flags, const Config& config);

  /// Where saves go now.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Whether a save would replace weights.
  [[nodiscard]] bool holds_weights() const;

  /// Saves go to a new folder from now on, beside that of --save and named after it.
  void move_aside(const std::string& suffix);

  /// All but the checkpoint. It may change `folder`.
  void stage(tgraph::detail::StagedFiles& files, const tgraph::SafetensorsWriter& weights);
  /// Returns false if the folder has changed since `stage` began. Then the save has to start again.
  [[nodiscard]] bool commit(tgraph::detail::StagedFiles& files);

  /// Fails if the last save had to go elsewhere, since what follows the command would read the wrong model.
  void check_is_as_asked() const;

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

  /// The inode, size and time of writing of each of a model's files that is there, by name.
  using Versions =
      std::map<std::string, std::tuple<std::uint64_t, std::int64_t, std::filesystem::file_time_type>>;

  [[nodiscard]] Versions versions() const;
  [[nodiscard]] bool is_known(const Versions& found, const std::string& name) const;
  [[nodiscard]] bool is_still(const Versions& found) const { return claim_->holds() && versions() == found; }
  void refuse_strangers() const;
  void list_companions(const Flags& flags, const Config& config);
  /// Before each save. Returns what the folder then holds.
  Versions secure();

  std::filesystem::path folder_;
  std::string stem_;  // of the names of the folders beside it
  const char* weights_name_;
  std::unique_ptr<Claim> claim_ = std::make_unique<Claim>();
  // What belongs beside the weights, by name. A save writes those that are missing.
  std::map<std::string, std::string> companions_;
  // What the first save replaces or removes, unless it has been written meanwhile.
  std::set<std::string> outdated_;
  Versions known_;                  // as the command found them, or as its last save left them
  std::optional<Versions> staged_;  // as `stage` found them, if it came to its end
  std::string displacement_;        // why saves go elsewhere
};

}  // namespace gpt
