// Replaces files of one folder together. All are written to temporaries and flushed before any takes its
// place, so a save that fails leaves the old files whole and no temporaries. Those of a save that was killed
// go at the next.
#pragma once

#include <filesystem>
#include <optional>
#include <random>
#include <system_error>
#include <tgraph/io/folder_switch.hpp>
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
  File::sync_folder(parent);
}

class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles() {
    std::error_code ignored;
    for (const FileChange& change : changes_) std::filesystem::remove(change.temporary, ignored);
  }

  /// What `commit` will put at `path`. Call its `finish` first.
  File create(const std::filesystem::path& path) {
    refuse_folder(path);
    // Beside its target, because a rename is atomic only within one file system.
    const auto temporary = path.parent_path() / text(prefix, &std::hex, random_(), random_(), suffix);
    std::error_code ignored;
    if (std::filesystem::is_directory(path.parent_path() / ".", ignored)) enter(path.parent_path());
    File file = File::create(temporary, path);
    changes_.push_back({path, temporary});
    return file;
  }

  /// Where the file that was created last lies until then.
  [[nodiscard]] const std::filesystem::path& last_temporary() const { return changes_.back().temporary; }

  /// Calls `fill(File&)` to write it.
  template <class Fill>
  void write(const std::filesystem::path& path, const Fill& fill) {
    File file = create(path);
    fill(file);
    file.finish();
  }

  /// Has `commit` delete `path`, if it exists.
  void remove(const std::filesystem::path& path) {
    refuse_folder(path);
    if (std::filesystem::exists(std::filesystem::symlink_status(path))) changes_.push_back({path, {}});
  }

  /// Call it only if no `write` has thrown. With several files, no other process may commit to the folder
  /// meanwhile.
  void commit() {
    if (changes_.empty()) return;
    const std::filesystem::path folder = changes_.front().target.parent_path();
    try {
      if (changes_.size() == 1 || !FolderSwitch(folder).apply(changes_)) {
        for (const auto& [target, temporary] : changes_)
          temporary.empty() ? void(std::filesystem::remove(target))
                            : std::filesystem::rename(temporary, target);
        File::sync_folder(folder);
      }
    } catch (const std::filesystem::filesystem_error& error) {
      fail("cannot replace ", changes_.front().target.string(), ": ", error.code().message(), ".");
    }
    changes_.clear();
    folder_.reset();
  }

  static bool is_temporary(const std::filesystem::path& path) {
    const std::string name = path.filename().string();
    return name.starts_with(prefix) && name.ends_with(suffix);
  }

 private:
  static constexpr std::string_view prefix = ".tgraph-";
  static constexpr std::string_view suffix = ".tmp";

  // Every save shares a lock on its folder. Whoever gets it alone knows that any temporaries there are
  // orphans.
  void enter(const std::filesystem::path& path) {
    if (folder_) return;
    const File& folder = folder_.emplace(File::open_folder(path));
    if (folder.try_lock_alone()) {
      std::error_code ignored;
      for (const auto& entry : std::filesystem::directory_iterator(path / ".", ignored)) {
        if (is_temporary(entry.path())) std::filesystem::remove(entry.path(), ignored);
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
  std::optional<File> folder_;
  std::vector<FileChange> changes_;
};

}  // namespace tgraph::detail

namespace tgraph {

/// Replaces a file atomically: after a failure, what was there is whole.
inline void write_file(const std::filesystem::path& path, std::string_view content) {
  detail::StagedFiles files;
  files.write(path, [&](detail::File& file) { file.write(content); });
  files.commit();
}

}  // namespace tgraph
