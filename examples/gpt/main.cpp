// Starts a command, alone or as one of mpirun's processes, and turns a failure into one message.
#include <fcntl.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "commands.hpp"
#include "interrupt.hpp"

#ifdef TGRAPH_WITH_MPI
#include <tgraph/comm/mpi.hpp>
#endif

namespace {

/// The failure's message, if there is one.
std::optional<std::string> attempt(int argc, char** argv, tgraph::Communicator* processes, gpt::Gpu& gpu) {
  try {
    const bool speaks = processes == nullptr || processes->rank() == 0;
    if (const auto flags = gpt::parse_flags(argc, argv, speaks, processes == nullptr ? 1 : processes->size()))
      gpt::run_command(*flags, processes, gpu);
    return std::nullopt;
  } catch (const std::bad_alloc&) {
    return "out of memory.";
  } catch (const std::exception& error) {
    return error.what();
  }
}

int complain(const std::string& message) {
  std::cerr << "gpt: " + message + "\n";
  return EXIT_FAILURE;
}

/// Starting MPI in a lone process takes a noticeable time, so it is left alone unless a launcher asks.
bool launched_by_mpi() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr ||
         std::getenv("PMIX_RANK") != nullptr;
}

#ifdef TGRAPH_WITH_MPI

// Most mistakes stop all ranks alike, and then the first alone reports. A rank that fails by itself cannot
// tell the others, which may be in a collective, so after a short wait it ends the job.
int run_under_mpi(int argc, char** argv) {
  using namespace std::chrono_literals;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  int status = EXIT_SUCCESS;
  {
    tgraph::MpiCommunicator world(MPI_COMM_WORLD);
    // It outlives the agreement. To close NCCL waits for the other ranks, and makes them fail with a cause
    // that hides this one's.
    gpt::Gpu gpu;
    const auto failure = attempt(argc, argv, &world, gpu);
    int first_failed = failure ? world.rank() : world.size();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, &first_failed, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
    const auto deadline = std::chrono::steady_clock::now() + 3s;
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;
         std::this_thread::sleep_for(1ms)) {
      if (failure && std::chrono::steady_clock::now() > deadline) {
        MPI_Abort(MPI_COMM_WORLD, complain(*failure));
      }
    }
    status = first_failed == world.rank() ? complain(*failure) : gpt::status_after_signal();
  }
  MPI_Finalize();
  return status;
}

#else

int run_under_mpi(int /*argc*/, char** /*argv*/) {
  return complain("this build has no MPI. Install it and build again, or use --mesh without mpirun.");
}

#endif

}  // namespace

int main(int argc, char** argv) {
#ifdef SIGXFSZ
  // A limit on file size then fails the write, as a full disk does, and a save clears up after itself.
  std::signal(SIGXFSZ, SIG_IGN);
#endif
  // A file that is opened later must not take the number of a standard stream that was closed.
  for (int stream = 0; stream < 3; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  if (launched_by_mpi()) return run_under_mpi(argc, argv);
  gpt::Gpu gpu;
  const auto failure = attempt(argc, argv, nullptr, gpu);
  return failure ? complain(*failure) : gpt::status_after_signal();
}
