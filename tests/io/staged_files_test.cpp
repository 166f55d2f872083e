// Staged files change a folder all together or not at all.
#include <sys/wait.h>

#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/staged_files.hpp>

#include "support/file_system.hpp"
#include "support/files.hpp"

using namespace tgraph;
using namespace tgraph::test;

namespace {

TEST_CASE("staged files: only a commit changes the folder", "[io]") {
  const ScratchFolder folder;
  folder.write("a", "old");
  folder.write("stale", "old");
  const auto before = folder.contents();
  const auto stage = [&](detail::StagedFiles& files) {
    files.write(folder / "a", [](detail::File& file) { file.write("new"); });
    files.remove(folder / "stale");
    files.remove(folder / "absent");
    files.write(folder / "b", [](detail::File& file) { file.write("rather long"); });
  };
  const auto save = [&] {
    detail::StagedFiles files;
    stage(files);
    files.commit();
  };

  const std::map<std::string, std::string> after = {{"a", "new"}, {"b", "rather long"}};
  const auto entries = [&] { return std::distance(std::filesystem::directory_iterator(folder.path()), {}); };

  SECTION("committed") {
    std::filesystem::permissions(folder / "a", std::filesystem::perms(0640));
    save();
    CHECK(folder.contents() == after);
    CHECK(entries() == 2);
    CHECK(std::filesystem::symlink_status(folder / "a").permissions() == std::filesystem::perms(0640));
  }
  SECTION("on a file system that cannot flush, or has no links") {
    const std::string call = GENERATE("fsync", "link", "symlink");
    const FileSystemFaults faults([&](const char* name) {
      return name != call ? 0 : call == "fsync" ? EINVAL : EPERM;
    });
    save();
    CHECK(folder.contents() == after);
    CHECK(entries() == 2);
  }
  SECTION("killed, or failing, at each call") {
    const bool is_killed = GENERATE(true, false);
    int olds = 0, news = 0;
    for (int fatal = 0, status = 1; status != 0; ++fatal) {
      std::filesystem::remove(folder / "b");
      std::filesystem::remove(folder / "a");
      folder.write("a", "old");
      folder.write("stale", "old");
      if (fork() == 0) {
        const FileSystemFaults faults([&, calls = 0](const char*) mutable {
          if (calls == fatal && is_killed) _exit(1);
          return calls++ == fatal ? ENOSPC : 0;
        });
        _exit(error_of(save).empty() ? 0 : 1);
      }
      wait(&status);
      REQUIRE(WIFEXITED(status));
      auto seen = folder.contents();
      std::erase_if(seen, [](const auto& file) { return file.first.ends_with(".tmp"); });
      REQUIRE((seen == before || seen == after));
      ++(seen == before ? olds : news);
      detail::FolderSwitch(folder.path()).settle();
      for (const auto& [name, content] : seen) REQUIRE(folder.contents().at(name) == content);
      for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
        REQUIRE_FALSE(entry.is_symlink());
    }
    CHECK((olds > 5 && news > 1));
    CHECK(entries() == 2);
  }
  SECTION("abandoned") {
    {
      detail::StagedFiles files;
      stage(files);
    }
    CHECK(folder.contents() == before);
  }
  SECTION("the disk fills during the second file") {
    CHECK_THAT(error_on_full_disk(5, save), Catch::Matchers::ContainsSubstring((folder / "b").string()));
    CHECK(folder.contents() == before);
  }
  SECTION("a folder is in the way of the second file") {
    std::filesystem::create_directory(folder / "b");
    CHECK_ERROR(save(), "it is a folder");
    CHECK(folder.contents() == before);
  }
}

}  // namespace
