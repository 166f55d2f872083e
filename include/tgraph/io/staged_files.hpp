// Replaces several files together. All are written to temporaries and flushed before any is renamed,
// so a save that fails leaves the old files whole and no temporaries. Those of a save that was killed go at
// the next.
#pragma once

#include <filesystem>
#include <map>
#include <random>
#include <system_error>
#include <tgraph/io/file.hpp>
#include <utility>
#include <vector>

namespace tgraph::detail {

/// With its parents, and on disk when this returns.
inline void create_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::is_directory(folder, error)) return;
  if (folder.empty()) fail("cannot save to a folder with an empty name.");
  const std::filesystem::path parent = folder.parent_path();
  if (!parent.empty() && parent != folder) create_folder(parent);
  std::filesystem::create_directory(folder, error);
  if (error) fail("cannot save to ", folder.string(), ": ", error.message(), ".");
  File::open_folder(parent).finish();
}

class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles() {
    std::error_code ignored;
    for (const Staged& file : files_) std::filesystem::remove(file.temporary, ignored);
  }

  /// What `commit` will put at `path`. Call its `finish` first.
  File create(const std::filesystem::path& path) {
    refuse_folder(path);
    // Beside its target, because a rename is atomic only within one file system.
    const auto temporary = path.parent_path() / text(prefix, &std::hex, random_(), random_(), suffix);
    std::error_code ignored;
    if (std::filesystem::is_directory(path.parent_path() / ".", ignored)) enter(path.parent_path());
    File file = File::create(temporary, path);
    files_.push_back({temporary, path});
    return file;
  }

  /// Calls `fill(File&)` to write it.
  template <class Fill>
  void write(const std::filesystem::path& path, const Fill& fill) {
    File file = create(path);
    fill(file);
    file.finish();
  }

  /// Has `commit` delete `path`, if it exists.
  void remove(std::filesystem::path path) {
    refuse_folder(path);
    removals_.push_back(std::move(path));
  }

  /// Call it only if no `write` has thrown.
  void commit() {
    std::error_code error;
    for (const Staged& file : files_) {
      std::filesystem::rename(file.temporary, file.target, error);
      if (error) fail("cannot replace ", file.target.string(), ": ", error.message(), ".");
    }
    files_.clear();
    for (const auto& path : std::exchange(removals_, {})) {
      std::filesystem::remove(path, error);
      if (error) fail("cannot remove ", path.string(), ": ", error.message(), ".");
    }
    for (auto& [path, folder] : std::exchange(folders_, {})) folder.finish();
  }

 private:
  struct Staged {
    std::filesystem::path temporary;
    std::filesystem::path target;
  };

  static constexpr std::string_view prefix = ".tgraph-";
  static constexpr std::string_view suffix = ".tmp";

  // Every save shares a lock on its folder. Whoever gets it alone knows that any temporaries there are
  // orphans.
  void enter(const std::filesystem::path& path) {
    if (folders_.contains(path)) return;
    const File& folder = folders_.emplace(path, File::open_folder(path)).first->second;
    if (folder.try_lock_alone()) {
      std::error_code ignored;
      for (const auto& entry : std::filesystem::directory_iterator(path / ".", ignored)) {
        const std::string name = entry.path().filename().string();
        if (name.starts_with(prefix) && name.ends_with(suffix))
          std::filesystem::remove(entry.path(), ignored);
      }
    }
    folder.lock_shared();
  }

  // A folder in the way would stop `commit` halfway, with some files new and some old.
  static void refuse_folder(const std::filesystem::path& path) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
      fail("cannot write ", path.string(), ": it is a folder.");
    }
  }

  std::random_device random_;
  std::map<std::filesystem::path, File> folders_;
  std::vector<Staged> files_;
  std::vector<std::filesystem::path> removals_;
};

}  // namespace tgraph::detail
