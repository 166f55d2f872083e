// How much memory a process may count on.
#pragma once

#include <filesystem>
#include <string>
#include <tgraph/comm/communicator.hpp>

#include "base.hpp"

namespace gpt {

struct MemoryLimit {
  Index bytes = 0;
  /// The folder of the control group that sets it; empty if it is the machine's.
  std::string group;
};

/// The least limit of the process's control groups, or else nine tenths of `physical`: the rest is the
/// system's. `root` has /proc and /sys.
MemoryLimit memory_limit(Index physical, const std::filesystem::path& root = "/");

/// That of this machine, divided among the `processes` that share it, and the least over them all. It does
/// not depend on what is free. Collective, unless `processes` is null.
Index memory_of_process(tg::Communicator* processes);

}  // namespace gpt
