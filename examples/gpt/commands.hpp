// The commands.
#pragma once

#include <tgraph/comm/communicator.hpp>

#include "flags.hpp"

namespace gpt {

/// `processes` is null unless mpirun started the program. Then the ranks of --mesh are threads.
void run_command(Flags flags, tgraph::Communicator* processes);

}  // namespace gpt
