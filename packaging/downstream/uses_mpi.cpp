#include <tgraph/comm/mpi.hpp>

int processes() { return tgraph::MpiCommunicator(MPI_COMM_WORLD).size(); }
