// Compiles generated kernels (cuda/row_source.hpp) for one GPU, and loads and launches them.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace tgraph::detail::cuda {

inline constexpr const char* device_definitions = R"(
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
struct bf16 {
  unsigned short bits;
  bf16() = default;
  explicit bf16(float value) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};
struct f16 {
  unsigned short bits;
  f16() = default;
  explicit f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  operator float() const { float value; asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits)); return value; }
};
template <class State, int Threads> struct Block {
  const unsigned index = blockIdx.x;
  State state;
  template <class Phase> __forceinline__ void each(const Phase& phase) { phase(state, int(threadIdx.x)); }
  void meet() { __syncthreads(); }
  template <int Lanes, class Combine> __forceinline__ void fold(float State::*member, Combine combine) {
    float value = state.*member;
    UNROLL for (int gap = 1; gap < 32 && gap < Lanes; gap *= 2)
      value = combine(value, __shfl_xor_sync(~0U, value, gap));
    if constexpr (Lanes > 32) {
      __shared__ float of_warp[Threads / 32];
      __syncthreads();
      if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
      __syncthreads();
      const float* const first = of_warp + threadIdx.x / Lanes * (Lanes / 32);
      value = first[0];
      UNROLL for (int i = 1; i < Lanes / 32; ++i) value = combine(value, first[i]);
    }
    state.*member = value;
  }
};
)";

/// Any thread may call it, with the GPU as its current device.
class Nvrtc {
 public:
  struct Kernel {
    std::shared_ptr<CUmod_st> module;
    CUfunction function = nullptr;
    int threads = 0;
    Index resident = 0;  // the blocks that the GPU runs at once
  };

  /// `architecture` is 90 for sm_90.
  Nvrtc(int architecture, int processors) : architecture_(architecture), processors_(processors) {}

  /// Each source is compiled once.
  const Kernel& kernel(const std::string& source, int threads) {
    const std::lock_guard lock(mutex_);
    if (const auto known = kernels_.find(source); known != kernels_.end()) return known->second;
    CUmodule module = nullptr;
    check(load_(&module, compiled(source, architecture_).data()), "cuModuleLoadData");
    Kernel made{{module, unload_}, nullptr, threads};
    check(find_(&made.function, module, "fused_rows"), "cuModuleGetFunction");
    int blocks = 0;
    check(occupancy_(&blocks, made.function, threads, 0), "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    made.resident = Index{blocks} * processors_;
    return kernels_[source] = made;
  }

  void launch(const Kernel& kernel, Index blocks, std::span<i64> words, CUstream stream) const {
    void* argument = words.data();
    check(launch_(kernel.function, static_cast<unsigned>(blocks), 1, 1, static_cast<unsigned>(kernel.threads),
                  1, 1, 0, stream, &argument, nullptr),
          "cuLaunchKernel");
  }

  /// It needs no GPU.
  static std::string compiled(const std::string& source, int architecture) {
    nvrtcProgram program = nullptr;
    check(nvrtcCreateProgram(&program, (device_definitions + source).c_str(), "fused_rows.cu", 0, nullptr,
                             nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owned(&program, nvrtcDestroyProgram);
    const auto output = [&](auto measure, auto get) {
      std::size_t size = 0;
      check(measure(program, &size));
      std::string bytes(size, '\0');
      check(get(program, bytes.data()));
      return bytes;
    };
    // The driver finishes the work for a GPU that is newer than the toolkit.
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(known.data()));
    const bool is_known = std::ranges::count(known, architecture) > 0;
    const std::string target = is_known ? text("-arch=sm_", architecture) : "-arch=compute_80";
    // With no contraction of products and sums, a value has the same bits wherever it is worked out.
    const char* const options[] = {target.c_str(), "-std=c++17", "-default-device", "-fmad=false", "-w"};
    if (nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS)
      fail("tgraph::cuda: NVRTC could not compile a kernel: ",
           output(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
    return is_known ? output(nvrtcGetCUBINSize, nvrtcGetCUBIN) : output(nvrtcGetPTXSize, nvrtcGetPTX);
  }

 private:
  /// A program that is linked to the driver would not start on a machine without one.
  template <class Function>
  static Function* of_driver(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* const found = library == nullptr ? nullptr : dlsym(library, name);
    if (found == nullptr) fail("tgraph::cuda: the NVIDIA driver has no ", name, ".");
    return reinterpret_cast<Function*>(found);
  }

  static void check(nvrtcResult status) {
    if (status != NVRTC_SUCCESS) fail("tgraph::cuda: NVRTC failed: ", nvrtcGetErrorString(status), ".");
  }

  void check(CUresult status, const char* call) const {
    if (status == CUDA_SUCCESS) return;
    const char* cause = nullptr;
    describe_(status, &cause);
    fail("tgraph::cuda: ", call, " failed: ", cause == nullptr ? "an unknown error" : cause, ".");
  }

  decltype(&cuModuleLoadData) load_ = of_driver<decltype(cuModuleLoadData)>("cuModuleLoadData");
  decltype(&cuModuleUnload) unload_ = of_driver<decltype(cuModuleUnload)>("cuModuleUnload");
  decltype(&cuModuleGetFunction) find_ = of_driver<decltype(cuModuleGetFunction)>("cuModuleGetFunction");
  decltype(&cuOccupancyMaxActiveBlocksPerMultiprocessor) occupancy_ =
      of_driver<decltype(cuOccupancyMaxActiveBlocksPerMultiprocessor)>(
          "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  decltype(&cuLaunchKernel) launch_ = of_driver<decltype(cuLaunchKernel)>("cuLaunchKernel");
  decltype(&cuGetErrorString) describe_ = of_driver<decltype(cuGetErrorString)>("cuGetErrorString");

  int architecture_, processors_;
  std::mutex mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace tgraph::detail::cuda
