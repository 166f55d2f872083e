// What plans assume of the machines that run them.
#pragma once

namespace tgraph {

/// Every rank must give the same description. Only the choice of a plan depends on it, and no result.
struct Machines {
  struct Link {
    /// In bytes a second, that each rank can send while all do.
    double bandwidth = 0;
    /// In seconds.
    double latency = 0;
  };

  /// Ranks with adjacent numbers share a node. 0 puts all on one.
  int ranks_per_node = 0;
  /// Of a rank, unless the options say. A search counts their scratch.
  int threads = 1;
  /// Of one rank's matrix products, a second. A multiplication and its addition are two.
  double flops = 150e9;
  /// In bytes a second, that one rank's other kernels read and write.
  double memory_bandwidth = 15e9;
  Link within_node = {4e9, 1e-5};
  Link between_nodes = {1e9, 5e-5};
};

}  // namespace tgraph
