// The commands.
#pragma once

#include <tgraph/comm/communicator.hpp>

#include "flags.hpp"
#include "gpu.hpp"

namespace gpt {

/// `processes` is null unless mpirun started the program. Then the ranks of --mesh are threads. `gpu` gets
/// the one that the command opens, so that the caller decides when to let go of it.
void run_command(Flags flags, tgraph::Communicator* processes, Gpu& gpu);

void measure(const Flags& flags, tgraph::Communicator* processes);

}  // namespace gpt
