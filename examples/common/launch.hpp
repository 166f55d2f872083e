// Starts a program, alone or as one of mpirun's processes, and turns a failure into one message.
#pragma once

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <optional>
#include <tgraph/comm/communicator.hpp>
#include <thread>

#ifdef TGRAPH_WITH_MPI
#include <tgraph/comm/mpi.hpp>
#endif

namespace common {

struct Launch {
  const char* name = "";
  /// Gets mpirun's processes, or null.
  std::function<void(tgraph::Communicator*)> work;
  /// After the ranks have agreed on how it went. Returns the exit status for work that has not failed.
  std::function<int()> finish = [] { return EXIT_SUCCESS; };

  /// Returns the exit status.
  [[nodiscard]] int run(int argc, char** argv) const {
#ifdef SIGXFSZ
    // A limit on file size then fails the write, as a full disk does, and a save clears up after itself.
    std::signal(SIGXFSZ, SIG_IGN);
#endif
    // Starting MPI in a lone process takes a noticeable time, so it is left alone unless a launcher asks.
    for (const char* sign : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"}) {
      if (std::getenv(sign) != nullptr) return run_under_mpi(argc, argv);
    }
    return ended(attempt(nullptr));
  }

 private:
  /// The failure's message, if there is one.
  [[nodiscard]] std::optional<std::string> attempt(tgraph::Communicator* processes) const {
    try {
      work(processes);
      return std::nullopt;
    } catch (const std::bad_alloc&) {
      return "out of memory.";
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  [[nodiscard]] int complain(const std::string& message) const {
    std::cerr << name + (": " + message + "\n");
    return EXIT_FAILURE;
  }

  [[nodiscard]] int ended(const std::optional<std::string>& failure) const {
    if (!failure) return finish();
    const int status = complain(*failure);
    finish();
    return status;
  }

#ifdef TGRAPH_WITH_MPI
  // Most mistakes stop all ranks alike, and then the first alone reports. A rank that fails by itself cannot
  // tell the others, which may be in a collective, so after a short wait it ends the job.
  [[nodiscard]] int run_under_mpi(int argc, char** argv) const {
    using namespace std::chrono_literals;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    int status = EXIT_SUCCESS;
    {
      tgraph::MpiCommunicator world(MPI_COMM_WORLD);
      const auto failure = attempt(&world);
      int first_failed = failure ? world.rank() : world.size();
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(MPI_IN_PLACE, &first_failed, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
      const auto deadline = std::chrono::steady_clock::now() + 3s;
      for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;
           std::this_thread::sleep_for(1ms)) {
        if (failure && std::chrono::steady_clock::now() > deadline)
          MPI_Abort(MPI_COMM_WORLD, complain(*failure));
      }
      status = ended(first_failed == world.rank() ? failure : std::nullopt);
    }
    MPI_Finalize();
    return status;
  }
#else
  [[nodiscard]] int run_under_mpi(int /*argc*/, char** /*argv*/) const {
    return complain("this build has no MPI. Install it and build again, or use --mesh without mpirun.");
  }
#endif
};

}  // namespace common
