// MPI ranks: the common suite, and behaviour as a guest in an MPI program. Run it under mpirun; with 4 or
// 6 ranks it also covers the axes of a two-dimensional mesh.
#include <iostream>
#include <string>
#include <tgraph/comm/mpi.hpp>

#include "suite.hpp"

namespace {

using namespace tgraph;

std::string failures;

void expect(bool holds, const std::string& what) {
  if (!holds) failures += what + "\n";
}

template <class Action>
void expect_error(const char* words, const Action& action) {
  const std::string message = test::error_of(action);
  expect(message.find(words) != std::string::npos,
         detail::text("expected '", words, "', got '", message, "'"));
}

void check_world() {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MpiCommunicator world(MPI_COMM_WORLD);
  expect(world.rank() == rank && world.size() == size && world.ranks_in_process() == 1, "wrong rank or size");
  if (size > 2 && size % 2 == 0) {
    expect_error("not prepared", [&] { world.all_reduce({1, 2}, &rank, 1, DType::i32, Reduction::sum); });
  }
  failures += test::CommunicatorSuite::run(world);

  MPI_Errhandler handler;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  expect(handler == MPI_ERRORS_ARE_FATAL, "the caller's error handler was changed");
  MPI_Errhandler_free(&handler);
}

// The even ranks and the odd ones each work alone, after the caller has freed its own handles.
void check_halves(const Communicator& world) {
  const int side = world.rank() % 2;
  MPI_Comm half;
  MPI_Comm_split(MPI_COMM_WORLD, side, world.rank(), &half);
  MpiCommunicator part(half);
  if (world.size() > 1) {
    MPI_Comm bridge;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &bridge);
    expect_error("intercommunicator", [&] { MpiCommunicator refused(bridge); });
    MPI_Comm_free(&bridge);
  }
  MPI_Comm_free(&half);
  expect(part.rank() == world.rank() / 2, "wrong rank in a sub-communicator");
  failures += test::CommunicatorSuite::run(part);
}

}  // namespace

int main(int argc, char** argv) {
  expect_error("not initialized", [] { MpiCommunicator early(MPI_COMM_WORLD); });
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  expect_error("MPI_COMM_NULL", [] { MpiCommunicator null(MPI_COMM_NULL); });
  expect_error("MPI_Bcast failed", [] { detail::comm::check_mpi("MPI_Bcast", MPI_ERR_COUNT); });
  check_world();
  {
    MpiCommunicator survivor(MPI_COMM_WORLD);
    check_halves(survivor);
    if (survivor.size() % 2 == 0) survivor.prepare({1, 2});
    MPI_Finalize();
    if (survivor.size() > 1) {
      expect_error("MPI_Finalize",
                   [&] { survivor.all_reduce({1, survivor.size()}, &argc, 1, DType::i32, Reduction::sum); });
    }
  }
  expect_error("MPI_Finalize", [] { MpiCommunicator late(MPI_COMM_WORLD); });
  std::cerr << failures;
  return failures.empty() ? 0 : 1;
}
