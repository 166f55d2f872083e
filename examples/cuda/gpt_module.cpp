// The module that `gpt --device cuda` loads. Under mpirun, the processes of a machine take its GPUs in turn.
#include <cuda_runtime_api.h>

#include <gpt/gpu.hpp>

#include "gpus.hpp"

#ifdef TGRAPH_WITH_NCCL
#include <tgraph/cuda/nccl.hpp>
#elif defined(TGRAPH_WITH_MPI)
#include <tgraph/comm/mpi.hpp>
#endif

extern "C" void gpt_open_gpu(const char* products, [[maybe_unused]] bool under_mpi, gpt::Gpu* opened) {
  int ordinal = 0;
#ifdef TGRAPH_WITH_MPI
  if (under_mpi) {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &ordinal);
    MPI_Comm_free(&machine);
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;  // opening it names the cause
    [[maybe_unused]] const bool shares = tgraph::MpiCommunicator(MPI_COMM_WORLD).any(ordinal >= count);
    ordinal %= std::max(count, 1);
#ifdef TGRAPH_WITH_NCCL
    if (!shares) opened->ranks = std::make_unique<tgraph::NcclCommunicator>(MPI_COMM_WORLD, ordinal);
#endif
  }
#endif
  opened->accelerator = examples::open_gpu(ordinal, products);
}
