// The part of NCCL that cuda/nccl.hpp calls. mock.cpp defines it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#define NCCL_VERSION_CODE 21800

using ncclComm_t = struct ncclComm*;
enum ncclResult_t { ncclSuccess, ncclSystemError, ncclInProgress };
enum ncclRedOp_t { ncclSum, ncclProd, ncclMax, ncclMin };
enum ncclDataType_t { ncclUint8, ncclInt32, ncclInt64, ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16 };

struct ncclUniqueId {
  char internal[128];
};

ncclResult_t ncclGetVersion(int* version);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part, void* config);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclGroupEnd();
const char* ncclGetLastError(ncclComm_t comm);
inline ncclResult_t ncclGetUniqueId(ncclUniqueId* /*id*/) { return ncclSuccess; }
inline ncclResult_t ncclGroupStart() { return ncclSuccess; }
inline const char* ncclGetErrorString(ncclResult_t /*status*/) { return "unhandled system error"; }
