// Staged files change a folder all together or not at all.
#include <tgraph/io/staged_files.hpp>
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

  SECTION("committed") {
    save();
    CHECK(folder.contents() == std::map<std::string, std::string>{{"a", "new"}, {"b", "rather long"}});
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
