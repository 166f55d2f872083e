// Changes several files of a folder in one instant, for every reader and whenever the process is killed.
//
// No system call renames two files. So each name first becomes a symbolic link to its own old content, by way
// of one link that they all share. Renaming that link switches them all, and then they become plain files
// again.
#pragma once

#include <filesystem>
#include <span>
#include <tgraph/io/file.hpp>
#include <tgraph/io/read_file.hpp>
#include <vector>

namespace tgraph::detail {

struct FileChange {
  std::filesystem::path target;
  std::filesystem::path temporary;  // with the new content, beside the target; empty to remove that
};

/// One process at a time may use it on a folder.
class FolderSwitch {
  using Path = std::filesystem::path;

 public:
  explicit FolderSwitch(const Path& folder) : folder_(folder / "."), work_(folder / switch_folder) {}

  /// Returns false, with nothing changed, if the file system has no links.
  [[nodiscard]] bool apply(std::span<const FileChange> changes) const {
    namespace fs = std::filesystem;
    settle();
    try {
      link_to_old(changes);
      for (const auto& [target, temporary] : changes) {
        if (!temporary.empty()) fs::rename(temporary, work_ / "new" / target.filename());
      }
      File::sync_folder(work_ / "new");
      put_link("new", work_ / "current");
    } catch (const fs::filesystem_error& error) {
      const bool has_links = fs::is_symlink(work_ / "current");
      settle();
      if (!has_links && lacks_links(error.code())) return false;
      throw;
    }
    File::sync_folder(work_);
    settle();
    return true;
  }

  /// Makes plain files of the links of a switch, finished or killed. What the names show does not change.
  void settle() const {
    namespace fs = std::filesystem;
    if (!fs::exists(work_)) return;
    for (const Path& name : std::vector<Path>(fs::directory_iterator(folder_), {})) {
      if (!fs::is_symlink(name) || fs::read_symlink(name) != through_current(name)) continue;
      const Path content = folder_ / through_current(name);
      fs::exists(fs::symlink_status(content)) ? fs::rename(content, name) : void(fs::remove(name));
    }
    File::sync_folder(folder_);
    fs::remove_all(work_);
  }

 private:
  static Path through_current(const Path& target) {
    return Path(switch_folder) / "current" / target.filename();
  }

  static bool lacks_links(std::error_code code) {
    return code == std::errc::operation_not_permitted || code == std::errc::operation_not_supported ||
           code == std::errc::function_not_supported || code == std::errc::cross_device_link ||
           code == std::errc::too_many_links;
  }

  void put_link(const Path& to, const Path& at) const {
    std::filesystem::create_symlink(to, work_ / "link");
    std::filesystem::rename(work_ / "link", at);
  }

  void link_to_old(std::span<const FileChange> changes) const {
    namespace fs = std::filesystem;
    for (const char* side : {"old", "new"}) fs::create_directories(work_ / side);
    for (const FileChange& change : changes) {
      const Path kept = work_ / "old" / change.target.filename();
      if (fs::is_symlink(change.target)) {
        fs::create_symlink(fs::absolute(folder_ / fs::read_symlink(change.target)), kept);
      } else if (fs::exists(change.target)) {
        fs::create_hard_link(change.target, kept);
      }
    }
    put_link("old", work_ / "current");
    for (const Path& made : {work_ / "old", work_, folder_}) File::sync_folder(made);
    for (const FileChange& change : changes) put_link(through_current(change.target), change.target);
    File::sync_folder(folder_);
  }

  Path folder_, work_;
};

}  // namespace tgraph::detail
