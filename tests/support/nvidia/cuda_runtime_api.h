// The part of CUDA's runtime that cuda/nccl.hpp and gpt's module call. mock.cpp defines it.
#pragma once

using cudaStream_t = struct MockStream*;
enum cudaError_t { cudaSuccess, cudaErrorNoDevice, cudaErrorNotReady };

struct cudaDeviceProp {
  struct {
    char bytes[16];
  } uuid;
  int pciDomainID, pciBusID, pciDeviceID;
};

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaStreamQuery(cudaStream_t stream);
inline cudaError_t cudaSetDevice(int /*ordinal*/) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorName(cudaError_t /*status*/) { return "cudaError"; }
inline const char* cudaGetErrorString(cudaError_t /*status*/) { return "an error of CUDA"; }
