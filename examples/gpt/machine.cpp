// Reads the limits of Linux's control groups, of both versions.
#include "machine.hpp"

#include <unistd.h>

#include <array>
#include <fstream>
#include <map>

namespace gpt {

MemoryLimit memory_limit(Index physical, const std::filesystem::path& root) {
  MemoryLimit least{physical - physical / 10, ""};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, kinds, place; std::getline(groups, number, ':') &&
                                         std::getline(groups, kinds, ':') && std::getline(groups, place);) {
    if (!kinds.empty() && ("," + kinds + ",").find(",memory,") == std::string::npos) continue;
    // In a container, the groups above its own may be missing.
    for (std::filesystem::path path = std::filesystem::path(place).relative_path();;
         path = path.parent_path()) {
      const std::filesystem::path folder = root / "sys/fs/cgroup" / kinds / path;
      Index bytes = 0;
      if (std::ifstream(folder / (kinds.empty() ? "memory.max" : "memory.limit_in_bytes")) >> bytes &&
          bytes > 0 && bytes < least.bytes)
        least = {bytes, folder.string()};
      if (path.empty()) break;
    }
  }
  return least;
}

Index memory_of_process(tg::Communicator* processes) {
  const MemoryLimit own = memory_limit(Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE));
  if (processes == nullptr) return own.bytes;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const auto place = static_cast<i64>(std::hash<std::string>{}(host.data() + own.group));
  std::map<i64, Index> sharers;
  Index least = own.bytes;
  for (int rank = 0; rank < processes->size(); ++rank) {
    std::vector<i64> theirs = {place, own.bytes};
    processes->broadcast(theirs, rank);
    least = std::min(least, theirs[1] / ++sharers[theirs[0]]);
  }
  return least;
}

}  // namespace gpt
