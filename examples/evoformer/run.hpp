// What the command line asks for, and the call that does it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tgraph/core/dtype.hpp>

namespace evoformer {

struct Flags {
  tgraph::Index residues = 128;
  tgraph::Index sequences = 128;
  tgraph::Index msa_width = 256;
  tgraph::Index pair_width = 128;
  tgraph::Index repeat = 1;
  std::uint64_t seed = 0;
  std::optional<std::string> budget, plan, log, save;
};

void run(const Flags& flags);

}  // namespace evoformer
