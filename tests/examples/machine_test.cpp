// The memory that gpt counts on, and ids that outgrow it.
#include <gpt/id_list.hpp>
#include <gpt/machine.hpp>
#include <numeric>
#include "support/files.hpp"

namespace {

TEST_CASE("machine: the least limit of the control groups counts, in both versions", "[gpt]") {
  const tgraph::test::ScratchFolder root;
  const auto write = [&](const std::string& name, const std::string& content) {
    std::filesystem::create_directories((root / name).parent_path());
    root.write(name, content);
  };
  CHECK(gpt::memory_limit(1000, root.path()).bytes == 900);
  write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/gone\n0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write("sys/fs/cgroup/other/memory.max", "1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(gpt::memory_limit(1000, root.path()).bytes == 900);
  write("sys/fs/cgroup/jobs/memory.max", "700\n");
  CHECK(gpt::memory_limit(1000, root.path()).bytes == 700);
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "600\n");
  CHECK(gpt::memory_limit(1000, root.path()).bytes == 600);
}

TEST_CASE("ids read the same from the file, from memory and across both", "[gpt]") {
  std::vector<gpt::i64> all(600'000);
  std::iota(all.begin(), all.end(), -100);
  gpt::IdList ids;
  ids.append(all);
  CHECK(ids.size() == 600'000);
  for (const gpt::Index first : {0, 262'000, 524'000, 599'000})
    CHECK((ids.read(first, 1000) == std::vector(all.begin() + first, all.begin() + first + 1000)));
}

}  // namespace
