// Replaces several files together. All are written to temporaries and flushed before any is renamed,
// so a save that fails leaves the old files whole and no temporaries.
#pragma once

#include <filesystem>
#include <random>
#include <system_error>
#include <tgraph/io/file.hpp>
#include <utility>
#include <vector>

namespace tgraph::detail {

class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles() {
    std::error_code ignored;
    for (const Staged& file : files_) std::filesystem::remove(file.temporary, ignored);
  }

  /// Calls `fill(File&)` to write what `commit` will put at `path`.
  template <class Fill>
  void write(const std::filesystem::path& path, const Fill& fill) {
    refuse_folder(path);
    // Beside its target, because a rename is atomic only within one file system.
    const auto temporary = path.parent_path() / text(".tgraph-", std::hex, random_(), random_(), ".tmp");
    File file = File::create(temporary, path);
    files_.push_back({temporary, path});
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
  }

 private:
  struct Staged {
    std::filesystem::path temporary;
    std::filesystem::path target;
  };

  // A folder in the way would stop `commit` halfway, with some files new and some old.
  static void refuse_folder(const std::filesystem::path& path) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
      fail("cannot write ", path.string(), ": it is a folder.");
    }
  }

  std::random_device random_;
  std::vector<Staged> files_;
  std::vector<std::filesystem::path> removals_;
};

}  // namespace tgraph::detail
