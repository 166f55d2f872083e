// The command that describes the machines, for --machines.
#include <common/files.hpp>
#include <iostream>
#include <tgraph/io/machines.hpp>
#include <tgraph/io/measure.hpp>

#include "commands.hpp"

namespace gpt {

void measure(const Flags& flags, tg::Communicator* processes) {
  if (processes != nullptr && flags.ranks)
    fail("--ranks is for threads. Under mpirun, the ranks are its processes.");
  const auto work = [](tg::Communicator& ranks) {
    const tg::Machines machines = tg::measure_machines(ranks);
    if (ranks.rank() == 0) std::cout << tg::machines_json(machines);
  };
  processes != nullptr ? work(*processes) : tg::run_ranks(flags.ranks.value_or(1), work);
  common::flush_output();
}

}  // namespace gpt
