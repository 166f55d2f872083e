// Compiles the source of a fused kernel for the simulated GPU, with the compiler that built the tests.
#pragma once

#include <string>
#include <tgraph/core/dtype.hpp>

namespace support {

struct HostKernel {
  void (*run)(tgraph::Index blocks, const tgraph::i64* words) = nullptr;
  /// Few, so that a block of a small test takes several rows in turn.
  tgraph::Index resident = 5;
};

/// Each source is compiled once.
const HostKernel& host_kernel(const std::string& source);

}  // namespace support
