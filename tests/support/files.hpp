// Scratch folders, a stand-in for a full disk, and a check on error messages, for tests that use files.
#pragma once

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "support/errors.hpp"

namespace tgraph::test {

/// A new folder, deleted with its contents at the end of the scope.
class ScratchFolder {
 public:
  ScratchFolder() { REQUIRE(std::filesystem::create_directory(path_)); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  void write(std::string_view name, std::string_view content) const {
    std::ofstream(path_ / name, std::ios::binary) << content;
  }

  /// Each file's name and bytes, hidden files included.
  [[nodiscard]] std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      if (!entry.is_regular_file()) continue;
      files[entry.path().filename().string()] = detail::text(std::ifstream(entry.path()).rdbuf());
    }
    return files;
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / detail::text("tgraph-test-", std::random_device()());
};

/// `error_of`, while no file may grow past `bytes`, which fails a write partway as a full disk does.
template <class Action>
std::string error_on_full_disk(rlim_t bytes, const Action& action) {
  struct Restore {
    rlimit limit{};
    void (*handler)(int) = std::signal(SIGXFSZ, SIG_IGN);
    ~Restore() {
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, handler);
    }
  } restore;
  getrlimit(RLIMIT_FSIZE, &restore.limit);
  const rlimit lowered{bytes, restore.limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &lowered);
  return error_of(action);
}

}  // namespace tgraph::test

#define CHECK_ERROR(expression, part)                                        \
  CHECK_THAT(tgraph::test::error_of([&] { static_cast<void>(expression); }), \
             Catch::Matchers::ContainsSubstring(part))
