// Where the time of a program's runs went.
#pragma once

#include <string>
#include <vector>

namespace tgraph {

struct Profile {
  struct Kernel {
    std::string op;      // `contract`; for the node that stands for a chain, `sub+exp+sum`
    std::string result;  // `f32[batch/dp, hidden]`
    std::string source;  // `model.hpp:37`, if it is known
  };

  /// One call of a kernel, a collective or an update.
  struct Event {
    int node = 0;  // of the program's `text()`
    int rank = 0;
    int lane = 0;      // 0 if the rank's threads share the call, and from 1 on for one of them in a tile loop
    double start = 0;  // in seconds from `start_profile`
    double seconds = 0;
  };

  /// By node.
  std::vector<Kernel> kernels;
  /// Of all ranks. A lane records its first 2^20.
  std::vector<Event> events;
  /// The slowest kernels, for people to read. Its wording may change.
  std::string summary;
};

}  // namespace tgraph
