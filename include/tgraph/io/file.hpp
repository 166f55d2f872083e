// An open POSIX file whose every failure is an Error that names the file and the system's reason.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <utility>

namespace tgraph::detail {

class File {
 public:
  /// Opens the regular file at `path` for reading.
  static File open(const std::filesystem::path& path) {
    // Without O_NONBLOCK a named pipe would hang here instead of being refused below.
    File file(path, path, "read", O_RDONLY | O_NONBLOCK);
    if (!S_ISREG(file.status().st_mode)) file.refuse("it is not a regular file");
    return file;
  }

  /// Reads the caller's bytes as if they were a file.
  static File over(std::span<const std::byte> bytes) { return File(bytes); }

  /// Creates `path`, which must not exist, to stand in for `name`. Errors speak of that, and if it exists,
  /// this gets its permissions.
  static File create(const std::filesystem::path& path, const std::filesystem::path& name) {
    struct stat old{};
    const bool replaces = ::stat(name.c_str(), &old) == 0;
    File file(path, name, "write", O_WRONLY | O_CREAT | O_EXCL, replaces ? old.st_mode & 0700 : 0666);
    if (!replaces) return file;
    // Only root may give a file away. Rights of a group must not pass to another group.
    const bool has_group = ::fchown(file.descriptor_, old.st_uid, old.st_gid) == 0 ||
                           ::fchown(file.descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
    ::fchmod(file.descriptor_, old.st_mode & (has_group ? 0777 : 0707));  // some file systems have no modes
    return file;
  }

  /// Opens a file that another rank has created as `name`, to write a part of it.
  static File join(const std::filesystem::path& path, const std::filesystem::path& name) {
    return {path, name, "write", O_WRONLY};
  }

  /// To lock it. It is made if need be.
  static File open_lock(const std::filesystem::path& path) { return {path, path, "write", O_RDWR | O_CREAT}; }

  /// To lock it.
  static File open_folder(const std::filesystem::path& path) {
    return {path.empty() ? "." : path, path, "write in", O_RDONLY | O_DIRECTORY};
  }

  /// Flushes a folder's entries to disk.
  static void sync_folder(const std::filesystem::path& path) { open_folder(path).finish(); }

  File(File&& other) noexcept
      : name_(std::move(other.name_)),
        verb_(other.verb_),
        descriptor_(std::exchange(other.descriptor_, -1)),
        bytes_(other.bytes_) {}
  File& operator=(File&& other) noexcept {
    std::swap(name_, other.name_);
    std::swap(verb_, other.verb_);
    std::swap(descriptor_, other.descriptor_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] Index size() const { return bytes_ ? std::ssize(*bytes_) : status().st_size; }

  /// Fills `out` from `offset`. It moves no file position, so threads may share the file.
  void read(Index offset, std::span<std::byte> out) const {
    if (bytes_) {
      if (offset + std::ssize(out) > size()) refuse("it is truncated");
      return void(std::copy_n(bytes_->begin() + offset, out.size(), out.begin()));
    }
    while (!out.empty()) {
      const auto count = ::pread(descriptor_, out.data(), std::min(out.size(), max_transfer), offset);
      if (count < 0 && errno == EINTR) continue;
      check(count >= 0);
      if (count == 0) refuse("it was truncated while open");
      offset += count;
      out = out.subspan(static_cast<std::size_t>(count));
    }
  }

  /// All of it. A write to that memory leaves the file alone.
  [[nodiscard]] std::shared_ptr<void> map() const {
    const auto bytes = static_cast<std::size_t>(size());
    void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor_, 0);
    check(start != MAP_FAILED);
    return {start, [bytes](void* mapped) { ::munmap(mapped, bytes); }};
  }

  /// To where the next write goes.
  void seek(Index offset) { check(::lseek(descriptor_, offset, SEEK_SET) >= 0); }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto count = ::write(descriptor_, bytes.data(), std::min(bytes.size(), max_transfer));
      if (count < 0 && errno == EINTR) continue;
      check(count >= 0);
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
  }
  void write(std::string_view characters) { write(std::as_bytes(std::span(characters))); }

  /// An advisory lock, held until the file closes. Some file systems have none.
  [[nodiscard]] bool try_lock_alone() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }
  /// Takes it, unless someone else has it.
  [[nodiscard]] bool is_locked_by_another() const { return !try_lock_alone() && errno == EWOULDBLOCK; }
  /// Whether `path` still names it.
  [[nodiscard]] bool is_at(const std::filesystem::path& path) const {
    struct stat own{}, named{};
    return ::fstat(descriptor_, &own) == 0 && ::stat(path.c_str(), &named) == 0 &&
           own.st_dev == named.st_dev && own.st_ino == named.st_ino;
  }
  void lock_shared() const {
    while (::flock(descriptor_, LOCK_SH) != 0 && errno == EINTR) {
    }
  }

  /// Flushes to disk and closes. Some file systems report a full disk only now, and some have no way to
  /// flush.
  void finish() {
    check(::fsync(descriptor_) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS);
    check(::close(std::exchange(descriptor_, -1)) == 0);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail("cannot ", verb_, " ", name_.string(), ": ", cause..., ".");
  }

 private:
  // macOS refuses transfers of 2 GiB and more.
  static constexpr std::size_t max_transfer = std::size_t{1} << 30;

  File(const std::filesystem::path& path, std::filesystem::path name, const char* verb, int flags,
       mode_t mode = 0666)
      : name_(std::move(name)), verb_(verb), descriptor_(::open(path.c_str(), flags | O_CLOEXEC, mode)) {
    check(descriptor_ >= 0);
  }

  explicit File(std::span<const std::byte> bytes)
      : name_("the bytes in memory"), verb_("read"), descriptor_(-1), bytes_(bytes) {}

  void check(bool succeeded) const {
    if (!succeeded) refuse(std::generic_category().message(errno));
  }

  [[nodiscard]] struct stat status() const {
    struct stat result{};
    check(::fstat(descriptor_, &result) == 0);
    return result;
  }

  std::filesystem::path name_;
  const char* verb_;
  int descriptor_;
  std::optional<std::span<const std::byte>> bytes_;
};

}  // namespace tgraph::detail
