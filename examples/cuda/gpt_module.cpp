// The module that `gpt --device cuda` loads. Under mpirun, the processes of a machine take the GPUs that they
// see in turn.
#include <cuda_runtime_api.h>

#include <gpt/gpu.hpp>

#include "gpus.hpp"

#ifdef TGRAPH_WITH_NCCL
#include <tgraph/cuda/nccl.hpp>
#elif defined(TGRAPH_WITH_MPI)
#include <tgraph/comm/mpi.hpp>
#endif

#ifdef TGRAPH_WITH_NCCL
namespace {

/// Ordinals do not tell, since a scheduler may show each process other GPUs. Collective.
bool has_own_card(MPI_Comm machine, int ordinal) {
  cudaDeviceProp own{};
  const bool exists = cudaGetDeviceProperties(&own, ordinal) == cudaSuccess;
  int size = 0;
  MPI_Comm_size(machine, &size);
  std::vector<cudaDeviceProp> all(static_cast<std::size_t>(size));
  MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine);
  // The MIG instances of a card may differ in their UUIDs, but have one PCI address, which NCCL refuses.
  const auto is_same = [&](const cudaDeviceProp& other) {
    return std::ranges::equal(other.uuid.bytes, own.uuid.bytes) ||
           (other.pciDomainID == own.pciDomainID && other.pciBusID == own.pciBusID &&
            other.pciDeviceID == own.pciDeviceID);
  };
  return exists && std::ranges::count_if(all, is_same) == 1;
}

}  // namespace
#endif

extern "C" void gpt_open_gpu(const gpt::GpuRequest* request, gpt::Gpu* opened) {
  int ordinal = 0;
#ifdef TGRAPH_WITH_MPI
  if (request->under_mpi) {
    struct Machine {
      MPI_Comm handle = MPI_COMM_NULL;
      ~Machine() { MPI_Comm_free(&handle); }
    } machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine.handle);
    MPI_Comm_rank(machine.handle, &ordinal);
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;  // opening it names the cause
    ordinal %= std::max(count, 1);
#ifdef TGRAPH_WITH_NCCL
    const bool shares = !has_own_card(machine.handle, ordinal);
    if (!tgraph::MpiCommunicator(MPI_COMM_WORLD).any(shares))
      opened->ranks = std::make_unique<tgraph::NcclCommunicator>(MPI_COMM_WORLD, ordinal, request->timeout);
#endif
  }
#endif
  opened->accelerator = examples::open_gpu(ordinal, request->products);
}
