// What a checkpoint's notes say of the run that saved it, so that --resume can go on with the same one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <tgraph/core/notes.hpp>

#include "flags.hpp"

namespace gpt {

/// Flags with their values, as a command line would have them.
using Settings = std::map<std::string, std::string>;

/// Those that make a run what it is. Outputs and the device are not among them.
Settings settings_of(const Flags& flags);

struct SavedRun {
  tgraph::Index step = 0;
  tgraph::Index batches = 0;  // drawn so far
  std::uint64_t seed = 0;
  int processes = 1;
  std::string data;  // a fingerprint
  Settings settings;

  /// `folder` is for errors.
  static SavedRun from_notes(const tgraph::Notes& notes, const std::filesystem::path& folder);
  static SavedRun in(const std::filesystem::path& folder);
  [[nodiscard]] tgraph::Notes notes() const;
};

/// Whether release 0.1.0 saved the folder's checkpoint. It stored no settings.
bool is_run_without_settings(const std::filesystem::path& folder);

/// What the other files of such a folder tell.
Settings implied_settings(const std::filesystem::path& folder);

}  // namespace gpt
