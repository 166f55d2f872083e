// Parses the command line and runs the command.
#include <fcntl.h>

#include <common/launch.hpp>

#include "commands.hpp"
#include "interrupt.hpp"

int main(int argc, char** argv) {
  // A file that is opened later must not take the number of a standard stream that was closed.
  for (int stream = 0; stream < 3; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  // It outlives the ranks' agreement. To close NCCL waits for the other ranks, and makes them fail with a
  // cause that hides this one's.
  auto gpu = std::make_unique<gpt::Gpu>();
  const auto work = [&](tgraph::Communicator* processes) {
    const bool speaks = processes == nullptr || processes->rank() == 0;
    const auto flags = gpt::parse_flags(argc, argv, speaks, processes == nullptr ? 1 : processes->size());
    if (!flags) return;
    flags->command == "measure" ? gpt::measure(*flags, processes) : gpt::run_command(*flags, processes, *gpu);
  };
  const auto finish = [&] {
    gpu.reset();
    return gpt::status_after_signal();
  };
  return common::Launch{"gpt", work, finish}.run(argc, argv);
}
