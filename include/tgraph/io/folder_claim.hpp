// A folder that one process has to itself, to save in.
#pragma once

#include <tgraph/io/staged_files.hpp>

namespace tgraph::detail {

/// Makes the folder and locks it. In the end it removes the lock, and the folders that stayed empty.
class FolderClaim {
 public:
  FolderClaim() = default;
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim() {
    std::error_code ignored;
    if (holds()) std::filesystem::remove(lock_path_, ignored);
    lock_.reset();
    // Not std::filesystem::remove, which would also take a file or a link that now has the name.
    for (const std::filesystem::path& folder : made_) ::rmdir(folder.c_str());
  }

  void take(const std::filesystem::path& folder) {
    std::filesystem::path existing = std::filesystem::absolute(folder);
    for (; !is_there(existing); existing = existing.parent_path()) made_.push_back(existing);
    if (!std::filesystem::is_directory(existing)) fail(existing.string(), " is not a folder.");
    create_folder(folder);
    lock_path_ = folder / ".tgraph-lock";
    // Its last owner removes it before letting go, so one that was opened just before that locks nothing.
    while (!holds()) {
      lock_.reset();
      File lock = File::open_lock(lock_path_);
      if (lock.is_locked_by_another()) fail("another run is saving there.");
      lock_ = std::move(lock);
    }
  }

  /// Not if the folder has been moved away.
  [[nodiscard]] bool holds() const { return lock_ && lock_->is_at(lock_path_); }

 private:
  std::vector<std::filesystem::path> made_;  // the deepest first
  std::filesystem::path lock_path_;
  std::optional<File> lock_;
};

}  // namespace tgraph::detail
