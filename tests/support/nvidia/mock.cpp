// Stands in for NCCL and CUDA's runtime under gpt's own module. Collectives are MPI's, queued on the
// simulated GPU's stream. The environment says what the machine is like:
//
//   MOCK_GPUS   each rank's visible GPUs, as a letter for the UUID and a digit for the PCI bus: "a0b1 a0b1"
//   MOCK_FAULT  what goes wrong on rank 1: see the calls of `has_fault`
#include <mpi.h>
#include <nccl.h>

#include <cuda/gpus.hpp>
#include <iostream>
#include <sstream>
#include <support/simulated_gpu.hpp>
#include <thread>

struct ncclComm {
  MPI_Comm mpi = MPI_COMM_NULL;
};
struct MockStream : support::SimulatedDriver::Stream {};

namespace {

support::SimulationCounts counts;
std::atomic<int> live_comms = 0;
ncclComm_t newest_comm = nullptr;
MockStream* group_stream = nullptr;
std::vector<MPI_Request> requests;

int world_rank() {
  static const int rank = [] {
    int found = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &found);
    return found;
  }();
  return rank;
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool has_fault(const char* name) { return world_rank() == 1 && variable("MOCK_FAULT") == name; }

/// From the first replay on, when no call of NCCL is made that could return an error. An early one comes with
/// the first product.
bool is_cut_off() {
  return (counts.replays > 0 && (has_fault("network") || has_fault("deaf"))) ||
         (counts.gemms > 0 && has_fault("early network"));
}

std::string visible_gpus() {
  std::istringstream words(variable("MOCK_GPUS"));
  std::string word;
  for (int rank = 0; rank <= world_rank(); ++rank) words >> word;
  return word;
}

[[noreturn]] void hang() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

MPI_Datatype mpi_type(ncclDataType_t type) {
  return std::array{MPI_UINT8_T, MPI_INT32_T, MPI_INT64_T, MPI_FLOAT, MPI_DOUBLE}.at(type);
}

ncclResult_t start(auto function, auto* data, std::size_t count, ncclDataType_t type, int peer,
                   ncclComm_t comm, cudaStream_t stream) {
  (group_stream = stream)->queue([=] {
    function(data, static_cast<int>(count), mpi_type(type), peer, 0, comm->mpi, &requests.emplace_back());
  });
  return ncclSuccess;
}

ncclResult_t split(MPI_Comm whole, int color, int key, ncclComm_t* part) {
  *part = newest_comm = new ncclComm;
  ++live_comms;
  MPI_Comm_split(whole, color, key, &(*part)->mpi);
  return ncclSuccess;
}

}  // namespace

std::shared_ptr<tgraph::Accelerator> examples::open_gpu(int ordinal, std::string_view /*products*/) {
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, ordinal) != cudaSuccess) tgraph::detail::fail("there is no GPU.");
  std::cout << tgraph::detail::text("rank ", world_rank(), " opens ", properties.uuid.bytes[15], '\n');
  return support::open_simulated(tgraph::cuda::Products::f32, counts);
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(visible_gpus().size() / 2);
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const std::string gpus = visible_gpus();
  const std::size_t at = 2 * static_cast<std::size_t>(ordinal);
  if (at + 1 >= gpus.size()) return cudaErrorNoDevice;
  properties->uuid.bytes[15] = gpus[at];
  properties->pciBusID = gpus[at + 1] - '0';
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (has_fault("silence") || has_fault("deaf")) {
    if (counts.replays > 0) return cudaErrorNotReady;
  }
  // A kernel that waits for a peer ends when its communicator is aborted, and any of them may have one.
  if (is_cut_off() || has_fault("refusal")) return live_comms == 0 ? cudaSuccess : cudaErrorNotReady;
  stream->wait();
  return cudaSuccess;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = has_fault("old") ? 21701 : NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int /*ranks*/, ncclUniqueId /*id*/, int rank) {
  if (has_fault("unreachable")) hang();
  return split(MPI_COMM_WORLD, 0, rank, comm);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part, void* /*config*/) {
  return split(comm->mpi, color, key, part);
}

// NCCL's waits for the machine's other ranks, and for the graphs that hold the communicator to be destroyed.
ncclResult_t ncclCommAbort(ncclComm_t /*comm*/) {
  std::cout << "ncclCommAbort\n" << std::flush;
  --live_comms;
  if (!variable("MOCK_FAULT").empty()) hang();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = is_cut_off() && comm == newest_comm ? ncclSystemError : ncclSuccess;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return is_cut_off() || has_fault("refusal") ? "the cable is cut" : "";
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  if (has_fault("refusal")) return ncclSystemError;
  stream->queue([=] {
    if (is_cut_off()) hang();
    MPI_Allreduce(from == to ? MPI_IN_PLACE : from, to, static_cast<int>(count), mpi_type(type),
                  std::array{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN}.at(op), comm->mpi);
  });
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return start(MPI_Isend, data, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return start(MPI_Irecv, data, count, type, peer, comm, stream);
}

ncclResult_t ncclGroupEnd() {
  if (group_stream == nullptr) return ncclSuccess;
  std::exchange(group_stream, nullptr)->queue([] {
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    requests.clear();
  });
  return ncclSuccess;
}
